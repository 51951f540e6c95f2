"""The ops behind pooling. They pool the last axes, from the sizes `source` to the sizes `target`.

`window` holds a `pool_windows.Axis` for each of them, flattened, and is empty for adaptive pooling. Each
gradient is a linear map, declared together with its transpose, so derivatives of any order exist.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from nervure._frameworks import apply
from nervure._op import INT32, INT64, Array, Cost, Spec, any_float_dtype, op
from nervure._runtime.kernel import Scratch
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES, wide
from nervure.dense._cpu import panels, pool_max, pool_small, pool_sum, pool_windows
from nervure.errors import ArgumentError

Sizes = tuple[int, ...]
_UINT8 = np.dtype(np.uint8)
_LARGEST_SMALL = 5


def _resized(x: Spec, source: Sizes, target: Sizes, transposed: bool = False) -> Spec:
    old, new = (target, source) if transposed else (source, target)
    if tuple(x.shape[-len(old) :]) != tuple(old):
        raise ArgumentError(f"pooling: an array of shape {x.shape} does not end in the sizes {old}.")
    return Spec((*x.shape[: -len(old)], *new), any_float_dtype("pooling", input=x))


def _planes(x: np.ndarray, sizes: Sizes) -> int:
    return math.prod(x.shape[: -len(sizes)])


@op(cpu=pool_sum.window_sums, gpu="pool.pool_sums", half=("x",))
def pool_sums(
    x: Spec, *, source: Sizes, target: Sizes, window: Sizes, counted: str, divisor: float, transposed: bool
) -> Spec:
    """Each window's sum, over `divisor` and over the count that `counted` names, if any."""
    return _resized(x, source, target, transposed)


@pool_sums.vjp("x")
def _(
    grad: Array, source: Sizes, target: Sizes, window: Sizes, counted: str, divisor: float, transposed: bool
) -> Array:
    return apply(
        pool_sums, grad, source=source, target=target, window=window, counted=counted, divisor=divisor,
        transposed=not transposed,
    )  # fmt: skip


def is_small(source: Sizes, target: Sizes, window: Sizes) -> bool:
    """Whether the vector kernels cover this geometry, in which every window then holds a real element."""
    if not window or len(source) > 2 or source[-1] >= 2**30:
        return False
    for size, outputs, axis in zip(source, target, pool_windows.axes(window), strict=True):
        if axis.kernel > _LARGEST_SMALL or axis.stride > 2 or axis.dilation > 1 or axis.upper < 0:
            return False
        if not 0 <= axis.lower < axis.kernel or (outputs - 1) * axis.stride - axis.lower >= size:
            return False
    return True


@lru_cache(maxsize=64)
def _as_image(source: Sizes, target: Sizes, window: Sizes) -> tuple[Sizes, dict[str, int]]:
    """The arguments and the constants of the vector kernels. A sequence is an image of one row."""
    vertical, horizontal = pool_windows.axes((1, 1, 1, 0, 0, *window))[-2:]
    constants = {"height": vertical.kernel, "width": horizontal.kernel, "before": horizontal.lower}
    constants |= {"down": vertical.stride, "across": horizontal.stride}
    return (*(1, *source)[-2:], *(1, *target)[-2:], vertical.lower), constants


def _places_to_indices(places: np.ndarray, source: Sizes, target: Sizes, window: Sizes) -> np.ndarray:
    (_, columns, out_rows, out_columns, above), fixed = _as_image(source, target, window)
    row, column = np.divmod(places.reshape(-1, out_rows, out_columns), fixed["width"])
    top, left = np.arange(out_rows) * fixed["down"] - above, np.arange(out_columns) * fixed["across"]
    return (top[:, None] + row) * columns + left - fixed["before"] + column


def _maxima_scratch(x: np.ndarray, source: Sizes, target: Sizes) -> int:
    return panels.room(_planes(x, source), math.prod(source) + 2 * math.prod(target), x.dtype)


