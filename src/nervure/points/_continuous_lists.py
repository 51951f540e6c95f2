"""The ops that make a neighbour list and its points ready for continuous convolution."""

from typing import Any

import numpy as np

from nervure._op import INT32, INT64, Spec, float_dtype, op
from nervure._runtime.convert import widened
from nervure.errors import ArgumentError
from nervure.points._arguments import check_reals, check_shape, checked_splits, differ
from nervure.points._cpu import continuous
from nervure.points._cpu.continuous import Side
from nervure.points._cpu.filter_coordinates import EXTENTS, FACTOR, FIELDS, grid_of
from nervure.points._cpu.importance import weight_sums
from nervure.points._lists import check_lengths, checked_entries, present

Sizes = tuple[int, ...]


@np.errstate(all="ignore")
def _sides_cpu(
    out: Any, index: np.ndarray, splits: np.ndarray, weights: Any, outputs: np.ndarray, inputs: np.ndarray,
    extents: np.ndarray, offset: np.ndarray, importance: Any, sums: Any, inp_splits: Any, *, caller: str,
    cells: Sizes, transposed: bool, normalize: bool, align_corners: bool, border: bool, **_: Any,
) -> None:  # fmt: skip
    there, here, own_splits, own_index, own_weights, grid = out
    weights, importance, sums, inp_splits = map(present, (weights, importance, sums, inp_splits))
    if max(len(outputs), len(inputs)) >= 2**31:
        raise ArgumentError(f"{caller}: the limit is 2**31 - 1 points, got {len(inputs)} and {len(outputs)}.")
    own_splits[:], entries = checked_entries(caller, splits, index, len(inputs))
    if inp_splits is not None:
        lengths = np.diff(checked_splits(caller, "inp_neighbors_row_splits", inp_splits, len(entries)))
        sums = lengths if sums is None and weights is None else sums
    extents = widened(extents)
    if not (extents > 0).all():
        raise ArgumentError(f"{caller}: extents must be above 0, got {extents[~(extents > 0)][0]}.")
    own_index[:], own_weights[:] = index, 1 if weights is None else weights
    grid[:] = grid_of(cells, offset, align_corners, border)
    here[:, :FACTOR], there[:, :FACTOR], here[:, FACTOR:], there[:, FACTOR:] = outputs, inputs, 1, 1
    # The filter sits on one end, which has the extents and the normaliser. The other has the importance.
    owner, other = (there, here) if transposed else (here, there)
    owner[:, EXTENTS:] = -extents if transposed else extents
    if importance is not None:
        other[:, FACTOR] = importance
    if normalize:
        sums = (
            weight_sums(len(owner), own_splits, own_index, own_weights, transposed) if sums is None else sums
        )
        owner[:, FACTOR] = 1 / np.where(sums == 0, 1, sums)


@op(cpu=_sides_cpu, gpu="continuous_lists.both_sides")
def both_sides(
    index: Spec, splits: Spec, weights: Spec | None, outputs: Spec, inputs: Spec, extents: Spec, offset: Spec,
    importance: Spec | None, sums: Spec | None, inp_splits: Spec | None, *, caller: str, cells: Sizes,
    transposed: bool, normalize: bool, align_corners: bool, border: bool, features: int, upstream: Sizes,
) -> tuple[Spec, Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    """Checked copies: the inputs' points, the outputs' whole `Side`, and the filter's grid.

    `features` counts the rows of the features.
    """
    others = {
        "neighbors_importance": present(weights),
        "out_importance" if transposed else "inp_importance": present(importance),
        "inp_neighbors_importance_sum": present(sums),
        "inp_neighbors_row_splits": present(inp_splits),
    }
    rows = check_lengths(caller, index, splits, features, upstream, **others)
    check_shape(caller, "out_positions", outputs, rows, 3)
    check_shape(caller, "inp_positions", inputs, features, 3)
    check_shape(caller, "offset", offset, 3)
    shape, owners = tuple(extents.shape), features if transposed else rows
    if len(shape) != 2 or any(differ(n, 1) and differ(n, m) for n, m in zip(shape, (owners, 3), strict=True)):
        raise ArgumentError(
            f"{caller}: extents must have 1 or {owners} rows and 1 or 3 columns, got shape {shape}."
        )
    real = float_dtype(
        caller, out_positions=outputs, inp_positions=inputs, neighbors_importance=present(weights)
    )
    check_reals(caller, "extents", extents)
    check_reals(caller, "offset", offset)
    return (
        Spec((features, FIELDS), real),
        Spec((outputs.shape[0], FIELDS), real),
        Spec(splits.shape, INT64),
        Spec(index.shape, INT32),
        Spec((0,) if weights is None else index.shape, real),
        Spec((3, 4), real),
    )


def _turned_cpu(out: tuple[np.ndarray, ...], side: Side, *, inputs: int) -> None:
    used = int(side.splits[-1])
    out[1][used:], out[2][used:] = -1, 0
    continuous.turn_round(out, side._replace(sources=side.sources[:used]))


@op(cpu=_turned_cpu, gpu="continuous_lists.turned_side")
def turned_side(side: Side, *, inputs: int) -> tuple[Spec, Spec, Spec]:
    weights = Spec((0,) if side.weights is None else side.weights.shape, side.points.dtype)
    return Spec((inputs + 1,), INT64), Spec(side.sources.shape, INT32), weights
