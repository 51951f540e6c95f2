import io
import sys

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, NervureError

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((10, 3)), RNG.standard_normal((10, 2))
BATCHES = [(X[:7], Y[:7]), (X[7:], Y[7:])]


def squared(output, target):
    return ((output - target) ** 2).mean()


def absolute(output, target):
    return abs(output - target).mean()


@pytest.fixture(params=["nervure", "torch"])
def parts(request):
    """A layer of one engine, with the same weights in both, and that engine's optim."""
    nn, optim = (nv.nn, nv.optim) if request.param == "nervure" else (nv.torch.nn, torch.optim)
    model = nn.Linear(3, 2).double()
    model.load_state_dict({"weight": np.arange(6.0).reshape(2, 3) / 6, "bias": np.ones(2)})
    return model, optim


def fit(parts, batches=BATCHES, lr=0.1, loss=squared, **options):
    model, optim = parts
    return nv.fit(model, batches, loss=loss, optimizer=optim.SGD(model.parameters(), lr), **options)


def test_matches_a_loop_written_in_torch(parts):
    model, optim = parts
    oracle = torch.nn.Linear(3, 2).double()
    oracle.load_state_dict({k: torch.tensor(v.numpy()) for k, v in model.state_dict().items()})
    optimizer = torch.optim.Adam(oracle.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    expected = {"loss": [], "absolute": [], "val_loss": [], "lr": [0.1, 0.05, 0.025]}
    for _ in range(3):
        sums = np.zeros(2)
        for x, y in BATCHES:
            optimizer.zero_grad()
            figures = [f(oracle(torch.tensor(x)), torch.tensor(y)) for f in (squared, absolute)]
            figures[0].backward()
            torch.nn.utils.clip_grad_norm_(oracle.parameters(), 0.5)
            optimizer.step()
            sums += [f.item() * len(x) / 10 for f in figures]
        schedule.step()
        expected["loss"].append(sums[0])
        expected["absolute"].append(sums[1])
        expected["val_loss"].append(squared(oracle(torch.tensor(X)), torch.tensor(Y)).item())

    ours = optim.Adam(model.parameters(), 0.1)
    history = nv.fit(
        model, BATCHES, loss=squared, optimizer=ours, epochs=3, validation=BATCHES, metrics=[absolute],
        scheduler=optim.lr_scheduler.StepLR(ours, 1, 0.5), clip_norm=0.5,
    )  # fmt: skip
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, rtol=1e-10)
    np.testing.assert_allclose(nv.predict(model, BATCHES), oracle(torch.tensor(X)).detach(), rtol=1e-10)
    assert (history.epochs, history.steps, history.stopped, history.best_epoch) == (3, 6, "epochs", None)


@pytest.mark.parametrize("mask", [np.arange(10) % 3 == 0, np.array([0, 3, 6, 9], np.uint8), [9, 0, 3, 6]])
def test_a_mask_picks_the_rows_that_count(parts, mask):
    targets = np.where(np.arange(10)[:, None] % 3 == 0, Y, np.nan)
    expected = squared(nv.predict(parts[0], X)[::3], Y[::3])
    history = fit(parts, [((X,), targets, mask), (X, targets, np.zeros(10, bool))])
    assert history["loss"] == [pytest.approx(expected)]
    assert history.steps == 1


def test_early_stopping_restores_the_best_weights(parts):
    scores, seen = iter([0, 0.1, 0, 0.5, 0, 0.505, 0, 0.2, 0, 0.9]), []
    history = fit(
        parts, BATCHES[:1], epochs=9, validation=BATCHES[1:], metrics={"accuracy": lambda *_: next(scores)},
        monitor="val_accuracy", patience=2, min_delta=0.01,
        callbacks=[lambda _: seen.append(nv.predict(parts[0], X))],
    )  # fmt: skip
    assert (history.epochs, history.best_epoch, history.stopped) == (4, 1, "patience")
    np.testing.assert_array_equal(nv.predict(parts[0], X), seen[1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_steps": 5}, (5, 3, "max_steps")),
        ({"max_steps": 4}, (4, 2, "max_steps")),
        ({"max_seconds": 0}, (1, 1, "max_seconds")),
        ({"epochs": 0}, (0, 0, "epochs")),
        ({"epochs": 9, "callbacks": [lambda history: history.epochs == 2]}, (4, 2, "callback")),
    ],
)
def test_limits(parts, options, expected):
    history = fit(parts, **options)
    assert (history.steps, history.epochs, history.stopped) == expected


