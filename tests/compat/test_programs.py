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
    assert not [r for r in results if not (r.outputs < 1e-4 and r.gradients < 1e-4)]
