"""Bad input and stopped runs lose nothing."""

import json
import signal

import numpy as np
import pytest

import nervure as nv
from nervure.io import _checkpoint
from tests.cli.samples import contents, in_a_process, write_images

TRAIN = "train towns --model gcn --out run --epochs 20"
EDGES = {"src": np.arange(6), "dst": np.arange(6)[::-1]}
LABEL = np.arange(6) % 2


@pytest.fixture
def earlier(nervure, towns, tmp_path):
    """A finished run, which must be the same after the test."""
    nervure(TRAIN)
    before = contents(tmp_path / "run")
    yield
    assert contents(tmp_path / "run") == before


@pytest.mark.usefixtures("earlier")
def test_bad_flags(refused):
    for line, cause in [
        ("trian", "No such command"),
        ("train towns --augment", "give --model"),
        ("train towns --model gnc --out run", "unknown model 'gnc'; --model is one of gcn, sage"),
        ("train absent --model gcn --out run", "absent: no such file"),
        ("train towns --model lenet --out run", "holds no images"),
        (f"{TRAIN} --epochs 0", "--epochs"),
        (f"{TRAIN} --seed -1", "--seed"),
        (f"{TRAIN} --lr inf", "--lr must be a finite number"),
        (f"{TRAIN} --max-seconds nan", "--max-seconds"),
        (f"{TRAIN} --batch-size 8", "--batch-size needs --fanouts"),
        (f"{TRAIN} --num-classes 8", "--num-classes does not apply to graphs"),
        (f"{TRAIN} --label nope", "--label names 'nope'"),
        (f"{TRAIN} --hidden 65536 --layers 256", "parameters"),
        (f"{TRAIN} --out towns/edges.csv", "is a file; --out takes a folder"),
        (f"{TRAIN} --out towns/edges.csv/run", "cannot be written"),
        ("demo --model lenet", "the demo is a graph"),
        ("predict absent towns --out p.csv", "absent: no such file"),
        ("predict towns run --out p.csv", "holds no model.safetensors"),
        ("predict run towns --out run", "is a folder"),
        ("predict run towns --out towns/nodes.csv", "holds no predictions"),
        ("predict run towns --out run/model.safetensors", "holds no predictions"),
    ]:
        assert cause in refused(line), line


def test_flags_that_do_not_fit_fail_before_the_data_is_read(refused):
    for flags, cause in [
        ("--task edge", "--task is one of node, graph, link"),
        ("--model lenet --task graph", "--task does not apply to --model lenet"),
        ("--model unet --fanouts 5", "--fanouts does not apply"),
        ("--fanouts 10,0", "got '10,0'"),
        ("--fanouts 10;10", "such as 10,10"),
        ("--fanouts 5,5 --layers 3", "2 do not fit --layers 3"),
        ("--fanouts 5 --task graph", "--fanouts samples one large graph"),
        ("--fanouts 5 --folds 10", "--fanouts samples one large graph"),
        ("--folds 10 --task link", "does not apply to --task link"),
        ("--folds 2", "--folds"),
        ("--task link --batch-size 64", "--batch-size needs --fanouts"),
        ("--mmap", "--mmap needs --fanouts"),
    ]:
        assert cause in refused(f"train absent {flags}"), flags
    assert "choose one" in refused("predict absent absent --out p.csv --pairs absent --top 3")


@pytest.mark.usefixtures("earlier")
def test_tasks_that_do_not_fit_the_data(refused):
    assert "is not a set of graphs" in refused("train towns --task graph --out run")
    assert "has no edge types" in refused("train towns --model rgcn --out run")
    assert "--mmap to map" in refused("train towns --mmap --fanouts 5 --out run")
    assert "--top needs a model of --task link" in refused("predict run towns --out p.csv --top 3")
    np.savez("g.npz", src=[0, 1, 2], dst=[1, 0, 2])
    assert "too few edges" in refused("train g.npz --task link --out run")
    np.savez("g.npz", edge_index=np.indices((6, 6)).reshape(2, -1))
    assert "pairs with no edge" in refused("train g.npz --task link --out run")


@pytest.mark.usefixtures("earlier")
def test_bad_graphs(refused):
    for arrays, cause in [
        ({"label": LABEL, "src": np.arange(6) - 1}, "src[0] is -1"),
        ({"label": LABEL, "dst": np.arange(6) + 1}, "dst[5] is 6"),
        ({"label": LABEL, "x": np.ones((5, 2))}, "disagree on the number of nodes"),
        ({"label": LABEL, "x": np.full((6, 2), np.nan)}, "not a finite"),
        ({"label": [0, 1, 0, 1, 999, 1]}, "node 4 has the label 999, out of range"),
        ({}, "has no labels"),
        ({"label": 0 * LABEL}, "two classes or more"),
        ({"label": 0 * LABEL + 1}, "two classes or more"),
        ({"label": [0, 1, -1, -1, -1, -1]}, "2 labelled nodes leave none to train on"),
        ({"label": LABEL, "train_mask": LABEL, "test_mask": LABEL}, "3 nodes are in both"),
        ({"label": [-1, 0, -1, 1, -1, 0], "train_mask": 1 - LABEL}, "no node of the train split"),
    ]:
        np.savez("g.npz", **{**EDGES, **arrays})
        assert cause in refused("train g.npz --model gcn --out run"), cause
    np.savez("g.npz", **EDGES, x=np.ones((6, 2)))
    assert "has 2 features, but the model was trained on 3" in refused("predict run g.npz --out p.csv")


