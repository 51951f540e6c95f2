"""Sampled training, and inference a layer at a time."""

import json
import tracemalloc

import numpy as np
import pytest

import nervure as nv
from nervure._cli import _blocks, _features, _graphs
from nervure._cli._settings import choose
from nervure.io._graph_data import GraphData
from tests.cli.samples import predictions, write_graph


def ready(model, *, features=True, directed=False):
    """An untrained model on 40 nodes with a hub, loops, repeated edges and a lone node."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(39, size=(2, 150))
    dst[:30] = 7
    data = GraphData(src, dst, {"id": np.arange(40)}, {"_TYPE": rng.integers(3, size=150)})
    if features:
        data.ndata["feat"] = rng.normal(size=(40, 5)).astype("f")
    data.set_labels(np.arange(40) % 3, list("abc"))
    task = _graphs.prepare("data", data, choose(model, directed=directed))
    return task.model, _graphs._neighbourhoods("data", data, task.recipe, [])


@pytest.mark.parametrize("model", ["gcn", "sage", "gat", "gin", "rgcn"])
@pytest.mark.parametrize("options", [{}, {"features": False, "directed": True}], ids=["plain", "bare"])
def test_batches_give_the_outputs_of_the_whole_graph(model, options, monkeypatch):
    network, around = ready(model, **options)
    whole = nv.predict(network, [((around.g, around.x[:]),)])
    seeds = np.array([39, 7, 3])
    close = {"rtol": 1e-4, "atol": 1e-5 * abs(whole).max()}  # float32 sums in another order
    np.testing.assert_allclose(
        nv.predict(network, [(around.around(seeds, [-1, -1]),)]), whole[seeds], **close
    )
    for size in (1, 7):
        np.testing.assert_allclose(around.outputs(network, size), whole, **close)
    monkeypatch.setattr(_blocks, "_NUMBERS", 200)  # less than the hub needs
    np.testing.assert_allclose(around.outputs(network), whole, **close)


@pytest.mark.parametrize("model", ["gcn", "gin"])
def test_a_sampled_sum_is_unbiased(model):
    network, around = ready(model)
    layer, hub = network.eval().layers[0], np.array([7])
    layer.apply_func = None  # GIN's perceptron is not linear
    draws = [around.around(hub, [4]) for _ in range(400)]
    got = np.concatenate([layer(block, nv.tensor(x)).detach().numpy() for [block], x in draws])
    expected = layer(around.g, nv.tensor(around.x[:])).detach().numpy()[7]
    assert (abs(got.mean(axis=0) - expected) < 4 * got.std(axis=0) / 400**0.5).all()


@pytest.mark.parametrize("model", ["sage", "gcn"])
def test_train_then_predict(nervure, towns, model):
    flags = f"--model {model} --fanouts 3,-1,2 --batch-size 53 --epochs 30 --out run --json"
    report = json.loads(nervure(f"train towns {flags}").out)
    assert (report["test_accuracy"], report["settings"]["layers"]) == (1, 3)
    nervure("predict run towns --out p.csv --batch-size 8")
    assert predictions("p.csv") == towns


def test_decay_and_patience_follow_the_training_nodes(nervure, towns):
    for flags, expected in (("--batch-size 2", (0.12 / 54, 5)), ("--weight-decay 0 --patience 9", (0, 9))):
        settings = json.loads(nervure(f"train towns --fanouts 2 --epochs 1 --json {flags}").out)["settings"]
        assert (settings["weight_decay"], settings["patience"]) == expected


def test_the_model_and_the_folder_have_defaults(nervure, tmp_path):
    expected = write_graph(tmp_path / "towns", columns=("id", "label"))
    nervure("train towns --fanouts 4,4")
    nervure("predict runs/towns-sage towns --out p.csv --batch-size 50")
    assert predictions("p.csv") == expected


def write_arrays(folder, x):
    folder.mkdir()
    nodes = np.arange(len(x))
    arrays = {"x": x, "src": nodes, "dst": (nodes + 2) % len(x), "label": nodes % 2}
    for name, array in arrays.items():
        np.save(folder / name, array)


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u1", "?"])
@pytest.mark.parametrize("words", [False, True])
def test_features_are_scaled_in_pieces_as_they_would_be_whole(monkeypatch, dtype, words):
    monkeypatch.setattr(_features, "_CHUNK", 700)
    rng = np.random.default_rng(0)
    x = (rng.integers(100, size=(50, 100)) * (rng.random((50, 100)) < (0.1 if words else 0.9))).astype(dtype)
    data, wide = GraphData(None, None, {"id": np.arange(50), "feat": np.asfortranarray(x)}), x.astype(float)
    expected = (
        wide / wide.sum(axis=1, keepdims=True) if words else (wide - wide.mean(axis=0)) / wide.std(axis=0)
    )
    scaled = _features.prepared("data", data, _features.describe("data", data), [])
    np.testing.assert_allclose(scaled[np.array([49, 0, 49])], expected[[49, 0, 49]], atol=1e-6)


def test_memory_follows_the_batch(nervure, tmp_path, monkeypatch):
    monkeypatch.setattr(_blocks, "_NUMBERS", 1 << 18)
    monkeypatch.setattr(_features, "_CHUNK", 1 << 17)
    x = np.random.default_rng(0).integers(4, size=(6000, 2048), dtype=np.int8).astype(np.float16)
    x[1::2, :512] += 2
    for name, rows in (("first", 600), ("wide", len(x))):  # the first round compiles and imports
        write_arrays(tmp_path / name, x[:rows])
        if name == "wide":
            tracemalloc.start()
        nervure(f"train {name} --mmap --fanouts 2,2 --batch-size 64 --epochs 1 --out run")
        nervure(f"predict run {name} --out p.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes  # and as float32 they are twice that
    assert list(predictions("p.csv").values()) == ["0", "1"] * 3000


def test_a_memory_map_is_checked_too(refused, tmp_path):
    x = np.ones((20, 3))
    x[11, 2] = np.inf
    write_arrays(tmp_path / "bad", x)
    assert "node 11 has the feature inf" in refused("train bad --mmap --fanouts 2")
