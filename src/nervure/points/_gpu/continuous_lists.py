"""A neighbour list and its points, made ready for continuous convolution with no wait of the host."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import upload
from nervure.points._cpu.continuous import Side
from nervure.points._cpu.filter_coordinates import EXTENTS, FACTOR, FIELDS, grid_of
from nervure.points._gpu.sparse_lists import Entries, by_source, divisors
from nervure.points._gpu.voxel_set import owners
from nervure.points._lists import present


def _points(positions: Tensor) -> Tensor:
    return torch.nn.functional.pad(positions, (0, FIELDS - FACTOR), value=1)


@entry("Triton")
def both_sides(
    specs: Any, index: Tensor, splits: Tensor, weights: Any, outputs: Tensor, inputs: Tensor, extents: Tensor,
    offset: Tensor, importance: Any, sums: Any, inp_splits: Any, *, caller: str, cells: tuple[int, ...],
    transposed: bool, normalize: bool, align_corners: bool, border: bool, **_: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    weights, importance, sums, inp_splits = map(present, (weights, importance, sums, inp_splits))
    found = Entries.of(caller, splits, index, len(inputs))
    if inp_splits is not None:
        lengths = found.inverse_lengths(inp_splits)
        sums = lengths if sums is None and weights is None else sums
    extents = extents.double()
    checks.later(extents > 0, f"{caller}: extents must be above 0, but the one at {{position}} is not.")
    grid = upload(grid_of(cells, np.zeros(3), align_corners, border), inputs.device)
    if not align_corners:
        grid[:, 1] += offset.double()
    here, there = _points(outputs), _points(inputs)
    owner, other = (there, here) if transposed else (here, there)
    owner[:, EXTENTS:] = -extents if transposed else extents
    if importance is not None:
        other[:, FACTOR] = importance
    if normalize:
        sums = found.normalisers(len(owner), weights, transposed) if sums is None else sums
        owner[:, FACTOR] = 1 / divisors(sums)
    weights = here.new_ones(specs[4].shape) if weights is None else weights.clone()
    return there, here, found.splits, torch.where(found.live, found.neighbours, -1), weights, grid


@entry("PyTorch")
def turned_side(_: Any, side: Side, *, inputs: int) -> tuple[Tensor, Tensor, Tensor]:
    live = side.sources >= 0
    splits, order = by_source(side.sources, live, inputs)
    sources = torch.where(live, owners(side.splits, len(live)), -1)[order]
    return splits, sources, side.points.new_empty(0) if side.weights is None else side.weights[order]
