"""A kernel map's pairs in the orders that the GPU's kernels read. Each is derived once for a map."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nervure._device.kernel import blocks
from nervure.points._cpu.kernel_map import Pairs
from nervure.points._gpu.kernel_map import inverse, narrowed, unpacked
from nervure.points._gpu.voxel_set import divided, numbers

_Plan = TypeVar("_Plan", bound=Callable[..., Any])
_MASK_BITS = 62


def kept(derive: _Plan) -> _Plan:
    """Keep `derive(pairs, *keys)` for as long as `pairs.sources` lives, to which it must not refer.

    The two directions of a centred map differ only in `taps`, so a plan that reads those has them as a key.
    """
    plans = WeakIdKeyDictionary()

    @wraps(derive)
    def plan(pairs: Pairs, *keys: Any) -> Any:
        known = plans.setdefault(pairs.sources, {})
        if keys not in known:  # tensors are hashed by identity
            known[keys] = derive(pairs, *keys)
        return known[keys]

    return plan  # type: ignore[return-value]


def cut(splits: Tensor, total: int, length: int) -> tuple[Tensor, Tensor]:
    """Rows, of `total` entries at most, cut at each multiple of `length`, with no wait for their sizes.

    Gives the pieces as splits of the entries, and the rows as splits of the pieces. A piece may be empty.
    """
    cuts = torch.minimum(numbers(total // length + 1, splits)[1:] * length, splits[-1])
    return torch.cat([splits, cuts]).sort().values, numbers(len(splits), splits) + splits // length


class Tiles(NamedTuple):
    """A lattice's outputs, in tiles of rows that meet much the same groups. Each group met is a step."""

    rows: Tensor  # the output rows, in the order in which they fill the tiles
    counts: Tensor  # the steps of each tile
    groups: Tensor  # [tiles, groups], of which a tile's first `count` are its steps
    sources: Tensor  # [tiles, groups, height]: at each step, the input of each row, or -1


@kept
def tiles(pairs: Pairs, height: int) -> Tiles:
    (positions, members), groups, rows = unpacked(pairs), len(pairs.taps), len(pairs.rows)
    # The rarest groups get the highest bits, and so gather in the fewest tiles. On a LiDAR sweep a tile then
    # takes 5 to 12 of 27 steps, where in spatial order it takes 21 to 26. The longest tiles start first.
    sizes = pairs.ptr.diff().view(-1, groups).sum(0)
    bits = 2 ** (inverse(sizes.argsort(descending=True, stable=True)) * min(groups, _MASK_BITS) // groups)
    masks = positions.new_zeros(rows).index_add_(0, positions, bits[members])
    order = masks.argsort(descending=True, stable=True)
    tile, lanes = divided(inverse(order)[positions], height)
    firsts = tile * groups
    idle = torch.ones(blocks(rows, height), groups, dtype=torch.uint8, device=tile.device)
    idle.view(-1).scatter_(0, firsts + members, 0)
    steps = (1 - idle).cumsum(1)
    sources = pairs.sources.new_full((*idle.shape, height), -1)
    at = (firsts + steps.view(-1)[firsts + members] - 1) * height + lanes
    sources.view(-1).scatter_(0, at, pairs.sources)
    return Tiles(pairs.rows[order], steps[:, -1].int(), idle.argsort(dim=1, stable=True).int(), sources)


@kept
def tile_elements(pairs: Pairs, height: int, taps: Tensor) -> Tensor:
    """The filter element of each step."""
    return taps[tiles(pairs, height).groups]


class Listed(NamedTuple):
    """Pairs sorted by something, and otherwise in the map's order."""

    splits: Tensor
    sources: Tensor
    targets: Tensor
    edges: Tensor | None  # of a list that has weights


def _listed(pairs: Pairs, positions: Tensor, keys: Tensor, count: int) -> Listed:
    rows = len(pairs.rows)
    keys, order = narrowed(torch.where(positions < rows, keys, count), count).sort(stable=True)
    edges = pairs.edges[order] if pairs.edges is not None and len(pairs.edges) else None
    splits = torch.searchsorted(keys, numbers(count + 1, keys, keys.dtype))
    return Listed(splits, pairs.sources[order], _targets(pairs, positions[order]), edges)


def _targets(pairs: Pairs, positions: Tensor) -> Tensor:
    """The output rows at `positions`, and any one for padding."""
    return pairs.rows[positions.clamp(max=len(pairs.rows) - 1)]


@kept
def by_output(pairs: Pairs, grouped: bool) -> Listed:
    """With a row of `splits` for each output or, if `grouped`, for each group of each."""
    (positions, members), groups = unpacked(pairs), len(pairs.taps) if grouped else 1
    keys = _targets(pairs, positions).long()
    return _listed(pairs, positions, keys * groups + members if grouped else keys, len(pairs.rows) * groups)


@kept
def by_element(pairs: Pairs, elements: int, taps: Tensor) -> Listed:
    positions, members = unpacked(pairs)
    return _listed(pairs, positions, taps[members].long(), elements)


@kept
def element_pieces(pairs: Pairs, elements: int, taps: Tensor, length: int) -> tuple[Tensor, Tensor]:
    return cut(by_element(pairs, elements, taps).splits, len(pairs.sources), length)
