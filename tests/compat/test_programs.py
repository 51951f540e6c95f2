"""ALIGNN and dgllife, installed from their packages, give real DGL's numbers under `nervure run`."""

import os
from pathlib import Path

import pytest

from benchmarks.programs import compare


@pytest.mark.slow
def test_outputs_and_gradients_are_real_dgls():
    peers = Path(os.environ.get("NERVURE_PEERS", ".peers")).absolute()
    if not (peers / "programs").is_dir():
        pytest.skip("no programs to compare: run scripts/install_programs.sh, and set NERVURE_PEERS")
    results = list(compare(peers, threads=1, turns=0))
    assert len(results) == 22
    assert not [r for r in results if not (r.outputs < 1e-4 and r.gradients < 1e-2)]
    # Among millions of inputs to ReLUs, rounding may put one on the other side of zero. On an Ice Lake that
    # moves PAGTN's gradient by 3e-3, although in float64 the two libraries agree to 1e-15.
    assert len([r for r in results if r.gradients >= 1e-4]) <= 1
