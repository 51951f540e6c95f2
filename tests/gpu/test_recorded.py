"""The results recorded from DGL and Open3D, with the inputs on the device."""

import json
import runpy
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.compat.dgl as dgl
import nervure.torch.nn
from nervure._frameworks.transfer import transferred
from nervure.errors import HostFallbackWarning
from tests.compat.test_recorded import CASES, put_the_edge_ids_right
from tests.gpu.device import DEVICE, SIMULATED

pytestmark = [pytest.mark.slow] * SIMULATED


@pytest.fixture(autouse=True)
def _allow_the_host(_strict):
    warnings.simplefilter("ignore", HostFallbackWarning)


def check_each(cases, check):
    assert cases
    failures = []
    for case in cases:
        try:
            check(case)
        except Exception as error:
            failures.append(f"{case['name']}: {error!r:.300}")
    if failures:
        pytest.fail("\n".join(failures))


@pytest.mark.parametrize("group", [name for name in CASES if name != "file"])
def test_dgl(group, shared, monkeypatch):
    folder, replay = shared / "golden" / "graph", runpy.run_path(str(shared / "golden" / "replay_graph.py"))
    script, loss = replay["run"].__globals__, replay["loss"]

    def loss_on_the_host(results):
        with torch.device("cpu"):
            return loss(transferred(results, "cpu"))

    script["loss"] = loss_on_the_host
    # The cases name no device, so whatever they make is put there, as under `torch.set_default_device`.
    build = nv.graph.Graph._build
    monkeypatch.setattr(nv.graph.Graph, "_build", lambda *given: build(*given[:6], DEVICE, given[7]))

    def check(case):
        if case["name"] == "sampling/edge-prediction":
            put_the_edge_ids_right(case)
        with torch.device(DEVICE):
            results = replay["run"](dgl, case, folder)
        replay["compare"](transferred(results, "cpu"), case["expect"])

    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    cases = [x for x in cases if not (SIMULATED and x["name"] == "graph/adjacency")]  # a sparse tensor
    check_each([case for case in cases if case["name"].startswith(f"{group}/")], check)


def through_device(function, *arguments, **options):
    def moved(tree):
        if isinstance(tree, dict):
            return {name: moved(x) for name, x in tree.items()}
        return tree if isinstance(tree, np.ndarray) else transferred(tree, DEVICE)

    return transferred(function(*map(moved, arguments), **moved(options)), "cpu")


def layer_through_device(kind, **settings):
    """The script reads the layer's state and gradients on the host, so copies of them go to the device."""
    layer, twin = kind(**settings), kind(**settings)

    def forward(*arguments, **options):
        state = {name: x.to(DEVICE) for name, x in layer.state_dict(keep_vars=True).items()}
        return through_device(
            lambda *a, **k: torch.func.functional_call(twin, state, a, k), *arguments, **options
        )

    layer.forward = forward
    return layer


def test_open3d(shared):
    folder, replay = shared / "golden" / "points", runpy.run_path(str(shared / "golden" / "replay_points.py"))
    arrays, cases = dict(np.load(folder / "arrays.npz")), json.loads((folder / "cases.json").read_text())
    ops = SimpleNamespace(**{x: partial(through_device, getattr(nv.points, x)) for x in nv.points.__all__})
    kinds = {case["call"] for case in cases if "init" in case}
    layers = SimpleNamespace(**{x: partial(layer_through_device, getattr(nv.torch.nn, x)) for x in kinds})

    def check(case):
        expected = {name: arrays[key] for name, key in case["want"].items()}
        replay["compare"](replay["run"](case, arrays, ops, layers), expected)

    check_each([case for case in cases if not case["numpy"]], check)
