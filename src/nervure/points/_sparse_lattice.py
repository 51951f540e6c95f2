"""Sets of lattice cells, and the pairs between two of them.

Cells are int64 columns [4, N]: the batch item, then x, y and z. A set is sorted once, with z varying fastest.
That order survives any shift and any stride, so every map is a merge of lists that are already in order.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from nervure._op import INT32, INT64
from nervure._runtime import memory
from nervure.errors import ArgumentError, TooLargeError
from nervure.points._arguments import checked_splits
from nervure.points._cpu import kernel_map

Triple = tuple[int, ...]

# With these limits, a coordinate times a stride is far from overflow.
LARGEST_COORDINATE = 1 << 40
LARGEST_STEP = 1 << 16
MOST_ELEMENTS = 1 << 15
MOST_ROWS = (1 << 31) - 1
_MOST_KEYS = 1 << 62


@dataclass(frozen=True)
class Window:
    """On each axis, output `o` meets input `o * stride - padding + tap * dilation`, for `tap < size`."""

    size: Triple
    stride: Triple
    padding: Triple
    dilation: Triple = (1, 1, 1)

    @staticmethod
    def of(flat: tuple[int, ...]) -> "Window":
        return Window(flat[:3], flat[3:6], flat[6:9], flat[9:])

    @property
    def flat(self) -> tuple[int, ...]:
        """As an op's attribute."""
        return (*self.size, *self.stride, *self.padding, *self.dilation)

    @property
    def reach(self) -> Triple:
        return tuple((size - 1) * step for size, step in zip(self.size, self.dilation, strict=True))

    @property
    def centred(self) -> bool:
        return self.stride == (1, 1, 1) and self.reach == tuple(2 * side for side in self.padding)


def _closed_up(sets: Sequence[np.ndarray], reach: Triple) -> list[np.ndarray]:
    """The same cells with each empty stretch of an axis cut to just beyond `reach`. No neighbour changes."""
    joined = np.concatenate(sets, axis=1)
    for axis, longest in enumerate(reach):
        values, ranks = np.unique(joined[axis], return_inverse=True)
        joined[axis] = np.cumsum(np.minimum(np.diff(values, prepend=values[0]), longest + 1))[ranks]
    return np.split(joined, np.cumsum([cells.shape[1] for cells in sets[:-1]], dtype=INT64), axis=1)


def _ends(cells: np.ndarray) -> np.ndarray:
    return np.stack([cells.min(axis=1), cells.max(axis=1)], axis=1) if cells.size else cells


def box(sets: Sequence[np.ndarray], reach: Triple) -> tuple[np.ndarray, list[int]]:
    """The lowest corner of the cells, and the sides of a box that holds a window from each."""
    joined = np.concatenate(sets, axis=1)
    low, high = _ends(joined).T if joined.size else np.zeros((2, 4), INT64)
    return low, (high - low + 1 + reach).tolist()


def key_steps(sides: list[int]) -> np.ndarray | None:
    """The step of a key along each axis of a box, or None if it has too many cells to number."""
    if math.prod(sides) > _MOST_KEYS:
        return None
    return np.array([math.prod(sides[axis + 1 :]) for axis in range(4)])


def _keys(inputs: np.ndarray, outputs: np.ndarray, window: Window) -> tuple[np.ndarray, ...]:
    """An integer for each input, one for the first cell of each output's window, and the step of each axis.

    Steps inside a window never wrap round to another row of cells.
    """
    stride, padding, reach = np.c_[[1, *window.stride]], np.c_[[0, *window.padding]], (0, *window.reach)
    low, sides = box([_ends(inputs), _ends(outputs) * stride - padding], reach)
    if (steps := key_steps(sides)) is None:
        inputs, outputs = _closed_up([inputs, outputs * stride - padding], reach)
        (low, sides), stride, padding = box([inputs, outputs], reach), np.ones_like(stride), 0 * padding
        if (steps := key_steps(sides)) is None:
            raise TooLargeError(
                f"The voxels span {' x '.join(map(str, sides[1:]))} cells in {sides[0]} items, even without "
                "the empty stretches, and the limit is 2**62 cells. Use larger voxels, or work in blocks."
            )
    # A product may wrap round, but every finished key fits, and so is exact.
    keys, corners = np.einsum("a,an->n", steps, inputs), np.einsum("a,an->n", steps * stride[:, 0], outputs)
    keys -= steps @ low
    corners -= steps @ (low + padding[:, 0])
    return keys, corners, steps[1:]