def test_modes_are_set_and_given_back(parts):
    model, modes = parts[0].eval(), []
    model.register_forward_hook(lambda layer, _, out: modes.append((layer.training, out.requires_grad)))
    fit(parts, BATCHES[:1], validation=BATCHES[1:], epochs=2)
    assert modes == [(True, True), (False, False)] * 2
    assert not model.training


def test_one_cycle_moves_with_each_step_and_a_plateau_gets_the_figure(parts):
    model, optim = parts
    optimizer = optim.SGD(model.parameters())
    cycle = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 6)
    nv.fit(model, BATCHES, loss=squared, optimizer=optimizer, epochs=3, scheduler=cycle)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    history = nv.fit(model, BATCHES, loss=squared, optimizer=optimizer, scheduler=plateau, validation=BATCHES)
    assert (cycle.last_epoch, plateau.best) == (6, history["val_loss"][0])


def test_a_nan_loss_stops_before_the_weights_change(parts):
    with pytest.raises(NervureError, match="loss is nan at epoch 1, step 2"):
        fit(parts, [BATCHES[0], (X, Y * np.nan)], epochs=3)
    assert np.isfinite(nv.predict(parts[0], X)).all()


def test_the_bar_shows_on_a_terminal_alone(parts, monkeypatch, capsys):
    fit(parts)
    assert capsys.readouterr() == ("", "")
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    fit(parts, epochs=2, metrics={"[/b]\a": absolute})
    assert "epoch 2/2" in terminal.getvalue()
    assert "[/b] " in terminal.getvalue()


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"batches": (b for b in BATCHES), "epochs": 2}, ArgumentError, "iterator"),
        ({"batches": []}, ArgumentError, "no samples"),
        ({"validation": []}, ArgumentError, "validation gave no samples"),
        ({"batches": (X, Y)}, DTypeError, r"\[\(x, y\)\]"),
        ({"batches": [(X,)]}, DTypeError, "tuple of 1"),
        ({"batches": [(X, Y, [10])]}, ArgumentError, "id 10"),
        ({"batches": [(X, Y, [-1])]}, ArgumentError, "id -1"),
        ({"batches": [(X, Y, [True])]}, ArgumentError, "1 flags"),
        ({"batches": [(X, Y, [0.5])]}, DTypeError, "float64"),
        ({"batches": [(X, Y[:2], [0, 1])]}, ArgumentError, "same rows"),
        ({"loss": lambda output, target: output - target}, ArgumentError, "one number"),
        ({"loss": lambda output, target: 1.0}, ArgumentError, "no gradient"),
        ({"loss": "mse"}, DTypeError, "function"),
        ({"metrics": ["accuracy"]}, DTypeError, "function"),
        ({"metrics": {"loss": absolute}}, ArgumentError, "taken"),
        ({"monitor": "val_loss"}, ArgumentError, "one of loss"),
        ({"metrics": [absolute], "monitor": "absolute"}, ArgumentError, "mode="),
        ({"epochs": 1.5}, ArgumentError, "epochs"),
        ({"patience": 0}, ArgumentError, "patience"),
        ({"scheduler": object()}, ArgumentError, "scheduler"),
    ],
)
def test_bad_arguments(parts, options, error, match):
    with pytest.raises(error, match=match):
        fit(parts, **options)


def test_an_optimizer_must_belong_to_the_model():
    model = nv.nn.Linear(3, 2)
    with pytest.raises(DTypeError, match=r"nervure\.optim"):
        nv.fit(model, BATCHES, loss=squared, optimizer=torch.optim.SGD(torch.nn.Linear(1, 1).parameters()))
    with pytest.raises(ArgumentError, match="none of this model's"):
        nv.fit(model, BATCHES, loss=squared, optimizer=nv.optim.SGD(nv.nn.Linear(1, 1).parameters()))
