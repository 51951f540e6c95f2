import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError
from tests.dense.elementwise import assert_close, normal, to_numpy

both_kits = pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["nervure", "torch"])


@both_kits
@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("BatchNorm1d", (4,), (5, 4)),
        ("BatchNorm1d", (4, 1e-3, None), (5, 4, 3)),
        ("BatchNorm2d", (4, 1e-3, 0.5, False), (2, 4, 5, 5)),
        ("BatchNorm3d", (4, 1e-3, 0.5, True, False), (2, 4, 2, 2, 2)),
        ("InstanceNorm1d", (4,), (4, 6)),
        ("InstanceNorm2d", (4, 1e-3, 0.5, True, True), (2, 4, 3, 3)),
        ("InstanceNorm3d", (4,), (2, 4, 2, 2, 2)),
        ("GroupNorm", (2, 4), (2, 4, 3)),
        ("LayerNorm", ((4, 3),), (2, 4, 3)),
        ("LayerNorm", (3, 1e-3, True, False), (2, 4, 3)),
        ("RMSNorm", (3,), (2, 4, 3)),
        ("MaxPool1d", (2, 1, 1, 2), (4, 9)),
        ("MaxPool2d", (2,), (2, 4, 6, 6)),
        ("MaxPool3d", (2, None, 0, 2, False, True), (1, 2, 6, 6, 6)),
        ("AvgPool1d", (3, 2, 1, True, False), (4, 9)),
        ("AvgPool2d", (2,), (2, 4, 6, 6)),
        ("AvgPool3d", (2, 1, 0, False, True, 3), (1, 2, 3, 3, 3)),
        ("AdaptiveMaxPool2d", ((2, None),), (4, 5, 3)),
        ("AdaptiveAvgPool2d", (1,), (2, 4, 5, 3)),
    ],
)
def test_layers_match_pytorchs_in_training_and_evaluation(kit, name, arguments, shape):
    ours, theirs = (getattr(home, name)(*arguments).double() for home in (kit, torch.nn))
    for mode in (True, True, False):
        x = normal(*shape) * (1 + mode) + 1
        assert_close(to_numpy(ours.train(mode)(x)), to_numpy(theirs.train(mode)(torch.tensor(x))), np.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        if not (name.startswith("Instance") and key == "num_batches_tracked"):  # which PyTorch leaves at 0
            np.testing.assert_allclose(to_numpy(ours.state_dict()[key]), value, rtol=1e-13)


@both_kits
def test_a_refused_batch_leaves_the_running_statistics_alone(kit):
    layer = kit.BatchNorm2d(3)
    with pytest.raises(ArgumentError, match=r"BatchNorm2d: input must be \(N, C, H, W\), got shape \(2, 3\)"):
        layer(np.ones((2, 3), np.float32))
    with pytest.raises(ArgumentError, match="more than one value"):
        layer(np.ones((1, 3, 1, 1), np.float32))
    assert (layer.num_batches_tracked.item(), layer.running_var.tolist()) == (0, [1, 1, 1])


@both_kits
def test_a_layer_may_run_twice_before_the_backward_pass(kit):
    layer, x = kit.BatchNorm1d(3).double(), normal(5, 3)
    (layer(x) + layer(x * 2)).sum().backward()
    assert layer.bias.grad.tolist() == [10, 10, 10]


@pytest.mark.parametrize("momentum", [0.1, None])
def test_a_compiled_batch_norm_keeps_its_statistics(momentum):
    ours, theirs = (home.BatchNorm1d(3, momentum=momentum).double() for home in (nv.torch.nn, torch.nn))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for seed in range(2):
        x = torch.tensor(normal(5, 3, seed=seed))
        torch.testing.assert_close(compiled(x), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
