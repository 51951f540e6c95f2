"""Networks from blocks of points [B, N, 3], in voxels, and features [B, N, F] to scores [B * N, classes]."""

from typing import Any

import numpy as np

from nervure import models, nn
from nervure.points import Voxelization


def _unit(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


class PointUNet(nn.Module):
    """A U-Net on the voxels, between layers on the points: grass and the ground under it share a voxel."""

    def __init__(self, features: int, classes: int, hidden: int, levels: int) -> None:
        super().__init__()
        width = 2 * hidden
        self.embed = nn.Sequential(_unit(features, width), _unit(width, width))
        self.unet = models.SparseUNet(width, width, [hidden * (level + 1) for level in range(levels)])
        self.head = nn.Sequential(_unit(width, width), nn.Linear(width, classes))

    def forward(self, points: Any, features: Any) -> Any:
        items, size, _ = points.shape
        grid = Voxelization(points.reshape(-1, 3), 1, np.arange(items + 1) * size)
        own = self.embed(features.reshape(items * size, -1))
        around = self.unet(grid.voxels, grid.to_voxels(own).features)
        return self.head(own + grid.to_points(around))


class FlatPointNet2(nn.Module):
    def __init__(self, features: int, classes: int, hidden: int, levels: int) -> None:
        super().__init__()
        widths = [hidden * 2**level for level in range(levels)]
        self.net = models.PointNet2(features, classes, widths, radius=2.5)

    def forward(self, points: Any, features: Any) -> Any:
        scores = self.net(points, features)
        return scores.reshape(-1, scores.shape[2])
