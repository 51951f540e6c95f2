"""The fuzzer's targets on their seeds and on seeded mutations, without atheris."""

import random
import sys

import numpy as np
import pytest

from nervure.errors import FileError, NervureError
from tests.fuzz.mutations import mutated
from tests.fuzz.targets import MEMORY, TARGETS, Target


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_read_and_their_mutations_read_or_refused(name, tmp_path_factory):
    target, folder, rng = TARGETS[name], tmp_path_factory.mktemp(name), random.Random(name)
    seeds = list(target.seeds(tmp_path_factory.mktemp("seeds")))
    for seed in seeds:
        target.strictly(folder, seed)

    inputs = [mutated(rng.choice(seeds), rng) for _ in range(200)]
    for data in inputs:
        target.run(folder, data)
    with pytest.raises(NervureError):  # noqa: PT012
        for data in inputs:
            target.strictly(folder, data)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped on Linux only")
def test_a_runaway_allocation_does_not_pass_for_a_refusal(tmp_path):
    def read(*_):
        try:
            np.empty(2 * MEMORY, np.uint8)
        except MemoryError:
            raise FileError("is damaged") from None

    with pytest.raises(AssertionError, match="past the cap"):
        Target(list, read).run(tmp_path, b"")