def check_rows(caller: str, rows: int) -> None:
    if rows > MOST_ROWS:
        raise TooLargeError(f"{caller}: there are {rows} rows, and the limit is {MOST_ROWS}. Work in blocks.")


def batch_splits(caller: str, name: str, splits: np.ndarray | None, rows: int) -> np.ndarray:
    """The checked row splits of a batch, or for None those of one item."""
    check_rows(caller, rows)
    return np.array([0, rows]) if splits is None else checked_splits(caller, name, splits, rows)


def blank_cells(row_splits: np.ndarray) -> np.ndarray:
    """Cells of which only the items are set, from checked splits."""
    cells = memory.empty((4, int(row_splits[-1])), INT64)
    cells[0] = np.repeat(np.arange(len(row_splits) - 1), np.diff(row_splits))
    return cells


def columns(coordinates: np.ndarray, row_splits: np.ndarray) -> np.ndarray:
    """The cells of whole-number `coordinates` [N, 3] within `LARGEST_COORDINATE`, with checked splits."""
    cells = blank_cells(row_splits)
    cells[1:] = coordinates.T
    return cells


def sort(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The distinct cells in order, the columns in that order, and which of those start a new cell.

    The last is None if no cell repeats.
    """
    keys = _keys(cells, cells[:, :0], Window((1, 1, 1), (1, 1, 1), (0, 0, 0)))[0]
    if (keys[1:] > keys[:-1]).all():
        return cells, np.arange(len(keys), dtype=INT32), None
    order = np.argsort(keys)
    keys = keys.take(order)
    fresh = np.concatenate([[True], keys[1:] != keys[:-1]])
    if fresh.all():
        return cells.take(order, axis=1), order.astype(INT32), None
    return cells.take(order[fresh], axis=1), order.astype(INT32), fresh


def ranks(order: np.ndarray, fresh: np.ndarray | None) -> np.ndarray:
    """For each column given to `sort`, the place of its cell among the distinct ones."""
    places = np.empty(len(order), INT64)
    places[order] = np.arange(len(order)) if fresh is None else np.cumsum(fresh) - 1
    return places


def reached(caller: str, cells: np.ndarray, window: Window, transposed: bool) -> np.ndarray:
    """The sorted outputs whose windows hold one of `cells`; or, `transposed`, the inputs in their windows."""
    for axis, (size, stride, padding, dilation) in enumerate(zip(*astuple(window), strict=True), 1):
        shifts = (np.arange(size) * dilation - padding)[:, None]
        if transposed:
            moved, kept = cells[axis] * stride + shifts, np.ones((size, cells.shape[1]), bool)
        else:
            moved = (cells[axis] - shifts) // stride
            kept = moved * stride + shifts == cells[axis]
        grown = cells.take(np.nonzero(kept)[1], axis=1)
        grown[axis] = moved[kept]
        check_rows(caller, grown.shape[1])
        if np.abs(grown[axis]).max(initial=0) > LARGEST_COORDINATE:
            raise ArgumentError(
                f"{caller}: the result would have coordinates beyond ±2**40. Shift the voxels."
            )
        cells = sort(grown)[0] if axis == 3 or grown.shape[1] > cells.shape[1] else grown
    return cells


def lines_of(window: Window, steps: np.ndarray) -> tuple[np.ndarray, int]:
    """A window as lines of consecutive keys: the offset of each from its first cell, and their length."""
    length = window.size[2] if window.dilation[2] == 1 else 1
    lines = np.indices((*window.size[:2], window.size[2] // length)).reshape(3, -1).T
    return (lines * window.dilation) @ steps, length


def matched(
    inputs: np.ndarray, order: np.ndarray, outputs: np.ndarray, window: Window
) -> tuple[np.ndarray, ...]:
    """`kernel_map.match` of sorted cells, with a group for each cell of the window."""
    keys, wanted, steps = _keys(inputs, outputs, window)
    return kernel_map.match(keys, order, wanted, *lines_of(window, steps))
