"""PointNet++, for a class at each point."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import arange, bare, gpu_of, moved, namespace_of
from nervure._op import Array
from nervure.dense import embedding
from nervure.errors import ArgumentError
from nervure.models._base import Model, cloud_norm
from nervure.points import ball_query, furthest_point_sampling, three_nn
from nervure.points._arguments import check_shape, number

_THINNING = 4


def _flat(index: Array, size: int) -> Array:
    """Indices [B, M, K] within items of `size` points, as rows [K, B * M] of the whole batch."""
    rows = index + (arange(len(index), gpu_of(index)) * size)[:, None, None]
    return rows.reshape(-1, index.shape[2]).T.ravel().reshape(index.shape[2], -1)


@eager
def _levels(
    points: Array, count: int, radius: float, neighbours: int, like: Array
) -> list[tuple[Array, ...]]:
    """For each level: its balls' rows and offsets, and the rows and weights that lead back from it."""
    bridge = bridge_of("PointNet2", points=points, features=like)
    if (device := gpu_of(like)) is None:
        fine, real = bridge.to_numpy(points), bridge.to_numpy(like).dtype
    else:
        fine, real = moved(bare(bridge.detach(points)), device), bare(like).dtype
    xp, items, levels = namespace_of(fine), arange(len(fine), device)[:, None], []
    for level in range(count):
        chosen = furthest_point_sampling(fine, -(-fine.shape[1] // _THINNING))
        coarse, reach = fine[items, chosen], radius * 2**level
        balls = _flat(ball_query(fine, coarse, reach, neighbours), fine.shape[1])
        offsets = (fine.reshape(-1, 3)[balls] - coarse.reshape(-1, 3)) / reach
        squares, nearest = three_nn(fine, coarse)
        weights = 1 / (xp.sqrt(squares.reshape(-1, 3).T) / reach + 1e-6)
        shares = xp.astype(weights / weights.sum(axis=0), real).ravel().reshape(3, -1, 1)
        arrays = balls, xp.astype(offsets, real), _flat(nearest, coarse.shape[1]), shares
        levels.append(tuple(map(bridge.from_numpy, arrays)))
        fine = coarse
    return levels


class PointNet2(Model):
    """Scores [B, N, num_classes] from `points` [B, N, 3] and their `features` [B, N, in_channels].

    Each level keeps a quarter of the points, by farthest point sampling, and gives each the maximum of a
    small network over a ball around it. The way back interpolates from three neighbours, and joins what the
    way down had. The points act only through their differences, and get no gradient.

    Args:
        widths: The channels of each level, the finest first.
        radius: That of the first level's balls, in the points' units. It doubles with each level.
        neighbours: The points of a ball that are used: the first, in the order of `points`.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        widths: Sequence[int] = (64, 128, 256, 512),
        radius: float = 0.1,
        neighbours: int = 16,
    ) -> None:
        super().__init__()
        self.widths = self._checked_widths(widths)
        if not 0 < number("PointNet2", "radius", radius) < math.inf:
            raise ArgumentError(f"PointNet2: radius must be a positive number, got {radius!r}.")
        self._check_sizes(in_channels=in_channels, num_classes=num_classes, neighbours=neighbours)
        self.in_channels, self.radius, self.neighbours = in_channels, radius, neighbours
        nn = self._kit

        def unit(inputs: int, outputs: int) -> Any:
            return nn.ModuleDict(
                {"linear": nn.Linear(inputs, outputs, bias=False), "norm": nn.BatchNorm1d(outputs)}
            )

        def joining(first: int, second: int, outputs: int) -> Any:
            """Two layers on a concatenation. The first is split, so that it runs before rows are repeated."""
            parts = {"first": nn.Linear(first, outputs, bias=False), "second": unit(second, outputs)}
            return nn.ModuleDict({**parts, "last": unit(outputs, outputs)})

        steps = list(pairwise([widths[0], *widths]))
        self.stem = unit(in_channels, widths[0])
        self.down = nn.ModuleList([joining(fine, 3, coarse) for fine, coarse in steps])
        self.up = nn.ModuleList([joining(coarse, fine, fine) for fine, coarse in steps])
        self.relu, self.head = nn.ReLU(), nn.Linear(widths[0], num_classes)

    def _unit(self, unit: Any, x: Array, plus: Array | None = None) -> Array:
        x = unit["linear"](x)
        return self.relu(cloud_norm(unit["norm"], x if plus is None else x + plus))

    def forward(self, points: Array, features: Array) -> Array:
        points, features, xp = self._array(points), self._array(features), self._xp
        check_shape("PointNet2", "points", points, "B", "N", 3)
        check_shape("PointNet2", "features", features, *points.shape[:2], self.in_channels)
        if 0 in points.shape:
            raise ArgumentError(
                f"PointNet2: points has shape {tuple(points.shape)}. Give at least one point."
            )
        levels = _levels(points, len(self.widths), self.radius, self.neighbours, features)
        x, skips = self._unit(self.stem, features.reshape(-1, self.in_channels)), []
        for layers, (balls, offsets, _, _) in zip(self.down, levels, strict=True):
            skips.append(x)
            grouped = embedding(balls.reshape(-1), layers["first"](x))
            x = self._unit(layers["last"], self._unit(layers["second"], offsets.reshape(-1, 3), grouped))
            x = xp.max(x.reshape(*balls.shape, -1), axis=0)
        for level in reversed(range(len(levels))):
            layers, (_, _, nearest, shares) = self.up[level], levels[level]
            spread = xp.sum(embedding(nearest, layers["first"](x)) * shares, axis=0)
            x = self._unit(layers["last"], self._unit(layers["second"], skips[level], spread))
        return self.head(x).reshape(*points.shape[:2], -1)
