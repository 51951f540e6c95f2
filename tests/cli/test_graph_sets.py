"""`--task graph`."""

import json

import numpy as np
import pytest

import nervure as nv
from nervure._cli._splits import folds
from tests.cli.samples import contents, predictions

CLASSES = ["-1", "1"] * 20


def write_set(folder, *, labels=True, features=True):
    """Paths and stars of 5 to 9 nodes, whose edges are listed one way."""
    folder.mkdir()
    edges, owners = [], []
    for graph, name in enumerate(CLASSES):
        first, size = len(owners) + 1, 5 + graph % 5
        edges += [(first + node, first + (node - 1) * (name == "-1")) for node in range(1, size)]
        owners += [graph + 1] * size
    parts = {"A": edges, "graph_indicator": owners, "edge_labels": np.arange(len(edges)) % 2}
    parts |= {"graph_labels": list(map(int, CLASSES))} if labels else {}
    parts |= {"node_labels": [owner % 2 for owner in owners]} if features else {}
    for name, rows in parts.items():
        np.savetxt(folder / f"S_{name}.txt", rows, "%d", ", ")


@pytest.mark.parametrize(
    ("flags", "features"), [("", True), ("", False), ("--model rgcn", True), ("--model gcn", True)]
)
def test_train_then_predict(nervure, tmp_path, flags, features):
    write_set(tmp_path / "set", features=features)
    report = json.loads(nervure(f"train set {flags} --epochs 15 --batch-size 8 --out run --json").out)
    assert (report["test_accuracy"], report["settings"]["task"]) == (1, "graph")
    write_set(tmp_path / "new", labels=False, features=features)
    nervure("predict run new --out p.csv --batch-size 3")
    assert predictions("p.csv") == {str(place): name for place, name in enumerate(CLASSES)}


def test_each_graph_is_tested_once_and_never_chooses_its_own_epoch():
    classes = np.repeat([0, -1, 1], [70, 5, 33])
    splits = folds(classes, 10, seed=0)
    labelled = np.flatnonzero(classes >= 0).tolist()
    assert sorted(np.concatenate([split["test"] for split in splits])) == labelled
    for split in splits:
        assert sorted(np.concatenate(list(split.values()))) == labelled
        assert np.bincount(classes[split["test"]]).tolist() in ([7, 3], [7, 4])


def test_folds_report_their_mean_and_go_on_after_a_stop(nervure, refused, tmp_path):
    write_set(tmp_path / "set")
    line = "train set --folds 3 --epochs 2 --lr 0.0001 --json --out"
    report = json.loads(nervure(line, "whole").out)
    each = [fold["test_loss"] for fold in report["folds"]]
    assert len(set(each)) == 3
    assert report["test_loss"] == pytest.approx(np.mean(each))
    for _ in range(6):
        piece = json.loads(nervure(line, "run", "--max-seconds", 0).out)
        if piece["stopped"] != "max_seconds":
            break
    assert piece["folds"] == report["folds"]
    pieces, whole = contents(tmp_path / "run"), contents(tmp_path / "whole")
    assert (pieces.keys(), pieces["model.safetensors"]) == (whole.keys(), whole["model.safetensors"])
    assert "more than the 40 labelled graphs" in refused("train set --folds 41")


@pytest.mark.slow
def test_mutag(nervure, shared):
    done = nervure("train --model gin --folds 10 --json", shared / "data/graphs/MUTAG")
    assert json.loads(done.out)["test_accuracy"] >= 0.8


def test_labels_that_are_no_classes_of_nodes(refused):
    g = nv.graph.graph(([0, 1], [1, 2]))
    nv.io.save_graphs("energies.bin", [g, g], {"labels": np.array([0.5, 1.5])})
    assert "no regression" in refused("train energies.bin")
    g.ndata["label"] = np.array([0.5, 1.5, 2.5])
    nv.io.save_graphs("prices.bin", g)
    assert "no regression" in refused("train prices.bin")
    g.ndata["label"] = np.array([0, 1, 2])
    nv.io.save_graphs("both.bin", [g] * 4, {"labels": np.array([0, 1, 0, 1])})
    assert "is for --task graph" in refused("train both.bin --task node")