def _maxima_cpu(
    out: tuple[np.ndarray, np.ndarray], x: np.ndarray, *, source: Sizes, target: Sizes, window: Sizes,
    ties: str, propagate_nan: bool, compact: bool,
) -> None:  # fmt: skip
    if not out[0].size:
        return
    planes, work = _planes(x, source), x.size + 2 * out[0].size
    if compact:
        arguments, fixed = _as_image(source, target, window)
        padded = fixed["before"] > 0 or (target[-1] - 1) * fixed["across"] + fixed["width"] > source[-1]
        launch(pool_small.small_maxima, planes, work, *out, x, *arguments, **fixed, padded=padded)
    else:
        rows, size, outputs = pool_windows.rows(source, target, window), math.prod(source), math.prod(target)
        turned = _maxima_scratch(x, source, target) > 0
        width = panels.planes_in_vector(x.dtype) if turned else 1
        needed = (
            (size, wide(x.dtype)),
            (outputs, wide(x.dtype)),
            (outputs, INT64 if x.itemsize == 8 else INT32),
        )
        scratch = [Scratch(count * width, dtype) for count, dtype in needed] if turned else (x, None, None)
        work += planes * len(rows.starts) * int(rows.taps.sum()) * (1 if turned else 8)
        launch(
            pool_max.window_maxima, -(-planes // width), work, *out, x, *scratch, *rows, size,
            parts=int(turned), propagate_nan=propagate_nan,
        )  # fmt: skip


@op(cpu=_maxima_cpu, gpu="pool.pool_maxima", half=("x",))
def pool_maxima(
    x: Spec, *, source: Sizes, target: Sizes, window: Sizes, ties: str, propagate_nan: bool, compact: bool
) -> tuple[Spec, Spec]:
    """The maxima, and the winners: indices into their planes or, if `compact`, places in their windows."""
    out = _resized(x, source, target)
    return out, Spec(out.shape, _UINT8 if compact else INT64)


@pool_maxima.vjp("x", ties=("first",))
def _(grad: Any, out_1: Array, source: Sizes, target: Sizes, window: Sizes) -> Array:
    return apply(pool_route, grad[0], out_1, source=source, target=target, window=window, spread=True)


@pool_maxima.vjp("x", ties=("all", "share"))
def _(grad: Any, x: Array, out_0: Array, source: Sizes, target: Sizes, window: Sizes, ties: str) -> Array:
    geometry = {"source": source, "target": target, "window": window}
    return apply(
        pool_ties, grad[0], x.detach(), out_0.detach(), **geometry, share=ties == "share", spread=True
    )


def _route_cpu(
    out: np.ndarray,
    x: np.ndarray,
    winners: np.ndarray,
    *,
    source: Sizes,
    target: Sizes,
    window: Sizes,
    spread: bool,
) -> None:
    planes, work = _planes(x, source), out.size + 2 * x.size
    if winners.dtype == _UINT8 and spread:
        arguments, fixed = _as_image(source, target, window)
        launch(pool_small.spread_small, planes, work, out, winners, x, *arguments, **fixed)
        return
    indices = winners if winners.dtype == INT64 else _places_to_indices(winners, source, target, window)
    pooled, field = (x, out) if spread else (out, x)
    sizes = math.prod(source), math.prod(target)
    sums = panels.sums_for(field, sizes[0]) if spread else field
    launch(
        pool_max.route_winners, planes, 2 * work, pooled, field, sums, indices, *sizes, spread=spread,
        staged=sums is not field,
    )  # fmt: skip


@op(cpu=_route_cpu, gpu="pool.pool_route", half=("x",))
def pool_route(x: Spec, winners: Spec, *, source: Sizes, target: Sizes, window: Sizes, spread: bool) -> Spec:
    """Send each pooled value back to its winner if `spread`; otherwise pick the winners out of `x`."""
    return _resized(x, source, target, spread)


@pool_route.vjp("x")
def _(grad: Array, winners: Array, source: Sizes, target: Sizes, window: Sizes, spread: bool) -> Array:
    return apply(pool_route, grad, winners, source=source, target=target, window=window, spread=not spread)


def _ties_cpu(
    out: np.ndarray, x: np.ndarray, input: np.ndarray, maxima: np.ndarray, *, source: Sizes, target: Sizes,
    window: Sizes, share: bool, spread: bool,
) -> None:  # fmt: skip
    pooled, field = (x, out) if spread else (out, x)
    sums = panels.sums_for(field, math.prod(source)) if spread else field
    launch(
        pool_max.route_ties, _planes(x, source), 8 * (out.size + x.size), pooled, field, sums, input, maxima,
        *pool_windows.rows(source, target, window), math.prod(source), int(share), spread=spread,
        staged=sums is not field,
    )  # fmt: skip


@op(cpu=_ties_cpu, gpu="pool.pool_ties", half=("x", "input", "maxima"))
def pool_ties(
    x: Spec,
    input: Spec,
    maxima: Spec,
    *,
    source: Sizes,
    target: Sizes,
    window: Sizes,
    share: bool,
    spread: bool,
) -> Spec:
    """As `pool_route`, with every element of `input` that equals its window's maximum as a winner."""
    return _resized(x, source, target, spread)


@pool_ties.vjp("x")
def _(
    grad: Array,
    input: Array,
    maxima: Array,
    source: Sizes,
    target: Sizes,
    window: Sizes,
    share: bool,
    spread: bool,
) -> Array:
    geometry = {"source": source, "target": target, "window": window}
    return apply(pool_ties, grad, input, maxima, **geometry, share=share, spread=not spread)


def _taps(planes: int, source: Sizes, target: Sizes, window: Sizes) -> int:
    """The real elements of all the windows."""
    return planes * math.prod(int(span.taps.sum()) for span in pool_windows.all_spans(source, target, window))


@pool_sums.cost
def _(
    x: np.ndarray, source: Sizes, target: Sizes, window: Sizes, counted: str, divisor: float, transposed: bool
) -> Cost:
    planes = _planes(x, source)
    divisions = planes * math.prod(target) if counted or divisor != 1 else 0
    scratch = pool_sum.scratch(x, source, target, window, counted, divisor, transposed)
    return Cost(_taps(planes, source, target, window) + divisions, scratch=scratch, split=f"{planes} planes")


@pool_maxima.cost
def _(x: np.ndarray, source: Sizes, target: Sizes, window: Sizes, compact: bool) -> Cost:
    planes, scratch = _planes(x, source), 0 if compact else _maxima_scratch(x, source, target)
    lanes = panels.planes_in_vector(x.dtype)
    tiles = f"{lanes} windows of a row" if compact else f"one window of {lanes} planes" if scratch else ""
    return Cost(_taps(planes, source, target, window), scratch=scratch, tiles=tiles, split=f"{planes} planes")


def _routing_cost(x: np.ndarray, source: Sizes, target: Sizes, window: Sizes, spread: bool) -> Cost:
    planes, scratch = _planes(x, source), 4 * math.prod(source) if spread and x.dtype in HALVES else 0
    return Cost(_taps(planes, source, target, window), scratch=scratch, split=f"{planes} planes")


pool_ties.cost(_routing_cost)


@pool_route.cost
def _(x: np.ndarray, winners: np.ndarray, source: Sizes, target: Sizes, window: Sizes, spread: bool) -> Cost:
    return _routing_cost(x, source, target, window, spread and winners.dtype != _UINT8)
