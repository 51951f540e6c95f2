import random

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._runtime.random import generator
from nervure.errors import FileError, NervureError

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((22, 3), np.float32), RNG.standard_normal((22, 2), np.float32)


class Killed(Exception):
    pass


def build(nn, draw, width):
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(3, width), nn.Linear(width, 2)
            self.register_buffer("level", np.zeros(1, np.float32))

        def forward(self, x):
            if self.training:
                self.level += 0.01
                x = x + self._array(draw())
            return self.second(abs(self.first(x))) + self.level

    return Noisy()


class Shuffled:
    """A user's loader, without a length, which draws from the global generators as it goes."""

    def __iter__(self):
        for rows in np.array_split(np.random.permutation(22), 5):  # noqa: NPY002
            yield X[rows] + np.float32(random.random()), Y[rows]


def train(kind, path, *, seed=0, kill_at=None, width=4, lr=0.01, scheduled=True, poison=None, **options):
    for seeder in (nv.manual_seed, torch.manual_seed, random.seed, np.random.seed):
        seeder(seed)
    if kind.startswith("torch"):
        model, optim = build(nv.torch.nn, lambda: torch.rand(3), width), torch.optim
        own = torch.Generator().manual_seed(seed) if kind == "torch-generator" else None
        batches = torch.utils.data.DataLoader(list(zip(X, Y, strict=True)), 5, shuffle=True, generator=own)
    else:
        model, optim = build(nv.nn, lambda: generator().random(3, np.float32), width), nv.optim
        batches = (
            Shuffled()
            if kind == "custom"
            else nv.data.DataLoader(
                list(zip(X, Y, strict=True)),
                5,
                shuffle=True,
                transform=lambda b: (b[0] + generator().random(), b[1]),
            )
        )
    optimizer, steps = optim.Adam(model.parameters(), lr), iter(range(1, 100))

    def loss(output, target):
        value = ((output - target) ** 2).mean()
        if model.training and next(steps) == kill_at:
            if poison is None:
                raise Killed
            return poison(value)
        return value

    history = nv.fit(
        model, batches, loss=loss, optimizer=optimizer, checkpoint=path,
        validation=nv.data.DataLoader((X, -Y), 7, shuffle=True),
        scheduler=optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 40) if scheduled else None,
        **{"epochs": 8, "patience": 3, **options},
    )  # fmt: skip
    weights = {name: value.numpy().tobytes() for name, value in model.state_dict().items()}
    return dict(history), history.steps, history.best_epoch, history.stopped, weights


KINDS = ["loader", "custom", "torch", "torch-generator"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stops", [[3], [5], [7, 8, 15], [40]], ids=str)
def test_stop_then_resume_gives_the_same_bits(kind, stops, tmp_path):
    for seed, stop in enumerate(stops):  # only the first seed may matter
        train(kind, tmp_path / "run", seed=seed, max_steps=stop)
    assert train(kind, tmp_path / "run", seed=99) == train(kind, None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("every", [None, 2])
def test_a_crash_loses_only_the_steps_since_the_checkpoint(kind, every, tmp_path):
    with pytest.raises(Killed):
        train(kind, tmp_path / "run", kill_at=10, checkpoint_steps=every)
    assert nv.io.load(tmp_path / "run")["totals"]["steps"] == (8 if every else 5)
    assert train(kind, tmp_path / "run", seed=99) == train(kind, None)


def test_runs_with_no_time_still_get_to_the_end(tmp_path):
    for _ in range(10):
        last = train("loader", tmp_path / "run", epochs=2, max_seconds=0)
    assert last == train("loader", None, epochs=2)


@pytest.mark.parametrize("kind", ["loader", "torch"])
@pytest.mark.parametrize(
    ("poison", "match"),
    [
        (lambda loss: loss * np.inf, "loss is inf at epoch 2, step 8"),
        (lambda loss: (loss * 0) ** 0.5, "not finite at epoch 2, step 8"),  # only the gradient is NaN
    ],
)
def test_divergence_leaves_the_last_good_checkpoint(kind, poison, match, tmp_path):
    with pytest.raises(NervureError, match=match):
        train(kind, tmp_path / "run", kill_at=8, poison=poison, checkpoint_steps=1)
    assert train(kind, tmp_path / "run") == train(kind, None)


@pytest.mark.parametrize("kind", ["loader", "torch"])
def test_a_new_rate_is_used_or_refused_but_never_ignored(kind, tmp_path):
    train(kind, tmp_path / "plain", epochs=1, scheduled=False)
    assert train(kind, tmp_path / "plain", epochs=2, lr=0.002, scheduled=False)[0]["lr"] == [0.01, 0.002]
    train(kind, tmp_path / "scheduled", epochs=1)
    with pytest.raises(FileError, match=r"lr=0\.01"):
        train(kind, tmp_path / "scheduled", lr=0.002)


def test_another_file_is_refused_and_left_alone(tmp_path):
    train("loader", tmp_path / "run", epochs=1)
    nv.io.save({"w": X}, tmp_path / "weights")
    (tmp_path / "notes").write_text("notes")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for kind, name, options, match in [
        ("loader", "run", {"width": 5}, "first.weight"),
        ("loader", "run", {"scheduled": False}, "scheduler"),
        ("torch", "run", {}, "engine"),
        ("loader", "weights", {}, "not a checkpoint"),
        ("loader", "notes", {}, "not a safetensors"),
        ("loader", "notes/run", {}, "cannot be opened"),
    ]:
        with pytest.raises(FileError, match=match):
            train(kind, tmp_path / name, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
