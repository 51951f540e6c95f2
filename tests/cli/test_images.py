import json

import numpy as np
import pytest

import nervure as nv
from nervure._cli._images import _shifted
from tests.cli.samples import predictions, stripes, write_images
from tests.io.images import idx, write_idx_set

SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("alexnet", "vgg11", "resnet18")]


@pytest.mark.parametrize("model", ["mlp", "lenet", *SLOW])
def test_train_then_predict(nervure, tmp_path, model):
    write_images(tmp_path / "stripes")
    done = nervure(f"train stripes --model {model} --out run --batch-size 16 --epochs 6 --json")
    assert json.loads(done.out)["test_accuracy"] == 1
    assert "135 training, 15 validation and 30 test images" in done.err
    (tmp_path / "unlabelled").write_bytes(idx(stripes(7, 2)[0]))
    for data, count in (("stripes", 30), ("stripes --split train", 150), ("unlabelled", 7)):
        nervure(f"predict run {data} --out p.csv")
        assert predictions("p.csv") == {str(row): str(row % 3) for row in range(count)}


def test_one_file_is_split_three_ways(nervure, tmp_path):
    write_images(tmp_path)
    done = nervure("train train-images-idx3-ubyte --model mlp --out run --epochs 1 --batch-size 119")
    assert "made with seed 0: 120 training, 15 validation and 15 test images" in done.err


def test_bad_images(nervure, refused, tmp_path):
    train, folder = "train stripes --model mlp --out run --epochs 1", tmp_path / "stripes"
    write_images(folder)
    nervure(train)
    assert "--header does not apply to images" in refused(f"{train} --header")
    assert "a model for images" in refused("train stripes --model gcn --out run")
    write_idx_set(folder, "t10k", *stripes(6, 1, side=8))
    assert "its test images are 1 x 8 x 8" in refused(train)
    assert "1 x 8 x 8, but the model was trained on 1 x 12 x 12" in refused("predict run stripes --out p.csv")
    images, labels = stripes(6, 1)
    write_idx_set(folder, "t10k", images, labels + 1)
    assert "test image 2 is 3, outside the training labels" in refused(train)
    write_idx_set(folder, "t10k", images, labels * 100)
    assert "pass --num-classes 201 if" in refused(train)
    write_images(folder, side=8)
    assert "12" in refused("train stripes --model lenet --out run")
    (folder / "train-labels-idx1-ubyte").unlink()
    assert "no labelled training images" in refused(train)


def test_shifts_and_mirrors():
    images = np.zeros((400, 3, 24, 24), np.uint8)
    images[:, :, 6, 6] = 1
    for channels, columns in ((1, range(4, 9)), (3, [*range(4, 9), *range(15, 20)])):
        _, _, down, right = np.nonzero(_shifted(images[:, :channels]))
        assert (len(down), set(down), set(right)) == (400 * channels, set(range(4, 9)), set(columns))


@pytest.mark.slow
def test_a_resnet_starts_from_weights(nervure, refused, tmp_path):
    write_images(tmp_path / "stripes")
    source = nv.models.resnet18()
    nv.io.save(source, "hub/model.safetensors")
    job = "train stripes --model resnet18 --epochs 1 --lr 0"
    for weights, out in (("hub", "run"), ("run", "again")):
        nervure(f"{job} --weights {weights} --out {out}")
        stored = nv.io.load(f"{out}/model.safetensors")["weights"]
        assert np.array_equal(stored["conv1.weight"], source.conv1.weight.detach().numpy())
        assert stored["fc.weight"].shape == (3, 512)
    nervure("predict again stripes --out p.csv")
    assert "is not for a ResNet-34" in refused("train stripes --model resnet34 --weights hub --out run")
