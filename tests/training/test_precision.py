"""Mixed precision in `fit` and `predict`, on both engines."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._training import _scaling
from nervure.errors import ArgumentError, DTypeError, NervureError

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((24, 3), np.float32), RNG.standard_normal((24, 2), np.float32)


@pytest.fixture(params=["nervure", "torch"])
def kit(request):
    """The layers and the optimisers of an engine."""
    return (nv.nn, nv.optim) if request.param == "nervure" else (nv.torch.nn, torch.optim)


def linear(nn):
    nv.manual_seed(0)
    torch.manual_seed(0)

    class Product(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2, bias=False)

        def forward(self, x):
            return x @ self.layer.weight.T

    return Product()


def weights(model):
    return np.array(model.layer.weight.tolist())


def squares(output, target):
    return ((output - target) ** 2).mean()


def name(dtype):
    return str(dtype).removeprefix("torch.")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_model_is_lowered_but_its_weights_the_loss_and_predictions_are_not(kit, precision):
    model, inner, outer = linear(kit[0]), set(), set()
    model.register_forward_hook(lambda _, inputs, output: inner.add(name(output.dtype)))

    def loss(output, target):
        outer.add(name((output @ output.T).dtype))
        return squares(output, target)

    optimizer = kit[1].Adam(model.parameters())
    nv.fit(model, [(X, Y)], loss=loss, optimizer=optimizer, validation=[(X, Y)], precision=precision)
    found = nv.predict(model, X, precision=precision)
    assert (inner, outer) == ({precision}, {"float32"})
    assert name(model.layer.weight.dtype) == found.dtype == "float32"
    # Both operands and the result are each rounded once.
    bound = 2 * torch.finfo(getattr(torch, precision)).eps * (abs(X) @ abs(weights(model)).T)
    assert (abs(found - X @ weights(model).T) <= bound).all()


def test_nested_outputs_are_widened(kit):
    class Pair(NamedTuple):
        scores: object
        others: object

    model = linear(kit[0])
    model.register_forward_hook(lambda _, inputs, y: Pair(y, {"list": [y, y.argmax(), None]}))

    def loss(output, target):
        y, place, _ = output.others["list"]
        assert [name(x.dtype) for x in (output.scores, y, place)] == ["float32", "float32", "int64"]
        return squares(y, target)

    nv.fit(model, [(X, Y)], loss=loss, optimizer=kit[1].SGD(model.parameters()), precision="bfloat16")


@pytest.mark.parametrize(("size", "clip_norm"), [(1e-7, None), (1e-2, 1e-4)], ids=["underflow", "clipped"])
def test_a_scaled_step_is_the_float32_step(kit, size, clip_norm):
    steps = []
    for precision in ("float32", "float16"):
        model = linear(kit[0])
        before, optimizer = weights(model), kit[1].SGD(model.parameters(), 1 / (clip_norm or size))
        options = {"optimizer": optimizer, "clip_norm": clip_norm, "precision": precision}
        history = nv.fit(model, [(X, Y)], loss=lambda *pair: squares(*pair) * size, **options)
        assert history.skipped == 0
        steps.append(weights(model) - before)
    assert abs(steps[0]).max() > 0.1
    np.testing.assert_allclose(steps[1], steps[0], atol=4 * 2**-10)  # a few roundings of values below 1


@pytest.mark.filterwarnings("error")
def test_an_overflow_changes_nothing_and_halves_the_scale(kit):
    # The output's gradient is 8 times the scale, which float16 holds from 2**12 down.
    model, batch = linear(kit[0]), (np.eye(3, dtype=np.float32), Y[:3])
    before, optimizer = weights(model), kit[1].AdamW(model.parameters(), 0.1)
    moved = []
    history = nv.fit(
        model, [batch], loss=lambda output, _: 8 * output.sum(), optimizer=optimizer, precision="float16",
        epochs=5, clip_norm=1, scheduler=kit[1].lr_scheduler.StepLR(optimizer, 9), scheduler_interval="step",
        callbacks=[lambda _: moved.append(((weights(model) != before).any(), len(optimizer.state)))],
    )  # fmt: skip
    assert (history.steps, history.skipped) == (5, 4)
    assert moved == [(False, 0)] * 4 + [(True, 1)]


def test_what_no_scale_can_mend_raises(kit):
    model = linear(kit[0])
    options = {"optimizer": kit[1].SGD(model.parameters()), "precision": "float16", "epochs": 99}
    with pytest.raises(NervureError, match="not finite at any loss scale at epoch 33"):
        nv.fit(model, [(X, Y)], loss=lambda output, _: (output * 0).sqrt().sum(), **options)
    with pytest.raises(NervureError, match=r"the loss is .* float16 overflows"):
        nv.fit(model, [(X * 1e6, Y)], loss=squares, **options)


def train(kit, path, precision="float16", **options):
    model = linear(kit[0])
    history = nv.fit(
        model, nv.data.DataLoader((X, Y), 4, shuffle=True), loss=lambda *pair: 4 * squares(*pair), epochs=4,
        optimizer=kit[1].Adam(model.parameters(), 0.01), precision=precision, checkpoint=path, **options,
    )  # fmt: skip
    return dict(history), history.skipped, weights(model).tolist(), nv.io.load(path)["loss_scale"]


def test_a_resumed_run_keeps_its_loss_scale(kit, tmp_path, monkeypatch):
    monkeypatch.setattr(_scaling, "_CALM_STEPS", 3)
    scales = [train(kit, tmp_path / "parts", max_steps=stop)[-1]["factor"] for stop in range(1, 24, 2)]
    assert {-1, 1} <= set(np.sign(np.diff(scales)))  # it both fell and grew
    assert train(kit, tmp_path / "parts") == train(kit, tmp_path / "whole")


def test_a_run_can_go_on_in_another_precision(kit, tmp_path):
    for stop, precision in enumerate(["float32", "float16", "bfloat16"], 1):
        history, *_, scale = train(kit, tmp_path / "run", precision, max_steps=6 * stop)
        assert (len(history["loss"]), scale is not None) == (stop, precision == "float16")


def test_refusals(kit):
    model = linear(kit[0])
    options = {"loss": squares, "optimizer": kit[1].SGD(model.parameters())}
    with pytest.raises(ArgumentError, match=r"fit: precision must be .* got 'bf16'"):
        nv.fit(model, [(X, Y)], precision="bf16", **options)
    with pytest.raises(ArgumentError, match=r"predict: precision must be .* got 16"):
        nv.predict(model, X, precision=16)
    for convert in (model.bfloat16, model.double):
        with pytest.raises(DTypeError, match=r"'layer.weight' is .*Call model.float\(\)"):
            nv.fit(convert(), [(X, Y)], precision="bfloat16", **options)


def test_a_bfloat16_model_predicts_from_a_loader_of_bfloat16(kit):
    model, x = linear(kit[0]).bfloat16(), X.astype("bfloat16")
    found = nv.predict(model, nv.data.DataLoader(list(zip(x, x[:, 0], strict=True)), 5))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, x.astype(float) @ weights(model).T, 2**-8)
    assert next(iter(nv.data.DataLoader(list(x[:, 0]), 2))).dtype == x.dtype
