import json
import subprocess
import sys

import numpy as np
import pytest

import nervure as nv
from nervure._cli import _graphs
from nervure._cli._settings import choose
from nervure._cli._splits import hold_out
from tests.cli.samples import CLASSES, contents, in_a_process, predictions, write_graph

TRAIN = "train towns --model gcn --out run --epochs 20"
PREDICT = "predict run towns --out p.csv"
WITH_SPLIT = ("id", "a", "b", "c", "label", "split")


@pytest.mark.parametrize("model", ["gcn", "sage", "gat", "gatv2", "gin"])
def test_train_then_predict(nervure, towns, tmp_path, model):
    done = nervure(f"train towns --model {model} --out run --epochs 30 --seed 3 --json")
    report = json.loads(done.out)
    assert report["test_accuracy"] == 1
    assert report["seconds"] > 0
    assert "made with seed 3: 54 training, 18 validation and 18 test nodes" in done.err
    files = contents(tmp_path / "run")
    assert files.keys() == {"model.safetensors", "metrics.json", "learning_curve.png"}
    assert files["learning_curve.png"].startswith(b"\x89PNG")
    metrics = json.loads(files["metrics.json"])
    assert len(metrics.pop("history")["val_accuracy"]) == report["epochs"]
    assert metrics == report
    nervure(PREDICT)
    assert list(predictions("p.csv").items()) == list(towns.items())


def test_the_seed_alone_decides_the_model(nervure, towns, tmp_path):
    models = []
    for flags in ("--threads 1", "--threads 2", "--seed 1"):
        nervure(f"{TRAIN} {flags}")
        models.append(nv.io.load("run/model.safetensors")["weights"]["layers.0.weight"].tobytes())
    assert models[0] == models[1] != models[2]


@pytest.mark.parametrize(
    ("split", "sizes", "said"),
    [
        (["train"] * 30 + ["val"] * 20 + ["test"] * 10 + [""] * 30, (30, 20, 10), "Using the data's split"),
        (["train"] * 50 + ["test"] * 40, (40, 10, 40), "no validation split"),
        (["train"] * 30 + [""] * 60, (24, 6, 60), "no validation or test split"),
        (["test"] * 40 + [""] * 50, (40, 10, 40), "no training or validation split"),
    ],
)
def test_the_parts_that_a_split_lacks_are_made(nervure, tmp_path, split, sizes, said):
    write_graph(tmp_path / "towns", columns=WITH_SPLIT, split=split)
    done = nervure(f"{TRAIN} --json")
    assert tuple(map(json.loads(done.out)["split"].get, ("train", "val", "test"))) == sizes
    assert said in done.err


def test_test_labels_do_not_reach_the_model(nervure, tmp_path):
    label, split = [CLASSES[node % 3] for node in range(90)], ["train"] * 60 + ["test"] * 30
    found = []
    for labels in (label, label[:60] + label[1:31]):
        write_graph(tmp_path / "towns", columns=WITH_SPLIT, split=split, label=labels)
        accuracy = json.loads(nervure(f"{TRAIN} --json").out)["test_accuracy"]
        found.append((accuracy, (tmp_path / "run/model.safetensors").read_bytes()))
    assert found == [(1, found[0][1]), (0, found[0][1])]


def test_every_class_gives_its_share():
    classes = np.repeat([0, 1, 2], [80, 20, 1])
    kept, held = hold_out(np.arange(101), classes, 20, np.random.default_rng(0))
    assert np.bincount(classes[held]).tolist() == [16, 4]
    assert sorted([*kept, *held]) == list(range(101))


def test_new_data_has_its_columns_found_by_name(nervure, refused, tmp_path):
    write_graph(tmp_path / "towns", columns=("id", "a", "b", "c", "region"), region=CLASSES * 30)
    assert "has no labels" in refused(TRAIN)
    nervure(f"{TRAIN} --label region")
    ids = [f"Zoë {node}" for node in range(90)]
    expected = write_graph(tmp_path / "towns", ids, columns=("id", "c", "more", "b", "a"), more=range(90))
    nervure(PREDICT)
    assert predictions("p.csv") == expected
    write_graph(tmp_path / "towns", columns=("id", "a", "c"))
    assert "lacks the feature 'b'" in refused(PREDICT)


def test_nodes_without_features_are_known_by_id(nervure, refused, tmp_path):
    expected = write_graph(tmp_path / "towns", columns=("id", "label"))
    assert "learns a vector for each" in nervure("train towns --model gcn --out run").err
    nodes = tmp_path / "towns/nodes.csv"
    nodes.write_text("\n".join(["id", "5000", *reversed(expected)]))
    assert "1 nodes were not in the training graph" in nervure(PREDICT).err
    assert predictions("p.csv").items() > expected.items()
    write_graph(tmp_path / "towns", [f"n{node}" for node in range(90)])
    assert "none of the node ids" in refused(PREDICT)


