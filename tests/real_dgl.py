"""Running a script under DGL itself, and describing its results so that they can be compared with ours.

DGL's interpreter imports this file too, so it needs nothing but NumPy and PyTorch until a test calls it.
"""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np

_ROOT = Path(__file__).parents[1]
_SCRIPT = """
import pickle, runpy, sys, requests
requests.get = None  # DGL must find every file in place
import dgl
names = {{"dgl": dgl, **runpy.run_path({helpers!r})}}
exec({code!r}, names)
pickle.dump(names["described"](names["out"]), open({result!r}, "wb"))
"""


def described(value):
    """Graphs and tensors as dicts, lists and bytes, which pass between any versions of NumPy and PyTorch."""
    if hasattr(value, "canonical_etypes"):
        nodes = {t: [value.num_nodes(t), dict(value.nodes[t].data)] for t in value.ntypes}
        edges = {t: [value.edges(etype=t), dict(value.edges[t].data)] for t in value.canonical_etypes}
        return described({"types": [value.ntypes, value.canonical_etypes], "nodes": nodes, "edges": edges})
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "dtype"):
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": value.reshape(-1).tolist()}
    return value


def assert_same(ours, theirs, place="out"):
    if isinstance(theirs, dict) and "values" in theirs:
        assert (ours["dtype"], ours["shape"]) == (theirs["dtype"], theirs["shape"]), place
        # A row's scale may be rounded to float32 before or after it is applied.
        np.testing.assert_allclose(ours["values"], theirs["values"], rtol=3e-7, err_msg=place)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), place
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{place}[{key!r}]")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), place
        for i, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(mine, other, f"{place}[{i}]")
    else:
        assert ours == theirs, place


def run_in_dgl(code, folder, **environment):
    """What `code` leaves in `out`, described. It runs in `folder`, with `dgl` imported."""
    import pytest

    python = Path(os.environ.get("NERVURE_PEERS", _ROOT / ".peers")).absolute() / "dgl/bin/python"
    if not python.exists():
        pytest.skip(f"no DGL at {python}: install the peers, or set NERVURE_PEERS to their folder")
    script = _SCRIPT.format(helpers=__file__, code=code, result=str(folder / "result.pickle"))
    environment = {**os.environ, "PYTHONPATH": "", "DGLBACKEND": "pytorch", **environment}
    done = subprocess.run([python, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return pickle.loads((folder / "result.pickle").read_bytes())
