"""`--device`: each kind of model trains and predicts as it does on the CPU."""

import json

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._cli import _graphs, _links
from nervure._cli._settings import choose
from nervure._device import tensors
from tests.cli.conftest import nervure  # noqa: F401
from tests.cli.samples import rows_of, write_graph, write_images
from tests.gpu.device import DEVICE, SIMULATED

slow = [pytest.mark.slow] * SIMULATED


def write_rings(folder):
    """A TU set of ten rings, of four nodes or five."""
    sizes = 4 + np.arange(10) % 2
    owner = np.repeat(np.arange(10), sizes)
    nodes, starts = np.arange(len(owner)), (np.cumsum(sizes) - sizes)[owner]
    edges = np.c_[nodes, starts + (nodes - starts + 1) % sizes[owner]]
    folder.mkdir()
    for name, values in (("A", edges + 1), ("graph_indicator", owner + 1), ("graph_labels", sizes - 4)):
        np.savetxt(folder / f"rings_{name}.txt", values, "%d", ",")


def figures(nervure, line):  # noqa: F811
    report = json.loads(nervure(f"{line} --json").out)
    return [report["val_loss"], report["test_loss"]]


@pytest.mark.parametrize(
    ("write", "training", "predicting"),
    [
        pytest.param(write_graph, "--model gcn", "--batch-size 50", id="nodes"),
        pytest.param(write_graph, "--model sage --fanouts 2,2", "", id="sampled"),
        pytest.param(write_images, "--model mlp --hidden 8", "", id="images"),
        pytest.param(write_rings, "--model gin --hidden 4 --layers 2 --lr 1e-4", "", id="graphs"),
        pytest.param(write_graph, "--task link --directed --hidden 4", "--top 1", id="links", marks=slow),
        pytest.param(write_graph, "--model gat --hidden 2", "", id="attention", marks=slow),
        pytest.param(write_images, "--model lenet", "", id="convolution", marks=slow),
    ],
)
def test_train_and_predict(nervure, tmp_path, write, training, predicting):  # noqa: F811
    write(tmp_path / "data")
    line = f"train data {training} --epochs 1"
    expected = figures(nervure, f"{line} --out here")
    assert figures(nervure, f"{line} --out there --device {DEVICE}") == pytest.approx(expected, rel=2e-3)
    nervure(f"predict there data {predicting} --out here.csv")
    nervure(f"predict there data {predicting} --out there.csv --device {DEVICE}")
    here, there = ([float([*row.values()][-1]) for row in rows_of(f"{x}.csv")] for x in ("here", "there"))
    assert there == pytest.approx(here, abs=1e-4)


@pytest.mark.parametrize("flags", ["", pytest.param("--fanouts 2,2", marks=slow)])
def test_partitions(nervure, tmp_path, flags):  # noqa: F811
    pytest.importorskip("pymetis")
    write_graph(tmp_path / "data")
    nervure("partition data --parts 1 --out parts")
    line = f"train parts --model gcn {flags} --epochs 1"
    expected = figures(nervure, f"{line} --out here")
    assert figures(nervure, f"{line} --out there --device {DEVICE}") == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("model", [pytest.param(name, marks=slow) for name in ("unet", "pointnet2")])
def test_points(nervure, model):  # noqa: F811
    points = np.random.default_rng(0).random((200, 3)) * 8
    nv.io.write_points(nv.io.PointCloud(points, {"label": (points[:, 2] > 4).astype(np.uint8)}), "a.ply")
    line = f"train a.ply --model {model} --epochs 1 --layers 2 --hidden 4 --batch-size 2 --json"
    here, there = (json.loads(nervure(f"{line} --out {x[:2]} --device {x}").out) for x in ("cpu", DEVICE))
    assert there["val_loss"] == pytest.approx(here["val_loss"], rel=1e-2)
    assert "200 points" in nervure(f"predict cp a.ply --out b.ply --device {DEVICE}").out


@pytest.fixture
def uploads(monkeypatch):
    """The shape of each array that is copied to the device."""
    shapes, upload = [], tensors.upload
    monkeypatch.setattr(tensors, "upload", lambda x, device: shapes.append(x.shape) or upload(x, device))
    return shapes


def test_a_part_s_degrees_go_to_the_device_once(tmp_path, uploads):
    g = nv.graph.graph(([0, 0, 0, 0, 1], [1, 1, 2, 0, 2]))
    nv.distributed.partition_graph(g, 1, tmp_path / "parts", node_part=[0, 0, 0])
    block = nv.distributed.load_partition(tmp_path / "parts").block.to(DEVICE)
    layer = nv.nn.GraphConv(1, 1, "left", weight=False, bias=False)
    x = nv.tensor(np.ones((3, 1), np.float32), device=DEVICE)
    layer(block, x)
    uploads.clear()
    assert layer(block, x).cpu().numpy().ravel().tolist() == [1 / 4, 2 / 4, 1 / 4 + 1]
    assert not uploads


@pytest.mark.parametrize(("kind", "name"), [(_graphs, "node"), (_links, "link")])
def test_a_whole_graph_goes_to_the_device_once(tmp_path, kind, name):
    write_graph(tmp_path / "data")
    task = kind.prepare("data", kind.read(str(tmp_path / "data"), {}), choose("sage", task=name))
    [((_, expected, *_), *_)] = task.train
    task.move_to(torch.device(DEVICE))
    steps = [batch[0][:2] for batches in (task.train, task.validation, task.train) for batch in batches]
    g, x = steps[0]
    assert [(id(g), id(x))] * 3 == [tuple(map(id, inputs)) for inputs in steps]
    assert (str(g.device), str(x.device)) == (DEVICE, DEVICE)
    np.testing.assert_array_equal(x.cpu().numpy(), expected)
