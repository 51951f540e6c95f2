"""A U-Net on sparse voxels."""

from collections.abc import Sequence
from typing import Any

from nervure._op import Array
from nervure.models._base import Model, cloud_norm
from nervure.points._voxel_tensor import VoxelSet, VoxelTensor


class SparseUNet(Model):
    """Scores [N, num_classes] for N voxels, from their coordinates and their features [N, in_channels].

    Each level has voxels twice as large as the one before, and residual blocks of two 3 × 3 × 3 submanifold
    convolutions, on the way down and again on the way up. Levels are joined by 2 × 2 × 2 convolutions of
    stride 2, and the way up adds what the way down had at the same level. Every convolution is followed by
    batch norm. One sort and two kernel maps for each level serve the whole pass and its gradient.

    Args:
        widths: The channels of each level, the finest first. Multiples of 16 run fastest.
        blocks: The residual blocks of a level, in each direction.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        widths: Sequence[int] = (16, 32, 48, 64, 80),
        blocks: int = 1,
    ) -> None:
        super().__init__()
        self.widths = self._checked_widths(widths)
        self._check_sizes(in_channels=in_channels, num_classes=num_classes, blocks=blocks)
        nn = self._kit

        def unit(kind: Any, inputs: int, outputs: int, *window: int) -> Any:
            return nn.ModuleDict(
                {"conv": kind(inputs, outputs, *window, bias=False), "norm": nn.BatchNorm1d(outputs)}
            )

        def stage(width: int) -> Any:
            return nn.ModuleList([unit(nn.SubMConv3d, width, width, 3) for _ in range(2 * blocks)])

        steps = [self.widths[level : level + 2] for level in range(len(widths) - 1)]
        self.stem = unit(nn.SubMConv3d, in_channels, widths[0], 3)
        self.encoder = nn.ModuleList([stage(width) for width in widths])
        self.down = nn.ModuleList([unit(nn.SparseConv3d, fine, coarse, 2, 2) for fine, coarse in steps])
        self.up = nn.ModuleList(
            [unit(nn.SparseConvTranspose3d, coarse, fine, 2, 2) for fine, coarse in steps]
        )
        self.decoder = nn.ModuleList([stage(fine) for fine, _ in steps])
        self.relu, self.head = nn.ReLU(), nn.Linear(widths[0], num_classes)

    def _unit(self, unit: Any, *inputs: VoxelTensor, plus: VoxelTensor | None = None) -> VoxelTensor:
        x = unit["conv"](*inputs)
        features = cloud_norm(unit["norm"], x.features)
        return x.replace_feature(self.relu(features if plus is None else features + plus.features))

    def _stage(self, units: Any, x: VoxelTensor) -> VoxelTensor:
        for first in range(0, len(units), 2):
            x = self._unit(units[first + 1], self._unit(units[first], x), plus=x)
        return x

    def forward(self, voxels: VoxelSet | Array, features: Array, row_splits: Array | None = None) -> Array:
        """`voxels` is a `VoxelSet`, which keeps its maps for the next call, or integer coordinates [N, 3]."""
        x = self._stage(self.encoder[0], self._unit(self.stem, VoxelTensor(features, voxels, row_splits)))
        skips = []
        for level, down in enumerate(self.down, 1):
            skips.append(x)
            x = self._stage(self.encoder[level], self._unit(down, x))
        for level in reversed(range(len(skips))):
            skip = skips.pop()
            x = self._stage(self.decoder[level], self._unit(self.up[level], x, skip, plus=skip))
        return self.head(x.features)
