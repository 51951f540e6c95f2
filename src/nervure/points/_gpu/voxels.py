"""Grouping points by the cell of a grid, with stable sorts. Nothing here needs the number of cells first."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import NUMPY_DTYPES, download, upload
from nervure._op import UNKNOWN
from nervure.points._gpu import segments
from nervure.points._gpu.nearest import nearest_list
from nervure.points._gpu.padding import owners, room, row_splits, running, signed, taken
from nervure.points._gpu.tree import item_boxes, planted
from nervure.points._voxel_groups import Sizes, checked_side, splits_of_lengths, unnumbered
from nervure.points._voxelize import checked_grid

_WORD = 2**63 - 1


def _sort_rows(columns: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The stable order by the last column, then the one before; and which rows in it differ from the last."""
    keys, order = columns[0].sort(stable=True)
    for column in columns[1:]:
        keys, moves = column[order].sort(stable=True)
        order = order[moves]
    heads = torch.zeros_like(order, dtype=torch.bool)
    heads[:1].fill_(True)
    for values in (keys, *[column[order] for column in columns[:-1]]):
        heads[1:] |= values[1:] != values[:-1]
    return order, heads


class _Cells(NamedTuple):
    order: torch.Tensor  # the points by cell, then -1 for each that is dropped
    heads: torch.Tensor  # whether a cell begins at each place in `order`
    before: torch.Tensor  # the number of cells that begin before each place, and last their total
    kept: torch.Tensor  # the `running` count of the points that are not dropped, as they were given

    def starts(self, length: int) -> torch.Tensor:
        """The row splits of the first `length` cells, of which the last may be padding."""
        return torch.minimum(owners(self.before, length + 1), self.kept[-1])


def _grouped(columns: list[torch.Tensor], kept: torch.Tensor) -> _Cells:
    last = columns[-1]
    beyond = math.inf if last.is_floating_point() else torch.iinfo(last.dtype).max
    order, heads = _sort_rows([*columns[:-1], last.masked_fill(~kept, beyond)])
    listed = kept[order]
    heads &= listed
    return _Cells(order.masked_fill_(~listed, -1), heads, running(heads), running(kept))


def _words(columns: Sequence[torch.Tensor], spans: Sequence[int]) -> list[torch.Tensor]:
    """Columns of integers that are below their `spans`, as the fewest that sort alike."""
    words: list[tuple[torch.Tensor, int]] = []
    for column, span in zip(columns, spans, strict=True):
        if words and words[-1][1] * span < _WORD:
            word, stride = words[-1]
            words[-1] = word.add(column, alpha=stride), stride * span
        else:
            words.append((column, span))
    return [word.int() if span < 2**31 else word for word, span in words]


@entry("PyTorch", on_host=("splits", "cell", "low", "high"))
def voxel_lists(
    specs: Any, points: torch.Tensor, splits: Any, cell: Any, low: Any, high: Any, *, most_points: int,
    most_voxels: int, size: int,
) -> tuple[torch.Tensor, ...]:  # fmt: skip
    splits, count = row_splits("voxelize", "row_splits", splits, points), len(points)
    given = [x if isinstance(x, np.ndarray) else download(x) for x in (cell, low, high)]
    rule = checked_grid(given[0], given[1], given[2], NUMPY_DTYPES[points.dtype])
    scale, low, high, grid = upload(np.stack(rule), points.device)
    numbers = ((points - low) * scale).floor_()
    kept = ((points >= low) & (points <= high) & (numbers < grid)).all(1)
    numbers, items = numbers.masked_fill_(~kept[:, None], 0).long(), owners(splits, count)
    spans = [max(int(n), 1) for n in (*rule[-1], len(splits) - 1)]
    cells = _grouped(_words([*numbers.T, items], spans), kept)
    heads, listed, item_starts = cells.heads, cells.order >= 0, cells.kept[splits]
    if min(most_points, most_voxels) < count:
        voxel, item = (cells.before[1:] - 1).clamp_(min=0), items[cells.order.clamp(min=0)]
        listed &= voxel - cells.before[item_starts][item] < most_voxels
        heads = heads & listed
        listed &= torch.arange(count, device=points.device) - cells.starts(count)[voxel] < most_points
    chosen, entries = running(heads), running(listed)
    if size == UNKNOWN:
        length, count = download(torch.stack([chosen[-1], entries[-1]])).tolist()
    else:
        length = room("voxelize", "voxels", chosen[-1], size)
    firsts = owners(chosen, length + 1)
    coords = taken(numbers, taken(cells.order, firsts[:-1], -1), -1)
    indices = taken(cells.order, owners(entries, count), -1)
    return coords, indices, entries[firsts], chosen[item_starts].clamp_(max=length)


