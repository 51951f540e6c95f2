"""One hop of neighbour sampling on a graph that is on a GPU. The host waits only for the results' sizes."""

from typing import Any

import torch

from nervure._autograd._gpu.memory import guarded
from nervure._device import checks
from nervure._device.tensors import download, upload
from nervure._frameworks.placement import arange, bare, gpu_of
from nervure.graph import _ids
from nervure.graph._graph import Graph
from nervure.graph._relation import not_integers
from nervure.graph.sampling._arguments import EVERY, check_size, columns_of, fresh_key
from nervure.graph.sampling._gpu import picks as kernels
from nervure.graph.sampling._picks import Picks, ends_of

Tensor = torch.Tensor


def checked(ids: Any, count: int, name: str, what: str, device: torch.device) -> Tensor:
    """As `_ids.checked`. A bad id that is on the device raises when the sample's size is read."""
    if gpu_of(ids) is None or ids.ndim > 1 or not count:
        return upload(_ids.checked(ids, count, name, what), device)
    ids = bare(ids).to(device).reshape(-1)
    if len(ids) and (ids.is_floating_point() or ids.dtype is torch.bool):
        raise not_integers(name, download(ids[:0].float() if ids.is_floating_point() else ids[:0]).dtype)
    with torch.get_device_module(device).device(device):
        return checks.bounded(ids, count, name, what)


def _at(picks: Any, places: Tensor, ptr: Tensor) -> Any:
    return Picks(ptr, *[x[places] for x in picks[1:4]])  # type: ignore[arg-type]


def _where(picks: Any, kept: Tensor) -> tuple[Any, Tensor]:
    places = kept.nonzero()[:, 0]
    return _at(picks, places, torch.searchsorted(places, picks.ptr)), places


def _drawn(lists: Any, seeds: Tensor, most: int, replace: bool, column: Any, prob: str | None) -> Any:
    if replace:
        check_size("sampled edges", most * len(seeds))
    if not most or not len(seeds):
        return Picks(*kernels.uniform(lists, seeds, 0, False, 0))  # type: ignore[arg-type]
    if column is None and (replace or most == EVERY or most <= kernels.MOST_COMPARED):
        key = 0 if most == EVERY else fresh_key()
        return Picks(*kernels.uniform(lists, seeds, most, replace, key))  # type: ignore[arg-type]
    found: Any = Picks(*kernels.uniform(lists, seeds, EVERY, False, 0))  # type: ignore[arg-type]
    if column is None:
        weights = torch.ones_like(found.rows, dtype=torch.float64)
    else:
        weights = upload(bare(column), seeds.device).detach().reshape(-1)[found.eids].double()
        valid = (weights >= 0) & weights.isfinite()
        message = f"prob: feature {checks.literal(repr(prob))} must be finite and 0 or more at every edge."
        checks.later(valid, message)
        found, places = _where(found, valid & (weights > 0))
        weights = weights[places]
    if most == EVERY:
        return found
    return _at(found, *kernels.weighted(found.ptr, found.rows, weights, most, replace, fresh_key()))


@guarded
def picked(
    g: Graph, seeds: dict[int, Any], side: str, fanouts: list[int], prob: str | None, replace: bool,
    excluded: dict[int, Any],
) -> list[Any]:  # fmt: skip
    """Each relation's `Picks`, as `_picks.picked` gives them for the rule `neighbours`."""
    device, found = g._gpu, []
    with torch.get_device_module(device).device(device):
        for index, (most, column) in enumerate(zip(fanouts, columns_of(g, prob, "prob"), strict=True)):
            own: Any = seeds.get(ends_of(g, index, side)[0], arange(0, device))
            lists = g._relations[index].lists(g._bridge, side)
            picks = _drawn(lists, own, most, bool(replace) and most != EVERY, column, prob)
            if index in excluded and len(barred := excluded[index].sort()[0]):
                nearest = torch.searchsorted(barred, picks.eids.long()).clamp_(max=len(barred) - 1)
                picks = _where(picks, barred[nearest] != picks.eids)[0]
            found.append(picks)
    return found


def numbered(first: Tensor, others: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """`first`, then the new ids of `others` as they appear, and the place among those of each of `others`.

    It sorts, so its cost follows the sample's size and not the graph's.
    """
    if not sum(map(len, others)):
        return first, [ids.long() for ids in others]
    ids = torch.cat([first, *others])
    ordered, order = torch.sort(ids, stable=True)
    earliest, own = order[torch.searchsorted(ordered, ids)], torch.arange(len(ids), device=ids.device)
    holder = torch.where(own < len(first), own, earliest)  # a repeated seed takes up a number of its own
    numbers = (holder == own).cumsum(0) - 1
    places = numbers[holder]
    found = ids.new_empty(int(download(numbers[-1])) + 1).scatter_(0, places, ids)
    return found, list(places[len(first) :].split([len(each) for each in others]))
