"""ALIGNN and dgllife, unmodified, on real DGL and under `nervure run`."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.runner import difference, environment

_TURN = 0.25  # seconds of work, and then of rest, since OpenMP's threads spin for up to 0.2 s


class Comparison(NamedTuple):
    name: str
    outputs: float
    """The largest relative difference of any output."""
    gradients: float
    """The relative difference of all the parameters' gradients."""
    times: tuple[list[float], list[float]]
    """Of DGL's steps, and of ours."""


def _ask(side: subprocess.Popen[str], *request: Any) -> Any:
    if request:
        print(json.dumps(request), file=side.stdin, flush=True)
    if not (line := side.stdout.readline()):
        raise RuntimeError(f"{side.args[0]} ended with status {side.wait()}")
    return json.loads(line)


def compare(peers: Path, threads: int, turns: int, patterns: Sequence[str] = ("",)) -> Iterator[Comparison]:
    """The two sides take short turns at each program, so that a machine whose speed drifts slows both."""
    launchers = {"dgl": [peers / "dgl/bin/python"], "ours": [peers / "programs/bin/nervure", "run"]}
    options = {"env": environment(threads) | {"PYTHONHASHSEED": "0"}, "text": True}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        sides = []
        for label, launcher in launchers.items():
            command = [*launcher, Path(__file__).with_name("steps.py"), folder, label]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
            sides.append(stack.enter_context(process))
            names = _ask(process)
        for name in (name for name in names if any(pattern in name for pattern in patterns)):
            for side in sides:
                _ask(side, name, 0)
            theirs, ours = (dict(np.load(Path(folder, f"{label}.npz"))) for label in launchers)
            errors, times = {key: difference(ours[key], x) for key, x in theirs.items()}, ([], [])
            for side, found in list(zip(sides, times, strict=True)) * turns:
                time.sleep(_TURN)
                found += _ask(side, name, _TURN)
            gradients = errors.pop("gradients")
            yield Comparison(name, float(np.max(list(errors.values()))), gradients, times)
