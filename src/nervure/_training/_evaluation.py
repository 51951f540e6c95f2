"""A model's figures on the batches of all the ranks."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._training._batches import Figure, Means, means_of
from nervure._training._draws import TwoStreams
from nervure._training._engine import Engine
from nervure._training._replica import is_wrapped, sharded_names
from nervure._training._shares import Shares, own_or_lent


def _in_step(engine: Engine, batches: Iterator[Any]) -> Iterator[Any]:
    """This rank's batches. After them it runs its last again, or another rank's, until all have finished."""
    found = list(islice(batches, 1))
    stand_in = own_or_lent(found)
    while any(_ranks.all_gather(bool(found))):
        if found:
            yield (stand_in := found[0])
        else:
            engine.forward(stand_in[0])
        found = list(islice(batches, 1))


def joint_means(engine: Engine, shares: Shares, figures: Mapping[str, Figure]) -> dict[str, float]:
    # A model with a sharded part needs every rank in every forward pass.
    batches = shares.dealt(to_all=(in_parts := bool(sharded_names(engine.model))))
    own = means_of(engine, _in_step(engine, batches) if in_parts and shares.sharded else batches, figures)
    totals = _ranks.all_reduce(np.array([own.count, *(own.sums.get(name, 0.0) for name in figures)], float))
    joint = Means()
    if totals[0]:
        joint.count, joint.sums = int(totals[0]), dict(zip(figures, totals[1:].tolist(), strict=True))
    return joint.result()


def evaluate(engine: Engine, batches: Any, figures: Mapping[str, Figure]) -> dict[str, float]:
    """Each figure's mean over the samples of all the ranks, in eval mode. Empty if there are none."""
    if _ranks.world_size() == 1:
        return means_of(engine, batches, figures).result()
    _ranks.init()
    draws = TwoStreams()
    with draws.agreed():
        return joint_means(engine, Shares("batches", batches, draws, sharded=is_wrapped(engine)), figures)
