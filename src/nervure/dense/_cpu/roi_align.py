"""ROI align and its transpose.

Sampling is separable, so a box is two sparse matrices, one for each axis. An item is a strip of one image's
channels, turned so that vectors span them, and it serves all the boxes of that image.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nervure._primitives._cpu.indirect_gemm_tile import panel_to_planes, planes_to_panel
from nervure._runtime import cpu
from nervure._runtime.convert import widened
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import fma, full, item, load, store
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import Memory, traced
from nervure.dense._checks import first_wrong
from nervure.dense._cpu.panels import room, strip
from nervure.errors import ArgumentError

_FARTHEST = 2.0**31  # float64 still places a sample this far out within a millionth of a pixel
_PARTS = cpu.CACHE_LINE // cpu.VECTOR_BYTES


class Taps(NamedTuple):
    """Along one axis, bin b of box k is the sum of `weights * x[places]` over row `k * bins + b`."""

    bounds: np.ndarray
    places: np.ndarray
    weights: np.ndarray


def _taps(ends: np.ndarray, size: int, bins: int, ratio: int, aligned: bool, dtype: np.dtype) -> Taps:
    """`ends` is (boxes, 2), in pixels of the map."""
    side = (ends[:, 1] - ends[:, 0]).clip(None if aligned else 1, None) / bins
    origin = (ends[:, :1] - 0.5 * aligned + side[:, None] * np.arange(bins)).ravel()
    side = side.repeat(bins)
    samples = np.full(len(side), ratio) if ratio > 0 else np.ceil(side).clip(0).astype(np.int64)
    gap = side / np.maximum(samples, 1)
    first, end = np.zeros_like(samples), samples
    if ratio <= 0:  # a box may be far larger than the map, so list only the samples near it
        wide = np.maximum(gap, 0.5)  # a smaller gap means a single sample
        first = np.floor((-2 - origin) / wide).clip(0, samples).astype(np.int64)
        end = np.ceil((size + 1 - origin) / wide).clip(first, samples).astype(np.int64)
    row = np.arange(len(side)).repeat(end - first)
    number = np.arange(len(row)) - (np.cumsum(end - first) - end)[row]
    at = origin[row] + (number + 0.5) * gap[row]
    share = ((at >= -1) & (at <= size)) / samples[row]
    fraction, below = np.modf(at.clip(0, size - 1))
    weights, places = np.r_[share * (1 - fraction), share * fraction], np.r_[below, below + 1]
    used = weights > 0  # which keeps every place inside the map, and an infinity out of its neighbours' bins
    matrix = csr_array(
        (weights[used], (np.r_[row, row][used], places[used].astype(np.int64))), (len(side), size)
    )
    return Taps(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(dtype))


@traced
def _fetch(
    panel: Memory, planes: Memory, first: Any, pitch: Any, columns: Any, count: Any, parts: int
) -> None:
    if parts:
        planes_to_panel(panel, 0, planes, first, pitch, columns, count, parts)
    else:
        copy_run(panel, 0, planes, first, count)


@traced
def _deliver(
    panel: Memory, planes: Memory, first: Any, pitch: Any, columns: Any, count: Any, parts: int
) -> None:
    if parts:
        panel_to_planes(panel, 0, planes, first, pitch, columns, count, parts)
    else:
        copy_run(planes, first, panel, 0, count)


@kernel
def _align(
    start: int, stop: int, pooled: Floats, field: Floats, panel: Floats, cells: Floats, boxes: Ints,
    owned: Ints, spans: Ints, y_bounds: Ints, y_places: Ints, y_weights: Floats, x_bounds: Ints,
    x_places: Ints, x_weights: Floats, channels: int, size: int, rows: int, columns: int,
    *, parts: int, staged: bool, transposed: bool,
) -> None:  # fmt: skip
    """Image n has the boxes `boxes[owned[n] : owned[n + 1]]`, which read only `spans[n]` of each plane.

    Without `parts`, a strip is one channel. Unless `staged`, it is used where it lies: `panel` is `field`
    itself, and `cells` is `pooled`. If `transposed`, `field` is the result, and starts at zero.
    """
    tile, bins = strip(field, parts), rows * columns
    width = len(tile)
    strips = (channels + width - 1) // width
    for number in range(start, stop):
        image, channel = number // strips, number % strips * width
        low, high = item(spans, 2 * image), item(spans, 2 * image + 1)
        count, plane = min(width, channels - channel), (image * channels + channel) * size
        origin = -low * width if staged else plane
        if staged:
            if transposed:
                for at in range(high - low):
                    store(panel, at * width, full(panel, 0, tile), tile)
            else:
                _fetch(panel, field, plane + low, size, count, high - low, parts)
        for turn in range(item(owned, image), item(owned, image + 1)):
            box = item(boxes, turn)
            cell = home = (box * channels + channel) * bins
            if staged:
                cell = 0
                if transposed:
                    _fetch(cells, pooled, home, bins, count, bins, parts)
            for row in range(box * rows, (box + 1) * rows):
                for column in range(box * columns, (box + 1) * columns):
                    total = load(cells, cell, tile) if transposed else full(field, 0, tile)
                    for y in range(item(y_bounds, row), item(y_bounds, row + 1)):
                        line = total * item(y_weights, y) if transposed else full(field, 0, tile)
                        for x in range(item(x_bounds, column), item(x_bounds, column + 1)):
                            at = origin + (item(y_places, y) + item(x_places, x)) * width
                            if transposed:
                                store(panel, at, fma(line, item(x_weights, x), load(panel, at, tile)), tile)
                            else:
                                line = fma(load(panel, at, tile), item(x_weights, x), line)
                        if not transposed:
                            total = fma(line, item(y_weights, y), total)
                    if not transposed:
                        store(cells, cell, total, tile)
                    cell += width
            if staged and not transposed:
                _deliver(cells, pooled, home, bins, count, bins, parts)
        if staged and transposed:
            _deliver(panel, field, plane + low, size, count, high - low, parts)


def _owners(boxes: np.ndarray, indices: np.ndarray | None, images: int) -> np.ndarray:
    name, owners = ("boxes[:, 0]", boxes[:, 0]) if indices is None else ("batch_indices", indices)
    wrong = ~((owners >= 0) & (owners < images) & (owners == np.floor(owners)))
    if wrong.any():
        raise ArgumentError(
            f"roi_align: {first_wrong(name, owners, wrong)}, but must number one of the {images} images."
        )
    return owners.astype(np.int64)


def _corners(boxes: np.ndarray, scale: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        corners = boxes.astype(np.float64) * scale
    wrong = ~(abs(corners) <= _FARTHEST)
    wrong[:, :-4] = False
    if wrong.any():
        raise ArgumentError(
            f"roi_align: {first_wrong('boxes', boxes, wrong)}, but a scaled corner must be finite and within "
            "2**31 pixels of the origin. Clip the boxes to the image."
        )
    return corners[:, -4:]


def _spans(down: Taps, owners: np.ndarray, rows: int, shape: tuple[int, ...]) -> np.ndarray:
    """For each image, the run of a plane's elements that holds every row that its boxes read."""
    low, high = np.full(shape[0], shape[2]), np.zeros(shape[0], np.int64)
    owner = owners.repeat(np.diff(down.bounds[::rows]))
    np.minimum.at(low, owner, down.places)
    np.maximum.at(high, owner, down.places + 1)
    return np.stack([np.minimum(low, high), high], 1) * shape[3]


