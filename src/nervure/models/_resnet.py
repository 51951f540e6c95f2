"""Residual networks, with the parameter names of torchvision and timm."""

import os
from typing import Any

from nervure._op import Array
from nervure.models._base import Model
from nervure.models._weights import Weights

_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_WIDTHS = (64, 128, 256, 512)
_EXPANSION = 4


def _conv(nn: Any, inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class ResidualBlock(Model):
    """Two 3 × 3 convolutions beside a shortcut, from (N, in_channels, H, W) to (N, out_channels, H', W').

    A `bottleneck` is 1 × 1, 3 × 3 and 1 × 1, a quarter as wide inside. The first 3 × 3 has the stride.
    """

    def __init__(
        self, in_channels: int, out_channels: int, stride: int = 1, *, bottleneck: bool = False
    ) -> None:
        super().__init__()
        nn, inner = self._kit, max(out_channels // _EXPANSION, 1)
        self.bottleneck = bottleneck
        if bottleneck:
            self.conv1, self.bn1 = _conv(nn, in_channels, inner, 1), nn.BatchNorm2d(inner)
            self.conv2, self.bn2 = _conv(nn, inner, inner, 3, stride), nn.BatchNorm2d(inner)
            self.conv3, self.bn3 = _conv(nn, inner, out_channels, 1), nn.BatchNorm2d(out_channels)
        else:
            self.conv1, self.bn1 = (
                _conv(nn, in_channels, out_channels, 3, stride),
                nn.BatchNorm2d(out_channels),
            )
            self.conv2, self.bn2 = _conv(nn, out_channels, out_channels, 3), nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU()
        self.downsample = (
            nn.Sequential(_conv(nn, in_channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels))
            if stride != 1 or in_channels != out_channels
            else nn.Identity()
        )

    def forward(self, input: Array) -> Array:
        x = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(input)))))
        if self.bottleneck:
            x = self.bn3(self.conv3(self.relu(x)))
        return self.relu(x + self.downsample(input))


class ResNet(Model):
    """He et al.'s network, from images (N, in_channels, H, W) to scores (N, num_classes).

    Args:
        depth: 18, 34, 50, 101 or 152.
        num_classes: By default that of `weights`, or else 1,000.
        in_channels: By default that of `weights`, or else 3.
        small_images: Suits sides of about 32: the first filter is 3 × 3 with no stride and no pooling.
            By default as in `weights`, or else False.
        weights: A safetensors file with PyTorch's names, or the folder that holds one. If it is for another
            number of classes, the last layer, `fc`, starts afresh.
    """

    def __init__(
        self,
        depth: int = 18,
        num_classes: int | None = None,
        *,
        in_channels: int | None = None,
        small_images: bool | None = None,
        weights: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        nn, counts = self._kit, self._plan(_STAGES, depth)
        stored = None if weights is None else Weights(weights)
        _, channels, _, size = stored.shape("conv1.weight", 4) if stored else (64, 3, 7, 7)
        classes = stored.shape("fc.weight", 2)[0] if stored else 1000
        self.in_channels = channels if in_channels is None else in_channels
        self.small_images = size == 3 if small_images is None else small_images
        num_classes = classes if num_classes is None else num_classes
        self._check_sizes(num_classes=num_classes, in_channels=self.in_channels)

        width, bottleneck = _WIDTHS[0], depth >= 50
        self.conv1 = _conv(nn, self.in_channels, width, *((3, 1) if self.small_images else (7, 2)))
        self.bn1, self.relu = nn.BatchNorm2d(width), nn.ReLU()
        self.maxpool = nn.Identity() if self.small_images else nn.MaxPool2d(3, 2, 1)
        for stage, (count, inner) in enumerate(zip(counts, _WIDTHS, strict=True)):
            blocks = []
            for place in range(count):
                inputs, width = width, inner * _EXPANSION if bottleneck else inner
                stride = 2 if stage and not place else 1
                blocks.append(self._models.ResidualBlock(inputs, width, stride, bottleneck=bottleneck))
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(width, num_classes)
        if stored:
            stored.load_into(
                self, f"ResNet-{depth}", fresh=() if num_classes == classes else ("fc.weight", "fc.bias")
            )
        else:
            self._spread_filters()

    def forward(self, input: Array) -> Array:
        x = self.maxpool(self.relu(self.bn1(self.conv1(input))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


class _OfDepth(ResNet):
    """PyTorch has functions under these names. As classes, they get twins like any other model."""

    _depth: int

    def __init__(self, num_classes: int | None = None, **options: Any) -> None:
        super().__init__(self._depth, num_classes, **options)


class resnet18(_OfDepth):
    """`ResNet(18, ...)`."""

    _depth = 18


class resnet34(_OfDepth):
    """`ResNet(34, ...)`."""

    _depth = 34


class resnet50(_OfDepth):
    """`ResNet(50, ...)`."""

    _depth = 50


class resnet101(_OfDepth):
    """`ResNet(101, ...)`."""

    _depth = 101


class resnet152(_OfDepth):
    """`ResNet(152, ...)`."""

    _depth = 152
