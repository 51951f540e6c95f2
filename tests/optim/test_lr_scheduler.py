import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")

CASES = [
    ("StepLR", {"step_size": 3}),
    ("MultiStepLR", {"milestones": [0, 4, 4, 9], "gamma": 0.5}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("LinearLR", {}),
    ("LinearLR", {"start_factor": 1, "end_factor": 0, "total_iters": 12}),
    ("CosineAnnealingLR", {"T_max": 5, "eta_min": 0.01}),
    ("LambdaLR", {"lr_lambda": [lambda step: 1 / (1 + step), lambda step: 2]}),
    ("OneCycleLR", {"max_lr": [1, 2], "total_steps": 20}),
    (
        "OneCycleLR",
        {"max_lr": 1, "epochs": 3, "steps_per_epoch": 7, "three_phase": True, "anneal_strategy": "linear"},
    ),
    ("ReduceLROnPlateau", {"patience": 1, "cooldown": 2, "min_lr": 0.002}),
    (
        "ReduceLROnPlateau",
        {"mode": "max", "patience": 0, "threshold": 0.2, "threshold_mode": "abs", "factor": 0.5},
    ),
]


def make(package, kind="SGD"):
    groups = [{"params": [package.tensor([1.0], requires_grad=True)], "lr": lr} for lr in (0.1, 0.5)]
    return getattr(package.optim, kind)(groups)


def follow(optimizer, schedulers, steps):
    rows = []
    for step in steps:
        rows.append(
            [(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in optimizer.param_groups]
        )
        for scheduler in schedulers:
            scheduler.step(*[2 + np.sin(step)] * hasattr(scheduler, "best"))
    return rows


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize(
    "chain", [*([case] for case in CASES), CASES[:4], CASES[2:6:3]], ids=lambda c: c[0][0]
)
def test_matches_torch(chain, kind):
    found = []
    for package in (nv, torch):
        optimizer = make(package, kind)
        schedulers = [
            getattr(package.optim.lr_scheduler, name)(optimizer, **options) for name, options in chain
        ]
        found.append(follow(optimizer, schedulers, range(20 if len(chain) == 1 else 6)))
    np.testing.assert_allclose(*found, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(("name", "options"), CASES, ids=[name for name, _ in CASES])
def test_continues_from_a_file(name, options, tmp_path):
    first, second = make(nv), make(nv)
    old, new = (getattr(nv.optim.lr_scheduler, name)(optimizer, **options) for optimizer in (first, second))
    follow(first, [old], range(7))
    nv.io.save([first, old], tmp_path / "state")
    for target, state in zip((second, new), nv.io.load(tmp_path / "state"), strict=True):
        target.load_state_dict(state)
    assert follow(second, [new], range(7, 20)) == follow(first, [old], range(7, 20))


def test_bad_arguments():
    schedules = nv.optim.lr_scheduler
    with pytest.raises(DTypeError, match=r"torch\.optim\.lr_scheduler"):
        schedules.StepLR(make(torch), 1)
    with pytest.raises(ArgumentError, match="step_size"):
        schedules.StepLR(make(nv), 0)
    with pytest.raises(ArgumentError, match="each of 2 groups"):
        schedules.OneCycleLR(make(nv), [1, 2, 3], 10)
    cycle = schedules.OneCycleLR(make(nv), 1, 1)
    cycle.step()
    with pytest.raises(ArgumentError, match="total_steps"):
        cycle.step()
