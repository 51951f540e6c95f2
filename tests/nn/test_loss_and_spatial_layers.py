import pickle

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError
from tests.dense.elementwise import assert_close, normal, to_numpy

both_kits = pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["nervure", "torch"])
SCORES, SHARES = normal(4, 3), np.linspace(0.1, 0.9, 12).reshape(4, 3)
LABELS, WEIGHT = np.array([2, 0, 1, 1]), np.array([1, 2, 0.5])


@both_kits
@pytest.mark.parametrize(
    ("name", "options", "input", "target"),
    [
        ("CrossEntropyLoss", {}, SCORES, LABELS),
        ("CrossEntropyLoss", {"weight": WEIGHT, "ignore_index": 0, "label_smoothing": 0.1}, SCORES, LABELS),
        ("NLLLoss", {"weight": WEIGHT, "reduction": "none"}, SCORES, LABELS),
        ("MSELoss", {"reduction": "sum"}, SCORES, SHARES),
        ("L1Loss", {}, SCORES, SHARES),
        ("BCELoss", {"weight": WEIGHT}, SHARES, SHARES**2),
        ("BCEWithLogitsLoss", {"pos_weight": WEIGHT}, SCORES, SHARES),
    ],
)
def test_losses_match_pytorchs(kit, name, options, input, target):
    ours = pickle.loads(pickle.dumps(getattr(kit, name)(**options)))
    theirs = getattr(torch.nn, name)(**{k: torch.tensor(v) if v is WEIGHT else v for k, v in options.items()})
    expected = theirs(torch.tensor(input), torch.tensor(target)).numpy()
    assert_close(to_numpy(ours(input, target)), expected, np.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert f"reduction={theirs.reduction!r}" in repr(ours)


@both_kits
def test_a_mask_leaves_samples_out(kit):
    loss, mask = kit.CrossEntropyLoss(), LABELS > 0
    assert loss(SCORES, LABELS, mask).item() == pytest.approx(loss(SCORES[mask], LABELS[mask]).item())


@both_kits
def test_spatial_softmax_trains_its_temperature(kit):
    layer, x = kit.SpatialSoftmax(0.5, dtype=np.float64), normal(2, 3, 4, 5)
    layer(x).sum().backward()
    above, below = (nv.dense.spatial_softmax(x, 0.5 + step).sum() for step in (1e-6, -1e-6))
    assert layer.temperature.grad.item() == pytest.approx((above - below) / 2e-6)
    fixed = kit.SpatialSoftmax(0.5, False)
    assert (list(layer.state_dict()), list(fixed.state_dict())) == (["temperature"], [])
    assert_close(to_numpy(fixed(x)), to_numpy(layer(x)), np.float64)


@both_kits
def test_roi_align_passes_its_settings_on(kit):
    x, boxes = normal(1, 2, 6, 6), np.array([[0, 1, 2, 9, 7]])
    out = kit.RoIAlign((2, 3), 0.5, 2, True)(x, boxes)
    np.testing.assert_array_equal(to_numpy(out), nv.dense.roi_align(x, boxes, (2, 3), 0.5, 2, True))


def test_bad_settings_fail_when_the_layer_is_built():
    with pytest.raises(ArgumentError, match="MSELoss: reduction must be"):
        nv.nn.MSELoss(reduction="average")
    with pytest.raises(ArgumentError, match="temperature must be positive"):
        nv.nn.SpatialSoftmax(0)