def test_advice_names_flags(nervure, refused, tmp_path):
    (tmp_path / "g.txt").write_text("1 2 x\n2 3 1\n3 4 1\n4 1 1\n")
    (tmp_path / "g_labels.txt").write_text("a\nb\na\nb\n")
    assert "pass --weight none" in refused("train g.txt --model gcn --out run")
    nervure("train g.txt --model gcn --out run --epochs 1 --weight none")


@pytest.mark.usefixtures("earlier")
def test_a_loss_that_is_not_finite(nervure, tmp_path, monkeypatch):
    monkeypatch.setattr("nervure._cli._train._interval", lambda model: 1e9)
    for out in ("run", "new/run"):
        last = nervure(f"{TRAIN} --lr 1e30 --out {out}", fails=True).err.splitlines()[-1]
        assert "at epoch 1" in last
        assert "lower --lr" in last
    assert not (tmp_path / "new").exists()


def test_a_full_disk_at_the_last_file(nervure, towns, tmp_path, monkeypatch):
    nervure(TRAIN)
    before, written = contents(tmp_path / "run"), _checkpoint._write_draft

    def write(file, *rest):
        written(file, *rest)
        if file.suffix == ".png":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(_checkpoint, "_write_draft", write)
    assert "No space left" in nervure(f"{TRAIN} --seed 1", fails=True).err
    after = contents(tmp_path / "run")
    assert {name: content for name, content in after.items() if "checkpoint" not in name} == before


def test_models_that_are_not_ours(nervure, refused, towns, tmp_path):
    nervure(TRAIN)
    file, predict = tmp_path / "run/model.safetensors", "predict run towns --out p.csv"
    stored = nv.io.load(file)
    file.write_bytes(file.read_bytes()[:-1])
    assert "damaged" in refused(predict)
    nv.io.save({**stored, "run_version": 2}, file)
    assert "version 2, not 1; upgrade" in refused(predict)
    nv.io.save(stored["weights"], file)
    assert "not written by nervure train" in refused(predict)
    assert "would be lost" in refused(TRAIN)


def outcome(folder):
    files = contents(folder)
    return files.keys(), files["model.safetensors"], json.loads(files["metrics.json"])["history"]


@pytest.mark.parametrize(
    "job",
    [
        "towns --model gcn",
        "towns --fanouts 2,2 --batch-size 16",
        "towns --task link",
        "stripes --model mlp --batch-size 64",
    ],
)
def test_a_run_in_pieces_has_the_same_bits(nervure, towns, tmp_path, job):
    write_images(tmp_path / "stripes")
    nervure(f"train {job} --epochs 3 --out whole")
    for piece in range(2):
        done = nervure(f"train {job} --epochs 3 --out run --max-seconds 0")
        assert f"after {piece + 1} steps" in done.err
    assert "Going on" not in nervure(f"train {job} --epochs 3 --out run --seed 1").err
    assert "Going on" in nervure(f"train {job} --epochs 3 --out run").err
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("name", "call", "count", "status"),
    [
        ("SIGINT", "fsync", 4, 130),
        ("SIGKILL", "fsync", 5, -9),  # inside the writing of a checkpoint
        ("SIGKILL", "replace", 11, -9),  # between the model and its metrics
    ],
)
def test_a_signal_while_writing(nervure, tmp_path, name, call, count, status):
    if not hasattr(signal, "SIGKILL"):
        pytest.skip("needs POSIX signals")
    write_images(tmp_path / "stripes")
    job = "train stripes --model mlp --batch-size 64 --epochs 3"
    nervure(f"{job} --out whole")
    prelude = f"""
import itertools, nervure._cli._train as train
signal.signal(signal.SIGINT, signal.default_int_handler)
train._interval, calls, real = lambda model: 0, itertools.count(1), os.{call}
def stop(*arguments):
    if "run" in os.listdir() and next(calls) == {count}:
        signal.raise_signal(signal.{name})
    real(*arguments)
os.{call} = stop
"""
    done = in_a_process(prelude, f"{job} --out run")
    assert done.returncode == status
    assert "Traceback" not in done.stderr
    assert "Going on" in nervure(f"{job} --out run").err
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")