def _room(shape: tuple[int, ...], bins: tuple[int, ...], dtype: np.dtype) -> int:
    return room(shape[1], (shape[2] * shape[3] + bins[0] * bins[1]) * _PARTS, dtype)


def scratch(shape: tuple[int, ...], bins: tuple[int, ...], dtype: np.dtype, transposed: bool) -> int:
    """The most bytes that a thread uses. With few channels or little memory, it turns no strips."""
    one_channel = 4 * (shape[2] * shape[3] + bins[0] * bins[1]) if transposed and dtype in HALVES else 0
    return _room(shape, bins, dtype) or one_channel


def align(
    out: np.ndarray, x: np.ndarray, boxes: np.ndarray, indices: np.ndarray | None, *, shape: tuple[int, ...],
    bins: tuple[int, ...], scale: float, ratio: int, aligned: bool, transposed: bool,
) -> None:  # fmt: skip
    images, channels, height, width = shape
    boxes, dtype = widened(boxes), wide(x.dtype)
    owners, corners = _owners(boxes, indices, images), _corners(boxes, scale)
    pooled, field = (x, out) if transposed else (out, x)
    if transposed:
        out.fill(0)
    if not pooled.size:
        return
    down = _taps(corners[:, 1::2], height, bins[0], ratio, aligned, dtype)
    across = _taps(corners[:, ::2], width, bins[1], ratio, aligned, dtype)
    spans, order = _spans(down, owners, bins[0], shape), np.argsort(owners, kind="stable")
    lengths = spans[:, 1] - spans[:, 0]
    taps = int(np.diff(down.bounds[:: bins[0]]) @ np.diff(across.bounds[:: bins[1]]))
    # Turning an element costs about a quarter of a scalar tap. Both ways give the same bits.
    turned = _room(shape, bins, dtype) > 0 and 4 * taps > int(lengths.sum())
    group = cpu.CACHE_LINE // dtype.itemsize if turned else 1
    staged = turned or (transposed and x.dtype in HALVES)  # sums in half precision would be rounded each time
    sizes = int(lengths.max()), bins[0] * bins[1]
    panels: list[Any] = [Scratch(size * group, dtype) for size in sizes] if staged else [field, pooled]
    launch(
        _align, images * -(-channels // group), taps * channels + pooled.size, pooled, field, *panels, order,
        np.searchsorted(owners[order], np.arange(images + 1)), spans,
        *down._replace(places=down.places * width), *across, channels, height * width, *bins,
        parts=_PARTS * turned, staged=staged, transposed=transposed,
    )  # fmt: skip
