"""Whole models reach about the float32 accuracy in half precision, and really run in it."""

import numpy as np
import pytest
import torch

import nervure as nv

LABELS = np.arange(600) % 3
TRAIN = np.arange(600) < 300


def noisy(patterns, noise):
    x = patterns[LABELS]
    return (x + noise * np.random.default_rng(0).standard_normal(x.shape)).astype(np.float32)


def halves(x):
    return nv.data.DataLoader((x[TRAIN], LABELS[TRAIN]), 50, shuffle=True), [(x[~TRAIN], LABELS[~TRAIN])]


def mlp(kit):
    return kit.models.MLP(16, 16, 3), *halves(noisy(np.eye(3, 16), 0.35))


def cnn(kit):
    nn, (rows, columns) = kit.nn, np.indices((6, 6))
    stripes = np.stack([rows % 2, columns % 2, (rows + columns) % 2])[:, None]
    layers = (
        nn.Conv2d(1, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64, 3),
    )
    return nn.Sequential(*layers), *halves(noisy(stripes, 0.8))


def gcn(kit):
    nodes = np.arange(600)
    g = nv.graph.graph((np.tile(nodes, 4), np.concatenate([(nodes + k) % 600 for k in (0, 3, 6, 9)])))
    inputs = g, noisy(np.eye(3, 16), 0.8)
    return kit.models.GCN(16, 16, 3), [(inputs, LABELS, TRAIN)] * 6, [(inputs, LABELS, ~TRAIN)]


def train(build, engine, precision):
    """The history, and the dtypes that the model's layers gave."""
    nv.manual_seed(0)
    torch.manual_seed(0)
    kit, optim = (nv, nv.optim) if engine == "nervure" else (nv.torch, torch.optim)
    (model, batches, validation), dtypes = build(kit), set()
    for layer in model.modules():
        if not isinstance(layer, kit.nn.Dropout | kit.nn.Flatten):  # which may be given the float32 input
            layer.register_forward_hook(lambda _, inputs, y: dtypes.add(str(y.dtype).removeprefix("torch.")))
    history = nv.fit(
        model, batches, loss=nv.dense.cross_entropy, optimizer=optim.Adam(model.parameters(), 0.01),
        validation=validation, metrics=[nv.dense.accuracy], epochs=8, precision=precision,
    )  # fmt: skip
    return history, dtypes


@pytest.mark.parametrize("build", [mlp, cnn, gcn])
@pytest.mark.parametrize("engine", ["nervure", "torch"])
@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_half_precision_reaches_the_accuracy_of_float32(build, engine, precision):
    (want, _), (got, dtypes) = (train(build, engine, each) for each in ("float32", precision))
    assert dtypes == {precision}
    assert want["val_accuracy"][-1] > 0.85
    # On 300 samples, the standard error of such an accuracy is about 0.02.
    assert got["val_accuracy"][-1] == pytest.approx(want["val_accuracy"][-1], abs=0.02)
    assert got["loss"][-1] == pytest.approx(want["loss"][-1], rel=0.2)
