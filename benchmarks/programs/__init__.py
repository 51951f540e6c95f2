"""ALIGNN and dgllife, unmodified, on real DGL and under `nervure run`."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.runner import environment


class Comparison(NamedTuple):
    outputs: float
    """The largest |ours - DGL's| / |DGL's| of any output, in the 2-norm."""
    gradients: float
    """The same, of all the parameters' gradients."""
    dgl_seconds: float
    our_seconds: float


def compare(
    peers: Path, threads: int, seconds: float, rounds: int = 1, chosen: str = ""
) -> dict[str, Comparison]:
    """Each side runs `rounds` times in turn, timing each program for `seconds`. Its best median counts."""
    launchers = {"dgl": [peers / "dgl/bin/python"], "ours": [peers / "programs/bin/nervure", "run"]}
    variables = environment(threads) | {"PYTHONHASHSEED": "0"}
    runs: dict[str, dict[str, list[dict[str, np.ndarray]]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for label, launcher in list(launchers.items()) * rounds:
            command = [*launcher, Path(__file__).with_name("steps.py"), folder, label, str(seconds), chosen]
            subprocess.run(command, env=variables, check=True)
            for file in sorted(Path(folder, label).iterdir()):
                with np.load(file) as arrays:
                    runs.setdefault(file.stem, {}).setdefault(label, []).append(dict(arrays))
    results = {}
    for name, sides in runs.items():
        times = [min(float(run.pop("seconds")) for run in sides[label]) for label in launchers]
        theirs, ours = sides["dgl"][0], sides["ours"][0]
        errors = {key: np.linalg.norm(ours[key] - x) / np.linalg.norm(x) for key, x in theirs.items()}
        gradients = errors.pop("gradients")
        results[name] = Comparison(float(np.max(list(errors.values()))), float(gradients), *times)
    return results