def test_the_default_width_follows_the_classes():
    data = _graphs.sample(choose("gcn"), 39)
    for model, hidden, expected in (("gcn", None, 64), ("gcn", 16, 16), ("gat", None, 8)):
        task = _graphs.prepare("data", data, choose(model, hidden=hidden))
        assert task.recipe["settings"]["hidden"] == expected


def test_several_labels_on_a_node(nervure, tmp_path):
    group, nodes = np.arange(90) % 3, np.arange(90)
    label = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]], bool)[group]
    np.savez(tmp_path / "g.npz", src=nodes, dst=(nodes + 3) % 90, x=np.eye(3)[group], label=label)
    assert json.loads(nervure("train g.npz --model gcn --out run --json").out)["test_micro_f1"] == 1
    nervure("predict run g.npz --out p.csv")
    assert list(predictions("p.csv").values()) == ["0;1", "1", "2"] * 30


def test_the_users_text_stays_text(nervure, refused, tmp_path):
    ids = ["=1+1", "@a", "-7", 'say "hi", twice', "two\nlines", *(f"n{node}" for node in range(85))]
    write_graph(tmp_path / "[bold]x", ids, ("+plus", "[/red]", "$\\frac$"))
    assert "[bold]x: 90 nodes" in nervure("train [bold]x --model gcn --out run --epochs 20").err
    assert "formulas" in nervure("predict run [bold]x --out p.csv").err
    assert list(predictions("p.csv").items())[:5] == [
        ("'=1+1", "'+plus"),
        ("'@a", "[/red]"),
        ("-7", "$\\frac$"),
        ('say "hi", twice', "'+plus"),
        ("two\nlines", "[/red]"),
    ]
    assert refused("train --model gcn --out run", "\x1b[2Ja\nb").isprintable()


def test_with_no_extras(nervure, towns, tmp_path):
    nervure(TRAIN)
    bare = "sys.modules.update(dict.fromkeys(['matplotlib', 'sklearn', 'pyarrow']))"
    bare += "\nimport atexit; atexit.register(lambda: 'torch' in sys.modules and print('loaded torch'))"
    done = in_a_process(bare, f"{TRAIN} --json")
    assert json.loads(done.stdout)["test_accuracy"] == 1
    assert "Skipped the learning-curve plot" in done.stderr
    assert contents(tmp_path / "run").keys() == {"model.safetensors", "metrics.json"}
    done = in_a_process(bare, "demo")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "nervure[demo]" in done.stderr


def test_demo(nervure, tmp_path):
    assert json.loads(nervure("demo --json").out)["test_accuracy"] > 0.95
    assert not contents(tmp_path)


def test_info(nervure):
    shown = nervure("info").out
    assert all(word in shown for word in ("CPU", "vector width", "threads", str(nv.blas.current()), "cache"))
    found = json.loads(nervure("info --bench --json").out)
    assert {entry["path"] for entry in found["bench"]} == {library.path for library in nv.blas.available()}
    assert all(entry["gflops"] > 0 for entry in found["bench"])


def test_help_loads_no_compiler():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nervure"], capture_output=True, text=True
    )
    assert all(name in done.stdout for name in ("train", "predict", "demo", "info", "warmup"))
    assert "numba" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("gcn", "graphs/cora.npz"),
        ("gat", "graphs/cora.npz"),
        ("sage --fanouts 10,10", "graphs/pubmed.npz"),
        ("gin --task graph", "graphs/MUTAG"),
        ("gcn --task link", "graphs/cora.npz"),
        ("rgcn --task link", "graphs/umls"),
        ("lenet", "images/mnist"),
    ],
)
def test_nothing_is_left_to_compile_after_warmup(shared, tmp_path, monkeypatch, model, data):
    monkeypatch.setenv("NERVURE_CACHE_DIR", str(tmp_path / "cache"))
    assert "kernels are cached" in in_a_process("", f"warmup --model {model}").stdout
    before = contents(tmp_path / "cache").keys()
    data = shared / "data" / data
    assert in_a_process("", f"train {data} --model {model} --epochs 1 --out {tmp_path}/run").returncode == 0
    assert contents(tmp_path / "cache").keys() == before


def test_cora(nervure, shared):
    done = nervure("train --model gcn --out run --json", shared / "data/graphs/cora.npz")
    assert json.loads(done.out)["test_accuracy"] > 0.79
