"""A cloud in blocks: upright cylinders that hold a fixed number of points, at any density."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from nervure import _ranks
from nervure._runtime.random import generator
from nervure._training import predict
from nervure.data import DataLoader

NONE = -100  # the label that `cross_entropy` ignores
_OVERLAP = 4  # the least number of blocks that a point is in, on average, at prediction


@dataclass
class Scene:
    """The finite points of one file: `points` [N, 3] in voxels, and scaled `features` [N, F]."""

    points: np.ndarray
    features: np.ndarray
    _tree: Any = field(init=False)

    def __post_init__(self) -> None:
        self._tree = cKDTree(self.points[:, :2], balanced_tree=False)

    def cells(self, size: int) -> list[np.ndarray]:
        """The rows of rectangles with at most `size` points, made by halving across the longer side."""
        done, waiting = [], [np.arange(len(self.points))]
        while waiting:
            rows = waiting.pop()
            if len(rows) <= size:
                done.append(rows)
                continue
            places, half = self.points[rows, :2], len(rows) // 2
            order = np.argpartition(places[:, np.ptp(places, axis=0).argmax()], half)
            waiting += [rows[order[half:]], rows[order[:half]]]
        return done

    def block(self, core: np.ndarray, size: int) -> np.ndarray:
        """The rows `core`, then the others nearest to their middle, up to `size` in all."""
        middle = self.points[core, :2].mean(axis=0)
        near = np.atleast_1d(self._tree.query(middle, min(size, len(self.points)))[1])
        return np.concatenate([core, near[~np.isin(near, core)]])[:size]

    def inputs(self, rows: np.ndarray, size: int, turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A block about its own middle, mapped by `turn`. One that is too small repeats its points."""
        rows = np.resize(rows, size)
        points = self.points[rows]
        points = (points - points.mean(axis=0)).astype(np.float32)
        # Not a matrix product, which would wake the BLAS's threads beside ours.
        return np.einsum("ij,nj->ni", turn.astype(np.float32), points), self.features[rows]


def _turn(angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _batch(items: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> tuple[Any, np.ndarray]:
    points, features, labels = map(np.stack, zip(*items, strict=True))
    return (points, features), labels.reshape(-1)


def _padded(labels: np.ndarray, size: int) -> np.ndarray:
    return np.pad(labels, (0, size - len(labels)), constant_values=NONE)


def random_blocks(
    scenes: Sequence[Scene], labels: Sequence[np.ndarray], size: int, batch_size: int, *, augment: bool
) -> DataLoader:
    """An epoch of blocks about random labelled points, with as many points in all as there are labels."""
    centres = [np.flatnonzero(part != NONE) for part in labels]
    counts = np.array(list(map(len, centres)))

    def item(_: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng = generator()
        which = rng.choice(len(scenes), p=counts / counts.sum())
        scene, turn = scenes[which], np.eye(3)
        rows = scene.block(rng.choice(centres[which], 1), size)
        if augment:
            turn = _turn(rng.uniform(0, 2 * np.pi)) * [rng.choice([-1, 1]), 1, 1] * rng.uniform(0.85, 1.15, 3)
        return *scene.inputs(rows, size, turn), _padded(labels[which][rows], size)

    steps = -(-counts.sum() // (size * batch_size))
    return DataLoader(np.arange(steps * batch_size), batch_size, transform=lambda ids: _batch(map(item, ids)))


def fixed_blocks(
    cores: Sequence[tuple[Scene, np.ndarray, np.ndarray]], size: int, batch_size: int
) -> DataLoader:
    """A block for each scene, rows and their labels. Only those rows are labelled in it."""

    def item(number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scene, core, labels = cores[number]
        return *scene.inputs(scene.block(core, size), size, np.eye(3)), _padded(labels, size)

    return DataLoader(np.arange(len(cores)), batch_size, transform=lambda ids: _batch(map(item, ids)))


def votes(
    model: Any,
    scene: Scene,
    size: int,
    classes: int,
    *,
    wanted: np.ndarray | None = None,
    track: Callable[[list[np.ndarray]], Iterable[np.ndarray]] = iter,
    jointly: bool = False,
) -> np.ndarray:
    """Each point's probabilities [N, classes], summed over overlapping blocks, which face different ways.

    A block counts most at its middle, where it sees all around. Blocks about no `wanted` point are skipped.
    With `jointly`, every rank makes this call, and they take the blocks in turn.
    """
    total = np.zeros((len(scene.points), classes), np.float32)
    cores = [core for core in scene.cells(max(1, size // _OVERLAP)) if wanted is None or wanted[core].any()]
    for number, core in enumerate(track(cores)):
        if jointly and number % _ranks.world_size() != _ranks.rank():
            continue
        rows = scene.block(core, size)
        points, features = scene.inputs(rows, size, _turn(2.4 * number))
        scores = predict(model, [((points[None], features[None]),)])[: len(rows)]
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights = (1 - np.maximum(np.arange(len(rows)), len(core) - 1) / len(rows)) ** 2
        total[rows] += shares * (weights / shares.sum(axis=1))[:, None]
    return _ranks.all_reduce(total) if jointly else total
