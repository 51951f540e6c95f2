"""`nervure train` and `predict`, from a store and to it."""

import json

import pytest

from tests.cli.samples import write_graph, write_images
from tests.cli.test_points import write_tile
from tests.storage.copies import stored, upload
from tests.storage.servers import Flaky

KINDS = {
    "graphs": (write_graph, "", "", "p.csv"),
    "images": (write_images, "--model mlp", "", "p.csv"),
    "points": (lambda home: write_tile(home / "a.laz", 0), "--model unet --layers 2", "/a.laz", "p.laz"),
}


@pytest.mark.parametrize(
    "kind", ["graphs", *(pytest.param(k, marks=pytest.mark.slow) for k in ("images", "points"))]
)
def test_a_run_in_a_store_equals_one_on_a_disk(nervure, remote, tmp_path, kind):
    write, flags, file, out = KINDS[kind]
    (tmp_path / "disk").mkdir()
    write(tmp_path / "disk/data")
    upload(tmp_path / "disk", remote)
    for home in ("disk", remote):
        nervure(f"train {home}/data {flags} --epochs 2 --out {home}/run")
        nervure(f"predict {home}/run {home}/data{file} --out {home}/{out}")
    here, there = stored(tmp_path / "disk"), stored(remote)
    assert there.keys() == here.keys()
    assert all(there[name] == here[name] for name in ("run/model.safetensors", out))


def test_no_password_is_stored_or_printed(nervure, flaky, tmp_path):
    write_graph(tmp_path / "towns")
    upload(tmp_path / "towns", f"{flaky}/towns")
    home = flaky.replace("://", "://me:hunter2@")
    said = [
        nervure(f"train {home}/towns --epochs 2 --out {home}/run --json"),
        nervure(f"predict {home}/run {home}/towns --out {home}/p.csv"),
        nervure(f"partition {home}/towns --parts 2 --out {home}/parts"),
    ]
    assert "hunter2" not in str(said)
    run = stored(f"{flaky}/run")
    assert json.loads(run["metrics.json"])["data"] == f"flaky://***@{tmp_path.name}/towns"
    assert not any(b"hunter2" in content for content in stored(flaky).values())


def test_a_stopped_run_goes_on_and_clears_the_drafts_of_a_killed_one(nervure, remote, tmp_path):
    write_graph(tmp_path / "towns")
    (tmp_path / "left").mkdir()
    (tmp_path / "left/.nervure-0.tmp").write_text("half")
    nervure(f"train towns --epochs 3 --out {remote} --max-seconds 0")
    upload(tmp_path / "left", remote)
    assert "Going on from" in nervure(f"train towns --epochs 3 --out {remote}").err
    nervure("train towns --epochs 3 --out unbroken")
    here, there = stored(tmp_path / "unbroken"), stored(remote)
    assert (there.keys(), there["model.safetensors"]) == (here.keys(), here["model.safetensors"])


def test_a_store_that_is_down_is_refused_before_training(refused, flaky, tmp_path):
    write_graph(tmp_path / "towns")
    Flaky.failing = range(10**9)
    assert "the connection was dropped" in refused(f"train towns --out {flaky}")
