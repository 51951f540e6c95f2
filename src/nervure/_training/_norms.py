"""A model's batch norms, which take the statistics of all the ranks' samples for the length of a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._training._engine import Engine
from nervure.nn._norm import SyncBatchNorm, _BatchNorm, is_batch_norm, normalised


class Bystander:
    """The sums of a rank that has no samples, and runs others only to answer its peers' collectives.

    It adds nothing to the statistics, and takes no gradient from them.
    """

    backwards = False

    def __call__(self, array: np.ndarray) -> None:
        array[...] = 0
        _ranks.all_reduce(array)
        if self.backwards:
            array[...] = 0


class Norms:
    def __init__(self, engine: Engine, *, joint: bool) -> None:
        every = [layer for layer in engine.model.modules() if is_batch_norm(layer)]
        self.layers = [layer for layer in every if joint or isinstance(layer, SyncBatchNorm)]
        self.some_local = len(self.layers) < len(every)

    @contextmanager
    def summing(self, all_reduce: Any) -> Iterator[None]:
        """Within it the layers use `all_reduce`, or with None this rank's samples alone."""
        changed = []
        for layer in self.layers:
            ours = isinstance(layer, _BatchNorm)
            name = "all_reduce" if ours else "forward"
            if name not in vars(layer) and (ours or all_reduce):  # else the user has seen to it
                vars(layer)[name] = all_reduce if ours else partial(_forward, layer, all_reduce)
                changed.append((layer, name))
        try:
            yield
        finally:
            for layer, name in changed:
                del vars(layer)[name]


def _forward(layer: Any, all_reduce: Any, input: Any) -> Any:
    """Stands in for that of PyTorch's own layer."""
    if not layer.training:
        return type(layer).forward(layer, input)
    layer._check_input_dim(input)
    return normalised(layer, input, all_reduce=all_reduce)
