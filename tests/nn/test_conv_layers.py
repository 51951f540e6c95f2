import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError
from tests.dense.elementwise import assert_close, derivatives, normal

LAYERS = [
    ("Conv1d", (4, 6, 3), {"stride": 2, "bias": False}),
    ("Conv2d", (4, 6, (3, 2)), {"padding": (1, 2), "dilation": 2, "groups": 2}),
    ("Conv3d", (4, 2, 3), {"padding": "same"}),
    *[("Conv2d", (4, 6, 3), {"padding": (2, 1), "padding_mode": m}) for m in ("reflect", "replicate")],
    ("Conv1d", (4, 6, 4), {"padding": "same", "padding_mode": "circular"}),
    ("ConvTranspose1d", (4, 6, 3), {"stride": 2, "output_padding": 1}),
    ("ConvTranspose2d", (4, 6, 3), {"padding": 1, "groups": 2}),
    ("ConvTranspose3d", (4, 2, 2), {"stride": (1, 2, 1), "bias": False}),
]


@pytest.mark.parametrize(("name", "arguments", "options"), LAYERS, ids=str)
def test_layers_start_print_and_compute_as_pytorchs(name, arguments, options):
    layers = []
    for kit in (torch.nn, nv.torch.nn, nv.nn):
        torch.manual_seed(0)
        layers.append(getattr(kit, name)(*arguments, **options))
    theirs, twin, ours = layers
    torch.testing.assert_close(twin.state_dict(), theirs.state_dict())
    assert repr(ours) == repr(theirs)
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    x = normal(2, 4, *[5] * int(name[-2]), dtype=np.float32)
    expected = derivatives(theirs, [x], torch.tensor)
    for layer, tensor in ((ours, nv.tensor), (twin, torch.tensor)):
        for got, want in zip(derivatives(layer, [x], tensor), expected, strict=True):
            assert_close(got, want, np.float32)


def test_output_size_chooses_the_output_padding():
    layer, x = nv.nn.ConvTranspose2d(2, 3, 3, stride=2), np.ones((1, 2, 4, 4), np.float32)
    assert layer(x, output_size=(10, 9)).shape == layer(x, output_size=(1, 3, 10, 9)).shape == (1, 3, 10, 9)
    with pytest.raises(ArgumentError, match=r"output_size must be from \[9, 9\] to \[10, 10\]"):
        layer(x, output_size=(11, 9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 3}, "groups=3 must divide in_channels=4"),
        ({"padding_mode": "wrap"}, "padding_mode must be 'zeros' or"),
        ({"padding": "same", "stride": 2}, "needs a stride of 1"),
        ({"padding": 5, "padding_mode": "reflect"}, "needs at least 6 positions"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ArgumentError, match=message):
        nv.nn.Conv2d(4, 6, 3, **options)(np.ones((1, 4, 5, 5), np.float32))
