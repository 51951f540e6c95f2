import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import nervure as nv
from nervure.errors import ArgumentError


@pytest.mark.parametrize("engine", ["nervure", "torch"])
def test_rows_and_totals(engine):
    nn = nv.nn if engine == "nervure" else nv.torch.nn
    shared = nn.Linear(4, 4, bias=False)
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 4).requires_grad_(False), shared)
    model.add_module("[/b]", shared)
    found = nv.summary(model, np.ones((5, 2, 3), np.float32))
    assert found.rows == [
        ("0", "Flatten", (5, 6), 0, 0),
        ("1", "Linear", (5, 4), 28, 2 * 5 * 6 * 4 + 5 * 4),
        *[("2", "Linear", (5, 4), 16, 2 * 5 * 4 * 4)] * 2,
    ]
    assert (found.parameters, found.trainable, found.operations) == (44, 16, 580)
    assert "(5, 4)" in str(found)
    assert model.training


def test_products_agree_with_the_counter_of_torch():
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(4, 6, 3, stride=2, groups=2, bias=False),
        nn.ConvTranspose2d(6, 2, (2, 3), stride=2, bias=False),
        nn.Flatten(),
        nn.Linear(144, 3, bias=False),
    )
    x = torch.ones(2, 4, 9, 9)
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert nv.summary(model, x).operations == counter.get_total_flops()


def test_an_unknown_count_is_marked_and_names_stay_text():
    class Odd(nv.nn.Module):
        def forward(self, x):
            return x * 2

    found = nv.summary(nv.nn.Sequential({"[/b]\x1b": Odd()}), np.ones(3))
    assert found.rows[0].operations is None
    assert [cell.strip() for cell in str(found).splitlines()[2].split("|")] == [
        "[/b]",
        "Odd",
        "(3,)",
        "0",
        "?",
    ]


def test_hooks_are_removed_after_a_failure():
    model = nv.nn.Linear(3, 2)
    with pytest.raises(ArgumentError, match=r"\(\.\.\., 3\)"):
        nv.summary(model, np.ones((1, 4), np.float32))
    assert not model._hooked()
