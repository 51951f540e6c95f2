"""Files that earlier versions wrote. Add one for each new version of a format, and never write one again."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import nervure as nv

STORED = Path(__file__).with_name("stored")
X, Y = np.arange(24, dtype=np.float32).reshape(8, 3) % 5 - 2, np.arange(8) % 2


def small_graph():
    g = nv.graph.graph(([0, 1, 2, 2], [1, 2, 0, 3]))
    g.ndata["feat"], g.edata["weight"] = X[:4], np.array([0.5, 1.5, 2.5, 3.5])
    return g


def trained(checkpoint, steps):
    nv.manual_seed(0)
    model = nv.models.MLP(3, 4, 2, dropout=0)
    options = {"loss": nv.dense.cross_entropy, "optimizer": nv.optim.Adam(model.parameters(), 0.1)}
    batches = nv.data.DataLoader((X, Y), 4, shuffle=True)
    nv.fit(model, batches, max_steps=steps, checkpoint=checkpoint, **options)
    return nv.predict(model, X)


def assert_is_the_small_graph(g):
    expected = small_graph()
    np.testing.assert_array_equal(g.edges(), expected.edges())
    np.testing.assert_array_equal(g.ndata["feat"], expected.ndata["feat"], strict=True)
    np.testing.assert_array_equal(g.edata["weight"], expected.edata["weight"], strict=True)


def test_save():
    found = nv.io.load(STORED / "save_1.safetensors")
    np.testing.assert_array_equal(found.pop("x"), X, strict=True)
    assert found == {"nested": [1, (2.5, None), {"name": "naïve"}], 7: True}


def test_a_pickled_graph():
    assert_is_the_small_graph(pickle.loads((STORED / "graph_1.pickle").read_bytes()))


def test_save_graphs():
    [g], labels = nv.io.load_graphs(STORED / "graphs_2.bin")
    assert_is_the_small_graph(g)
    assert labels["y"].tolist() == [4]


@pytest.mark.parametrize("name", ["fit_1", "fit_2"])
def test_a_checkpoint_from_inside_an_epoch_goes_on(name, tmp_path):
    """The second is of two ranks."""
    assert nv.io.load(STORED / f"{name}.safetensors")["totals"]["steps"] == 3
    copy = shutil.copy(STORED / f"{name}.safetensors", tmp_path)
    for steps in (3, 6):
        np.testing.assert_allclose(trained(copy, steps), trained(None, steps), atol=1e-4)


def test_partitions():
    part = nv.distributed.load_partition(STORED / "partitions_1")
    order = np.argsort(part.edge_data(nv.graph.EID))
    g = nv.graph.graph(tuple(part.original_ids[end][order] for end in part.block.edges()))
    g.ndata["feat"], g.edata["weight"] = part.ndata["feat"], part.edge_data("weight")[order]
    assert_is_the_small_graph(g)
