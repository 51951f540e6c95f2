"""Training on point clouds, and labelling them."""

import json
import sys

import laspy
import numpy as np
import pytest

import nervure as nv
from examples.segment_lidar import town
from nervure._cli import _points, _points_geometry, main
from nervure._cli._points_blocks import NONE, Scene, votes
from nervure._cli._settings import choose

WKT = 'PROJCS["a local grid"]'


def write_tile(path, seed, point_format=6, codes=(2, 5, 6)):
    cloud = town(seed, 3000)
    header = laspy.LasHeader(point_format=point_format, version="1.4")
    header.offsets = cloud.points.min(axis=0).round()
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(WKT))
    labels = np.array(codes)[np.searchsorted([2, 5, 6], cloud.attributes["classification"])]
    attributes = {"classification": labels, "gps_time": np.arange(3000.0), "synthetic": np.arange(3000) % 2}
    nv.io.write_points(nv.io.PointCloud(cloud.points, {**cloud.attributes, **attributes}, header), path)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds the folder "tiles", the tile "new.laz", and a "run" on them. Its buildings are class 64."""
    home = tmp_path_factory.mktemp("points")
    for seed, name in enumerate(["tiles/a.laz", "tiles/b.las", "new.laz"]):
        write_tile(home / name, seed, codes=(2, 5, 64))
    (home / "tiles/index.csv").write_text("tile,year\na,2021\n")
    flags = ["--model=unet", "--epochs=20", "--layers=2", f"--test={home}/new.laz", f"--out={home}/run"]
    assert main(["train", str(home / "tiles"), *flags]) == 0
    return home


def test_predict_changes_only_the_classes_and_agrees_with_the_report(nervure, home, tmp_path):
    nervure("predict --out labelled.laz", home / "run", home / "new.laz")
    old, new = laspy.read(home / "new.laz"), laspy.read("labelled.laz")
    truth, found = np.array(old.classification), np.array(new.classification)
    report = json.loads((home / "run/metrics.json").read_text())
    assert report["test_accuracy"] == np.mean(truth == found) > 0.9
    iou = [np.sum((truth == c) & (found == c)) / np.sum((truth == c) | (found == c)) for c in (2, 5, 64)]
    assert report["test_miou"] == pytest.approx(np.mean(iou))
    new.classification = truth
    assert new.points.array.tobytes() == old.points.array.tobytes()
    assert new.vlrs.get("WktCoordinateSystemVlr")[0].string == WKT
    assert (tmp_path / "labelled.laz.png").read_bytes().startswith(b"\x89PNG")


def test_a_class_that_the_point_format_cannot_hold(nervure, home, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    write_tile("old.las", 2, point_format=1)
    outcome = nervure("predict --out a.las", home / "run", "old.las")
    assert "next likeliest class" in outcome.err
    assert "pip install 'nervure[demo]'" in outcome.err
    assert not (tmp_path / "a.las.png").exists()
    assert set(np.unique(laspy.read("a.las").classification)) == {2, 5}
    nervure("predict --out b.las --label guess", home / "run", "old.las")
    assert set(np.unique(laspy.read("b.las").guess)) == {2, 5, 64}
    assert np.array_equal(laspy.read("b.las").classification, laspy.read("old.las").classification)


@pytest.mark.parametrize(
    "points",
    [
        np.ones((1, 3)),
        np.ones((500, 3)),
        np.arange(500.0)[:, None] * [1, 0, 0],
        [[0, 0, 0], [np.nan] * 3, [1e7, 0, 0]],
    ],
    ids=["one", "duplicates", "a line", "NaN and far"],
)
def test_degenerate_clouds_are_labelled(nervure, home, points):
    nv.io.write_points(nv.io.PointCloud(points, {"intensity": np.full(len(points), 900)}), "a.pcd")
    nervure("predict --out b.ply", home / "run", "a.pcd")
    cloud = nv.io.read_points("b.ply")
    np.testing.assert_array_equal(cloud.points, points)
    assert np.array_equal(np.isin(cloud.attributes["label"], [2, 5, 64]), np.isfinite(points).all(axis=1))


def test_other_units_get_a_warning(nervure, home):
    cloud = town(0, 500)
    nv.io.write_points(nv.io.PointCloud(cloud.points * 100, {"intensity": np.full(500, 60000)}), "cm.ply")
    warnings = nervure("predict --out b.ply", home / "run", "cm.ply").err
    assert "check the units" in warnings
    assert "'intensity' is far from" in warnings


@pytest.mark.parametrize("model", ["unet", "pointnet2"])
def test_a_stopped_run_goes_on_to_the_same_model(nervure, home, model):
    line = f"train {home}/new.laz --model {model} --epochs 3 --layers 2 --json --out"
    report = json.loads(nervure(line, "whole").out)
    assert report["split"]["made"] == ["val", "test"]
    assert sum(report["split"][part] for part in ("train", "val", "test")) == 3000
    assert json.loads(nervure(line, "parts", "--max-seconds", 0).out)["stopped"] == "max_seconds"
    assert "Going on" in nervure(line, "parts").err
    whole, parts = (nv.io.load(f"{name}/model.safetensors")["weights"] for name in ("whole", "parts"))
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)
    assert "3,000 points" in nervure("predict whole", home / "new.laz", "--out", "a.csv").out


def test_unlabelled_points_and_classes_unknown_to_training(tmp_path):
    write_tile(tmp_path / "a.laz", 0, codes=(2, 0, 6))
    write_tile(tmp_path / "b.laz", 1, codes=(9, 0, 9))
    for options, classes in [({"unlabelled": "none"}, [0, 2, 6]), ({}, [2, 6])]:
        data = _points.read(str(tmp_path / "a.laz"), {"test": str(tmp_path / "b.laz"), **options})
        task = _points.prepare("a.laz", data, choose("unet", layers=2))
        assert task.recipe["classes"] == classes
    assert task.test() == {"accuracy": 0, "miou": 0, "iou": {"9": 0}}


def test_the_answers_cannot_reach_the_model_unnoticed(tmp_path):
    write_tile(tmp_path / "a.laz", 0)
    data = _points.read(str(tmp_path), {"features": ["intensity", "Classification"]})
    with pytest.raises(nv.errors.ArgumentError, match="'Classification', which holds the classes"):
        _points.prepare("tiles", data, choose("unet"))
    data = _points.read(str(tmp_path), {"test": str(tmp_path / "a.laz")})
    assert "a.laz is training data too" in " ".join(_points.prepare("tiles", data, choose("unet")).notes)


def test_held_out_labels_never_reach_training(tmp_path):
    write_tile(tmp_path / "a.laz", 0)
    task = _points.prepare("a.laz", _points.read(str(tmp_path / "a.laz"), {}), choose("unet"))
    (_, labels), *_ = task.train  # each of its four blocks is the whole of so small a tile
    assert np.count_nonzero(labels != NONE) == 4 * task.split["train"] < 4 * 2600


def test_every_point_gets_its_own_vote():
    class Echo(nv.nn.Module):
        def forward(self, points, features):
            return features[0]

    rng = np.random.default_rng(0)
    points = np.concatenate([np.zeros((300, 3)), rng.random((700, 3)) ** 8 * 1000])
    scores = rng.random((1000, 4), np.float32)
    total = votes(Echo(), Scene(points, scores), 64, 4)
    np.testing.assert_allclose(
        total / total.sum(1)[:, None], np.exp(scores) / np.exp(scores).sum(1)[:, None], 1e-5
    )


def test_height_over_a_slope_with_a_wide_roof():
    places = np.random.default_rng(0).random((20_000, 2)) * 300
    height = 15.0 * (abs(places - 150).max(axis=1) < 40)
    found = _points_geometry.heights(np.column_stack([places, 0.1 * places[:, 0] + height]))[0]
    assert np.quantile(abs(found[height == 0]), 0.99) < 0.1
    assert abs(found - height).max() < 4  # at worst level with the ground at the roof's edge


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train {0}/tiles --model gcn --test {0}/new.laz", "--test does not apply"),
        ("train {0}/new.laz --model gcn", "choose --model unet"),
        ("train {0}/run --model unet", "holds no point cloud"),
        ("train {0}/new.laz --model unet --string-ids", "--string-ids does not apply"),
        ("train {0}/new.laz --model unet --label kind", "has no 'kind'"),
        ("train {0}/new.laz --model unet --label user_data", "but has 0"),
        ("train {0}/new.laz --model unet --label gps_time", "but has 2,999"),
        ("train {0}/new.laz --model unet --features colour", "has no 'colour'"),
        ("train {0}/new.laz --model unet --unlabelled tree", "takes class numbers"),
        ("train {0}/new.laz --model unet --voxel-size 1e-12", "check --voxel-size"),
        ("train {0}/new.laz --model unet --hidden 65536", "lower --hidden"),
        ("train {0}/new.laz --model unet --layers 30", "at most 8"),
        ("train bare.xyz --model unet", "has no labels"),
        ("predict {0}/run bare.xyz --out a.ply", "has no 'intensity'"),
        ("predict {0}/run {0}/tiles --out a.laz", "one point cloud at a time"),
        ("predict {0}/run {0}/new.laz --out {0}/new.laz", "is the input"),
        ("predict {0}/run {0}/new.laz --out a.obj", "ends in one of"),
        ("predict {0}/run {0}/new.laz --out a.pts", "PTS holds only"),
    ],
)
def test_refusals(refused, home, tmp_path, line, cause):
    (tmp_path / "bare.xyz").write_text("1 2 3\n")
    assert cause in refused(line.format(home), *(["--out", "run"] if line.startswith("train") else []))
    assert [path.name for path in tmp_path.iterdir()] == ["bare.xyz"]


@pytest.mark.slow
def test_warmup(nervure):
    assert "pointnet2: ready" in nervure("warmup --model unet --model pointnet2").out


@pytest.mark.slow
def test_example_learns(tmp_path):
    from examples import segment_lidar

    accuracy = segment_lidar.main([str(tmp_path / "a.laz")])
    assert accuracy > 0.9
    assert set(np.unique(nv.io.read_points(tmp_path / "a.laz").attributes["classification"])) == {2, 5, 6}
