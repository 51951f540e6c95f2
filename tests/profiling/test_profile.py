import itertools

import numpy as np
import pytest
import torch

import nervure as nv
from nervure import _watch
from nervure._profiling import _profile
from nervure.errors import ArgumentError


@pytest.fixture
def ticks(monkeypatch):
    """A clock that gains a millisecond whenever it is read."""
    clock = itertools.count()
    for module in (_watch, _profile):
        monkeypatch.setattr(module, "perf_counter", lambda: next(clock) / 1000)


@pytest.mark.parametrize("make", [nv.tensor, torch.tensor])
def test_time_and_rate_of_each_op_and_direction(ticks, make):
    x, w = np.ones((100, 50), "f"), make(np.ones((10, 50), "f"), requires_grad=True)
    with nv.profile() as profile:
        for _ in range(2):
            nv.dense.linear(x, w).backward(make(np.ones((100, 10), "f")))
    backward, forward = (row for row in profile.rows if row.name == "linear")
    assert (forward.backward, forward.calls, forward.operations) == (False, 2, 200_000)
    assert (backward.backward, backward.calls, backward.operations) == (True, 2, 200_000)
    # The op inside a backward pass is counted once, as part of that pass.
    assert forward.seconds == pytest.approx(0.002)
    assert 0.004 < backward.seconds < profile.seconds - forward.seconds
    assert len(profile.rows) == 2 + (make is nv.tensor)  # a Tensor adds up its gradients itself
    assert forward.operations_per_second == pytest.approx(1e8)
    assert forward.bytes_per_second == pytest.approx(26e6)


def test_the_table(ticks):
    with nv.profile() as profile:
        nv.dense.linear(np.ones((100, 50), "f"), np.ones((10, 50), "f"))
    _, _, *rows = ([cell.strip() for cell in line.split("|")] for line in str(profile).splitlines())
    assert rows == [
        ["linear", "forward", "1", "1.000 ms", "33.3%", "100 MFLOP/s", "26 MB/s"],
        ["outside ops", "", "", "2.000 ms", "66.7%", "", ""],
    ]


def test_profiles_nest_and_end_with_their_block_even_on_an_error():
    x = np.ones((2, 2), "f")
    with nv.profile() as outer:
        nv.dense.linear(x, x)
        with pytest.raises(ArgumentError), nv.profile() as inner:  # noqa: PT012
            nv.dense.linear(x, x)
            nv.dense.linear(x, np.ones((2, 3), "f"))
    nv.dense.linear(x, x)
    assert [row.calls for row in outer.rows + inner.rows] == [2, 1]
    assert outer.seconds >= inner.seconds > 0


def test_an_empty_profile_prints():
    with nv.profile() as profile:
        pass
    assert profile.rows == []
    assert "outside ops" in str(profile)
