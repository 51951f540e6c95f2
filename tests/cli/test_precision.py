import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nervure as nv
from tests.cli.samples import rows_of

# What version 0.1.0, which knew no --precision, left after LINE with --max-seconds 0.
STOPPED = Path(__file__).with_name("stopped_run_0.1.0")
LINE = "train towns --epochs 5 --hidden 4 --out"


def weights(folder):
    return nv.io.load(f"{folder}/model.safetensors")["weights"]


def test_a_folder_of_an_earlier_version_predicts_and_goes_on(nervure, towns):
    shutil.copytree(STOPPED, "old")
    nervure("predict old towns --out found.csv")
    node, label, confidence = rows_of("found.csv")[0].values()
    assert (node, label, float(confidence)) == ("1000", "west", pytest.approx(0.453753, abs=2e-6))
    assert "Going on" in nervure(LINE, "old").err
    nervure(LINE, "new")
    for name, weight in weights("new").items():
        np.testing.assert_allclose(weights("old")[name], weight, atol=1e-5)  # its one step was on another CPU


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_a_mixed_run_is_its_own_and_goes_on_to_the_same_bits(nervure, towns, precision):
    line = f"train towns --epochs 30 --json --precision {precision} --out"
    report = json.loads(nervure(line, "whole").out)
    assert report["settings"]["precision"] == precision
    assert report["test_accuracy"] > 0.9
    nervure(line, "parts", "--max-seconds", 0)
    assert "Going on" not in nervure("train towns --epochs 30 --out parts").err
    plain = weights("parts")
    assert "Going on" in nervure(line, "parts").err
    for name, weight in weights("whole").items():
        assert weight.dtype == np.float32
        assert weight.tolist() == weights("parts")[name].tolist() != plain[name].tolist()


def test_an_unknown_precision_is_refused(refused):
    for line in ("train towns", "warmup"):
        assert "--precision is one of float32, bfloat16, float16" in refused(line, "--precision", "half")
