"""ROI align: a grid of bilinear averages for each box."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.constants import brought, placing
from nervure._runtime.precision import is_float
from nervure.dense._checks import check_saved
from nervure.dense._cpu import roi_align as cpu
from nervure.errors import ArgumentError, DTypeError

_MOST_BINS, _MOST_SAMPLES = 1 << 14, 1 << 8  # along one axis


@op(cpu=cpu.align, gpu="roi_align.box_bins", half=("x",))
def box_bins(
    x: Spec, boxes: Spec, indices: Spec | None, *, shape: tuple[int, ...], bins: tuple[int, ...],
    scale: float, ratio: int, aligned: bool, transposed: bool,
) -> Spec:  # fmt: skip
    """From maps of `shape` to the boxes' bins, or back if `transposed`."""
    if boxes.ndim != 2 or boxes.shape[1] != (5 if indices is None else 4):
        raise ArgumentError(
            "roi_align: boxes must be (K, 5), or (K, 4) with batch_indices, or a list of one (L, 4) array "
            f"for each image, got shape {boxes.shape}."
        )
    if boxes.dtype.kind not in "iu" and not is_float(boxes.dtype):
        raise DTypeError(f"roi_align: boxes must hold real numbers, got {boxes.dtype}. Cast them first.")
    if indices is not None and (indices.dtype.kind not in "iu" or indices.shape != boxes.shape[:1]):
        raise ArgumentError(
            f"roi_align: batch_indices must be integers of shape {boxes.shape[:1]}, "
            f"got {indices.dtype} of shape {indices.shape}."
        )
    pooled, dtype = (boxes.shape[0], shape[1], *bins), any_float_dtype("roi_align", input=x)
    check_saved("roi_align", x, pooled if transposed else shape, dtype)
    return Spec(shape if transposed else pooled, dtype)


@box_bins.vjp("x")
def _(
    grad: Array, boxes: Array, indices: Array | None, shape: tuple[int, ...], bins: tuple[int, ...],
    scale: float, ratio: int, aligned: bool, transposed: bool,
) -> Array:  # fmt: skip
    return apply(
        box_bins, grad, boxes, indices, shape=shape, bins=bins, scale=scale, ratio=ratio, aligned=aligned,
        transposed=not transposed,
    )  # fmt: skip


@box_bins.cost
def _(
    x: np.ndarray, boxes: np.ndarray, shape: tuple[int, ...], bins: tuple[int, ...], scale: float, ratio: int,
    transposed: bool,
) -> Cost:  # fmt: skip
    samples = len(boxes) * bins[0] * bins[1] * ratio * ratio
    if ratio <= 0:
        with np.errstate(all="ignore"):
            sides = (boxes[:, -2:] - boxes[:, -4:-2].astype(np.float64)) * scale
            samples = int(np.nansum((np.ceil(sides.clip(1, shape[:1:-1]) / bins[::-1]) * bins[::-1]).prod(1)))
    scratch = cpu.scratch(shape, bins, x.dtype, transposed)
    # A bilinear sample is four multiply-adds.
    return Cost(8 * samples * shape[1], scratch=scratch, split="images x channels")


def _joined(input: Array, boxes: Sequence[Array]) -> tuple[Array, Array]:
    """A list of each image's boxes as one array, and the image of each."""
    bridge = bridge_of("roi_align", input=input, **{f"boxes[{n}]": each for n, each in enumerate(boxes)})
    shapes = [tuple(getattr(each, "shape", ())) for each in boxes]
    if len(boxes) != input.shape[0] or any(shape[1:] != (4,) for shape in shapes):
        raise ArgumentError(
            f"roi_align: a list of boxes must have one (L, 4) array for each of the {input.shape[0]} images, "
            f"got the shapes {shapes}."
        )
    xp = bridge.namespace
    if not boxes:
        return xp.zeros((0, 5), **placing(input)), None
    owners = [xp.full(shape[:1], n, dtype=xp.int64, **placing(input)) for n, shape in enumerate(shapes)]
    return xp.concat([bridge.from_numpy(brought(each, input)) for each in boxes]), xp.concat(owners)


@hosted
def roi_align(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    batch_indices: Array | None = None,
) -> Array:
    """Cut each box out of `input` (N, C, H, W) as a grid of bins, (K, C, *output_size).

    A bin is the mean of evenly spaced bilinear samples. A sample more than one pixel before the map's first
    row or column, or past its size, is 0. Only `input` gets a gradient.

    Args:
        input: Feature maps.
        boxes: Rows (image, x1, y1, x2, y2), (K, 5), or a list with the (L, 4) corners of each image's boxes.
        output_size: The bins of a box: one number, or (rows, columns).
        spatial_scale: Multiplies the corners, to take them from the picture's pixels to the map's.
        sampling_ratio: The samples along each side of a bin. If it is not positive, one for each pixel.
        aligned: Subtract 0.5 from the scaled corners. Without it, a box's sides are at least 1.
        batch_indices: The image of each box, (K,), if `boxes` is (K, 4).
    """
    bridge_of("roi_align", input=input)
    if input is None or input.ndim != 4 or 0 in input.shape[2:]:
        got = None if input is None else f"shape {tuple(input.shape)}"
        raise ArgumentError(f"roi_align: input must be (N, C, H, W) with H and W at least 1, got {got}.")
    bins = tuple(output_size) if isinstance(output_size, (list, tuple)) else (output_size, output_size)
    if len(bins) != 2 or not all(isinstance(n, (int, Integral)) and 1 <= int(n) <= _MOST_BINS for n in bins):
        raise ArgumentError(
            f"roi_align: output_size must be one or two integers from 1 to {_MOST_BINS}, got {output_size!r}."
        )
    if not isinstance(sampling_ratio, (int, Integral)) or sampling_ratio > _MOST_SAMPLES:
        raise ArgumentError(
            f"roi_align: sampling_ratio must be an integer up to {_MOST_SAMPLES}, got {sampling_ratio!r}."
        )
    if not isinstance(spatial_scale, (float, Real)) or not 0 < spatial_scale < math.inf:
        raise ArgumentError(f"roi_align: spatial_scale must be positive and finite, got {spatial_scale!r}.")
    rows: Array = boxes
    if isinstance(boxes, (list, tuple)) and batch_indices is None:
        rows, batch_indices = _joined(input, boxes)
    bridge = bridge_of("roi_align", input=input, boxes=rows, batch_indices=batch_indices)
    if rows is None:
        raise DTypeError("roi_align: boxes must be an array or a list of arrays, got None.")
    return apply(
        box_bins, input, bridge.detach(rows), batch_indices,
        shape=tuple(input.shape), bins=tuple(map(int, bins)), scale=float(spatial_scale),
        ratio=max(int(sampling_ratio), 0), aligned=bool(aligned), transposed=False,
    )  # fmt: skip