@np.errstate(all="ignore")
def _numbered(caller: str, name: str, points: torch.Tensor, given: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The cells of the grid through zero, and their side in the dtype of the points."""
    real = NUMPY_DTYPES[points.dtype]
    if isinstance(given, np.ndarray):
        side = upload(np.array(checked_side(caller, name, given, real)), points.device)
    else:
        side = given.to(points.dtype)
        checks.later((side > 0) & side.isfinite(), f"{caller}: {name} must be finite and above 0.")
    numbers = (points * side.reciprocal()).floor_()
    checks.later(numbers.isfinite() | ~points.isfinite(), unnumbered(caller, real, f"this {name}"))
    return numbers.add_(0), side  # no -0.0, which a radix sort might part from 0.0


def _pool(
    caller: str, points: torch.Tensor, side: Any, position_fn: str, central: bool, size: int, checked: bool
) -> tuple[torch.Tensor, ...]:
    """The voxels' order and starts, their `central` points, their positions, and how many there are."""
    numbers, side = _numbered(caller, "voxel_size", points, side)
    cells = _grouped([*numbers.T], numbers.isfinite().all(1))
    total = cells.before[-1]
    order, starts = cells.order, cells.starts(room(caller, "voxels", total, size) if checked else size)
    nearest, empty = order.new_empty((0, 1)), starts[1:] == starts[:-1]
    if central or position_fn == "center":
        centres = numbers * side + side / 2
    if central:
        x, y, z = (points - centres).square_().T
        nearest = segments.maxima((x + y + z).neg_()[:, None], order, starts)[1]
    if position_fn == "average":
        positions = segments.sums(points, order, starts, mean=True)
    elif position_fn == "center":
        positions = taken(centres, taken(order, starts[:-1], -1), 0)
    else:
        positions = taken(points, nearest[:, 0], 0)
    return order, starts, nearest, positions.masked_fill_(empty[:, None], math.nan), total


@entry("Triton", on_host=("side",))
def voxel_groups(
    specs: Any,
    points: torch.Tensor,
    side: Any,
    *,
    features: Sizes,
    position_fn: str,
    central: bool,
    size: int,
) -> tuple[torch.Tensor, ...]:
    return _pool("voxel_pooling", points, side, position_fn, central, size, True)[:-1]


@entry("Triton", on_host=("side",))
def matched_groups(
    specs: Any, points: torch.Tensor, side: Any, pooled: torch.Tensor, *, features: Sizes, upstream: Sizes,
    position_fn: str, central: bool,
) -> tuple[torch.Tensor, ...]:  # fmt: skip
    caller = "voxel_pooling_grad"
    *groups, positions, total = _pool(caller, points, side, position_fn, central, len(pooled), False)
    message = "pooled_positions must have one finite row for each voxel. Give what voxel_pooling returned."
    checks.later(pooled.isfinite().all(1).sum() == total, f"{caller}: {message}")
    splits = row_splits(caller, "row_splits", None, pooled)
    trees = planted(pooled, splits), planted(positions, splits)
    return *groups, nearest_list(caller, *trees, 1, "L2", torch.int64, len(pooled))[0][:, None]


def _splits_of(caller: str, lengths: Any, points: torch.Tensor) -> torch.Tensor:
    if not isinstance(lengths, torch.Tensor):
        return upload(splits_of_lengths(caller, lengths, len(points)), points.device)
    splits = running(lengths.long())
    valid = (splits[1:] >= splits[:-1]).all() & (splits[-1] == len(points))
    checks.later(valid, f"{caller}: batches must be lengths that add up to the number of points.")
    return checks.offsets(caller, "batches", splits, len(points))


def _spread(firsts: torch.Tensor, sizes: torch.Tensor, length: int) -> torch.Tensor:
    """`sizes[i]` numbers, evenly spaced from `firsts[i]` to the next, for each item; then -1."""
    splits = running(sizes)
    item = owners(splits, length)
    rank = torch.arange(length, device=item.device) - splits[item]
    picks = firsts[item] + rank * taken(firsts.diff(), item, 0) // taken(sizes, item, 1)
    return picks.masked_fill_(item == len(sizes), -1)


def _commonest(classes: torch.Tensor, cells: _Cells, starts: torch.Tensor) -> torch.Tensor:
    """The most frequent class of each cell, and the lowest of several."""
    rows = cells.order.clamp(min=0)
    keys = classes.view(torch.int64) ^ -(2**63) if classes.dtype is torch.uint64 else classes.long()
    moves, heads = _sort_rows([keys[rows], cells.before[1:].masked_fill(cells.order < 0, _WORD)])
    runs = heads.cumsum(0)
    votes = torch.searchsorted(runs, runs, right=True) - torch.searchsorted(runs, runs)
    winners = segments.maxima(votes[:, None], None, starts)[1][:, 0]
    return taken(signed(classes)[rows[moves]].view(classes.dtype), winners, -1)


@entry("Triton", on_host=("lengths", "side"))
def subsampled(
    specs: Any, points: torch.Tensor, lengths: Any, features: Any, classes: Any, side: Any, *, caller: str,
    most: int, size: int,
) -> tuple[torch.Tensor, ...]:  # fmt: skip
    splits = _splits_of(caller, lengths, points)
    through_zero, side = _numbered(caller, "sampleDl", points, side)
    # The same grid up to rounding, measured from each item's lowest cell as on the CPU.
    items, corners = owners(splits, len(points)), item_boxes(through_zero, splits)[0] * side
    numbers = ((points - corners[items]) / side).floor_().add_(0).nan_to_num_()
    columns = [*numbers.T, *[items.int()] * (len(splits) > 2)]
    cells = _grouped(columns, through_zero.isfinite().all(1))
    firsts = cells.before[cells.kept[splits]]
    sizes = firsts.diff().clamp_(max=most or _WORD)
    length = room(caller, "cells", sizes.sum(), size)
    starts = cells.starts(len(points) if most else length)
    means = segments.sums(points, cells.order, starts, mean=True)
    results = [
        means.masked_fill_((starts[1:] == starts[:-1])[:, None], math.nan),
        None if features is None else segments.sums(features, cells.order, starts, mean=True),
        None if classes is None else _commonest(classes, cells, starts),
    ]
    if most:
        picks, fills = _spread(firsts, sizes, length), (math.nan, 0, -1)
        results = [
            None if x is None else taken(x, picks, fill) for x, fill in zip(results, fills, strict=True)
        ]
    means, *others = [sizes.new_empty(0) if x is None else x for x in results]
    return means, sizes, *others
