"""Classifiers that are one chain of layers. AlexNet and VGG have torchvision's parameter names."""

from itertools import pairwise
from typing import Any

from nervure._op import Array
from nervure.dense._conv import per_axis
from nervure.models._base import Model

_VGG_WIDTHS = (64, 128, 256, 512, 512)
_VGG_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class MLP(Model):
    """`num_layers` linear layers with ReLU and dropout between them.

    It maps (N, ...), with `in_features` numbers in each sample, to (N, out_features).
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int,
        num_layers: int = 2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self._check_sizes(
            in_features=in_features,
            hidden_features=hidden_features,
            out_features=out_features,
            num_layers=num_layers,
        )
        widths = pairwise([in_features, *[hidden_features] * (num_layers - 1), out_features])
        self.layers = self._kit.ModuleList(self._kit.Linear(*pair) for pair in widths)
        self.flatten, self.activation, self.dropout = (
            self._kit.Flatten(),
            self._kit.ReLU(),
            self._kit.Dropout(dropout),
        )

    def forward(self, input: Array) -> Array:
        x = self.flatten(input)
        for place, layer in enumerate(self.layers):
            x = layer(self.dropout(self.activation(x)) if place else x)
        return x


class _Convolutional(Model):
    def _chain(self, features: list[Any], grid: int | None, classifier: list[Any]) -> None:
        nn = self._kit
        self.features = nn.Sequential(*features)
        self.avgpool = nn.Identity() if grid is None else nn.AdaptiveAvgPool2d(grid)
        self.classifier = nn.Sequential(*classifier)

    def forward(self, input: Array) -> Array:
        """Images (N, in_channels, H, W) to scores (N, num_classes)."""
        return self.classifier(self.avgpool(self.features(input)).flatten(1))


class LeNet(_Convolutional):
    """LeNet-5 with ReLU and max pooling, for images whose sides are `image_size`, 12 or more."""

    def __init__(
        self, num_classes: int = 10, *, in_channels: int = 1, image_size: int | tuple[int, int] = 28
    ) -> None:
        super().__init__()
        self._check_sizes(num_classes=num_classes, in_channels=in_channels)
        height, width = ((side // 2 - 4) // 2 for side in per_axis("LeNet", "image_size", image_size, 2, 12))
        nn = self._kit
        features = [
            *(nn.Conv2d(in_channels, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        ]
        classifier = [
            *(nn.Linear(16 * height * width, 120), nn.ReLU()),
            *(nn.Linear(120, 84), nn.ReLU()),
            nn.Linear(84, num_classes),
        ]
        self._chain(features, None, classifier)


class AlexNet(_Convolutional):
    """Krizhevsky's network, in its form for one device, for images of 63 × 63 or more.

    `small_images` suits sides of about 32: the first filter is 3 × 3 with no stride, and the classifier
    is 512 wide instead of 4,096.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        dropout: float = 0.5,
        *,
        in_channels: int = 3,
        small_images: bool = False,
    ) -> None:
        super().__init__()
        self._check_sizes(num_classes=num_classes, in_channels=in_channels)
        nn = self._kit
        first, pool, grid, width = (
            ((3, 1, 1), (3, 2, 1), 4, 512) if small_images else ((11, 4, 2), (3, 2), 6, 4096)
        )
        features = [
            *(nn.Conv2d(in_channels, 64, *first), nn.ReLU(), nn.MaxPool2d(*pool)),
            *(nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(), nn.MaxPool2d(*pool)),
            *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(384, 256, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(*pool)),
        ]
        classifier = [
            *(nn.Dropout(dropout), nn.Linear(256 * grid**2, width), nn.ReLU()),
            *(nn.Dropout(dropout), nn.Linear(width, width), nn.ReLU()),
            nn.Linear(width, num_classes),
        ]
        self._chain(features, grid, classifier)


class VGG(_Convolutional):
    """Simonyan and Zisserman's network of `depth` 11, 13, 16 or 19, for images of 32 × 32 or more.

    `small_images` suits sides of 32 or less: pooling rounds up, and the classifier is 512 wide, not 4,096.
    """

    def __init__(
        self,
        depth: int = 16,
        num_classes: int = 1000,
        dropout: float = 0.5,
        *,
        batch_norm: bool = False,
        in_channels: int = 3,
        small_images: bool = False,
    ) -> None:
        super().__init__()
        self._check_sizes(num_classes=num_classes, in_channels=in_channels)
        nn, features, channels = self._kit, [], in_channels
        for count, outputs in zip(self._plan(_VGG_STAGES, depth), _VGG_WIDTHS, strict=True):
            for _ in range(count):
                norm = [nn.BatchNorm2d(outputs)] if batch_norm else []
                features += [nn.Conv2d(channels, outputs, 3, padding=1), *norm, nn.ReLU()]
                channels = outputs
            features.append(nn.MaxPool2d(2, ceil_mode=small_images))
        grid, width = (1, 512) if small_images else (7, 4096)
        classifier = [
            *(nn.Linear(channels * grid**2, width), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout)),
            nn.Linear(width, num_classes),
        ]
        self._chain(features, grid, classifier)
        self._spread_filters()
