"""Which samples are this rank's.

A batch is cut among the ranks, so a job takes the steps that one process would. A batch that cannot be cut
is taken whole by each, and `sharded` batches are this rank's already.
"""

import sys
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nervure import _ranks
from nervure._frameworks import owner
from nervure._training._draws import TwoStreams, loader_state, set_loader_state
from nervure._training._epochs import after, reads_by_rows
from nervure.errors import ArgumentError
from nervure.io._checkpoint import to_host


class Share(NamedTuple):
    batch: Any
    whole: bool = False  # every rank has these same samples


def is_sharded(thing: Any) -> bool:
    """Whether a parameter or a source of batches is this rank's own part of something."""
    data = sys.modules.get("torch.utils.data")
    samplers = (
        getattr(thing, "sampler", None),
        getattr(getattr(thing, "batch_sampler", None), "sampler", None),
    )
    return getattr(thing, "sharded", False) is True or (
        data is not None and any(isinstance(sampler, data.DistributedSampler) for sampler in samplers)
    )


def own_or_lent(first: list[Any]) -> Any:
    """The one batch in `first`. A rank with none gets another's, or None if no rank has one. Collective."""
    own, holders = first[0] if first else None, _ranks.all_gather(bool(first))
    if all(holders) or not any(holders):
        return own
    giver = holders.index(True)
    lent = _ranks.all_gather(own if _ranks.rank() == giver else None)[giver]
    return own if first else lent


def _own_rows(count: int) -> slice:
    return slice(*(count * edge // _ranks.world_size() for edge in (_ranks.rank(), _ranks.rank() + 1)))


def _cut(batch: Any, least: int) -> Any:
    """This rank's rows, if the batch is plain arrays with a row for each sample, and else None."""
    if not isinstance(batch, tuple | list) or len(batch) < 2 or any(mask is not None for mask in batch[2:]):
        return None
    arrays = (*batch[0], batch[1]) if isinstance(batch[0], tuple) else tuple(batch[:2])
    if not all(owner(x) and x.ndim and len(x) == len(arrays[0]) >= least for x in arrays):
        return None
    *inputs, target = (x[_own_rows(len(x))] for x in arrays)
    return tuple(inputs), target


def _mark(value: Any) -> Any:
    """Something small that tells these targets from others."""
    if isinstance(value, tuple | list):
        return [*map(_mark, value)]
    if owner(value) is None or (host := to_host(value)).dtype.hasobject:
        return None
    return host.shape, zlib.crc32(host.tobytes())


class Shares:
    """One source of batches. Every rank makes this together, and the source then has rank 0's order."""

    def __init__(self, name: str, batches: Any, draws: TwoStreams, *, sharded: bool) -> None:
        self._name, self._batches, self._draws = name, batches, draws
        self.sharded, self._compared = sharded or is_sharded(batches), False
        if not self.sharded:
            set_loader_state(batches, _ranks.from_first(lambda: loader_state(batches)))

    def _compare(self, mark: Any) -> None:
        """Cutting data that the user has divided already would silently drop most of it."""
        self._compared = True
        if any(other != mark for other in _ranks.all_gather(mark)):
            raise self.unlike()

    def unlike(self) -> ArgumentError:
        return ArgumentError(
            f"fit: the ranks have different {self._name}. Give them all the same, made with the same seed, "
            "or set the attribute sharded = True on a loader that holds only this rank's."
        )

    def _picks(self) -> list[np.ndarray]:
        self._draws.use(own=False)
        picks = list(self._batches._picks())
        if not self._compared:
            columns = getattr(self._batches, "_columns", ())
            self._compare((len(picks), _mark([*picks[:1], *(column[:256] for column in columns[-1:])])))
        return picks

    def _common(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Each is drawn alike on all the ranks, whatever they have drawn since the last."""
        while True:
            self._draws.use(own=False)
            found = list(islice(batches, 1))
            if not self._compared:
                self._compare([_mark(batch[1:]) for batch in found if isinstance(batch, tuple | list)])
            if not found:
                return
            yield found.pop()

    def cut(self, skip: int, least: int) -> Iterator[Share]:
        """An epoch after its first `skip` batches, in shares of at least `least` samples.

        As a share is yielded, the generators hold the stream that its step is to draw from.
        """
        least *= _ranks.world_size()
        self._draws.use(own=self.sharded)
        if self.sharded:
            return map(Share, after(self._batches, skip))
        if not reads_by_rows(self._batches):
            return (self._share(batch, least) for batch in self._common(after(self._batches, skip)))
        picks = self._picks()[skip:]
        whole = [len(rows) < least for rows in picks]
        self._draws.use(own=True)
        own = (rows if len(rows) < least else rows[_own_rows(len(rows))] for rows in picks)
        return map(Share, self._batches._load(own), whole)

    def _share(self, batch: Any, least: int) -> Share:
        own = _cut(batch, least)
        self._draws.use(own=own is not None)
        return Share(batch, whole=True) if own is None else Share(own)

    def dealt(self, *, to_all: bool) -> Iterator[Any]:
        """Whole batches, which go to the ranks in turn: a metric need not be a mean over samples."""
        turn = slice(None) if to_all else slice(_ranks.rank(), None, _ranks.world_size())
        if self.sharded:
            batches = self._batches
        elif reads_by_rows(self._batches):
            batches = self._batches._load(self._picks()[turn])
        else:
            self._draws.use(own=False)
            batches = islice(self._common(iter(self._batches)), turn.start, None, turn.step)
        self._draws.use(own=True)
        for batch in batches:
            self._draws.use(own=True)
            yield batch
