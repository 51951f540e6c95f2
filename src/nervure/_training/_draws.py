"""The state of the global random generators, and of loaders."""

import copy
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._runtime.random import generator


def loader_state(batches: Any) -> Any:
    if hasattr(batches, "state_dict"):
        return copy.deepcopy(batches.state_dict())
    own: Any = getattr(batches, "generator", None)  # PyTorch's DataLoader
    return own.get_state() if hasattr(own, "get_state") else None


def set_loader_state(batches: Any, state: Any) -> None:
    if state is None:
        return
    if hasattr(batches, "state_dict"):
        batches.load_state_dict(state)
    else:
        batches.generator.set_state(sys.modules["torch"].as_tensor(state, device="cpu"))


class Draws:
    """The generators of nervure, Python, NumPy and, if it is given, PyTorch."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def state(self) -> dict[str, Any]:
        torch = self._torch
        on_gpu = torch and torch.cuda.is_initialized()
        return {
            "nervure": generator().bit_generator.state,
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
            "torch": torch and torch.get_rng_state().numpy(),
            "cuda": torch.cuda.get_rng_state().numpy() if on_gpu else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        generator().bit_generator.state = state["nervure"]
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])  # noqa: NPY002
        torch = self._torch
        if torch and state["torch"] is not None:
            torch.set_rng_state(torch.as_tensor(state["torch"], device="cpu"))
        if torch and state.get("cuda") is not None and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(torch.as_tensor(state["cuda"], device="cpu"))


class TwoStreams(Draws):
    """Each generator has a stream that is common to the ranks, and one that is this rank's own.

    Ranks must shuffle alike, but drop out and sample differently. Only work that is the same on all of them
    may draw from the common stream. It continues rank 0's, so such work repeats that of a lone process.
    """

    def __init__(self) -> None:
        super().__init__(sys.modules["torch"])
        self._own = False  # which stream the generators hold now
        self._other: dict[str, Any] = {}

    @contextmanager
    def agreed(self) -> Iterator[None]:
        """Afterwards a generator is alike on all the ranks, or different, as it was before."""
        before = super().state()
        first = _ranks.from_first(lambda: before)
        self.restore(first)
        try:
            yield
        finally:
            self.use(own=False)
            self._seeds()  # so that the next call has other streams of its own
            common = super().state()
            alike = {name for name in first if pickle.dumps(first[name]) == pickle.dumps(before[name])}
            super().restore({name: (common if name in alike else self._other)[name] for name in first})

    def _seeds(self) -> list[int]:
        drawn = (
            generator().integers(2**31),
            random.getrandbits(31),
            np.random.randint(2**31),  # noqa: NPY002
            self._torch.randint(2**31, (), device="cpu"),
        )
        return [int(np.random.default_rng([int(seed), _ranks.rank()]).integers(2**32)) for seed in drawn]

    def _branched(self) -> dict[str, Any]:
        common, seeds = super().state(), self._seeds()
        generator().bit_generator.state = np.random.default_rng(seeds[0]).bit_generator.state
        random.seed(seeds[1])
        np.random.seed(seeds[2])  # noqa: NPY002
        self._torch.manual_seed(seeds[3])
        own = super().state()
        super().restore(common)
        return own

    def use(self, *, own: bool) -> None:
        if own != self._own:
            held = super().state()
            super().restore(self._other)
            self._own, self._other = own, held

    def state(self) -> dict[str, Any]:
        """The common streams, as a lone process would have them, with this rank's under "own"."""
        held = super().state()
        return {**self._other, "own": held} if self._own else {**held, "own": self._other}

    def restore(self, state: dict[str, Any]) -> None:
        own, self._own = self._own, False
        super().restore(state)
        self._other = state.get("own") or self._branched()
        self.use(own=own)
