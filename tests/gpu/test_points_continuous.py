"""Continuous convolution."""

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch
from nervure._device import faults
from nervure.errors import ArgumentError
from nervure.points._cpu.filter_coordinates import INTERPOLATIONS, MAPPINGS
from nervure.points._gpu import continuous
from tests.conformance.sample import integers, normal, uniform
from tests.gpu.device import DEVICE, HALVES, assert_close, compare, there, waits

SPLITS = np.array([0, 0, 19, 22])
INDEX = np.append(integers(3, 22), [-1] * 2)  # padded, and with a point that is in no row
INPUTS, OUTPUTS = normal(4, 3) / 2, normal(3, 3, seed=1) / 2
INPUTS[0], INPUTS[1] = OUTPUTS[1], OUTPUTS[1] + [0.01, 0.02, -0.4]  # the ball's centre, and near its pole
OFFSET = np.array([0.1, -0.2, 0.3], np.float32)


def convolution(**options):
    def function(filters, x, outputs, inputs, extents, offset, importance, weights, index, splits):
        return nv.points.continuous_conv(
            filters, outputs, extents, offset, inputs, x, importance, index, weights, splits, **options
        )

    return function


def geometry(dtype=np.float32, inputs=INPUTS):
    reals = OUTPUTS, inputs, 1 + uniform(3, 3), OFFSET, uniform(4), uniform(len(INDEX))
    return [*[x.astype(dtype) for x in reals], INDEX, SPLITS]


@pytest.mark.parametrize(
    ("mapping", "interpolation"),
    [
        pytest.param(mapping, interpolation, marks=[pytest.mark.slow] * (i != j))
        for i, mapping in enumerate(MAPPINGS[::-1])
        for j, interpolation in enumerate(INTERPOLATIONS)
    ],
)
def test_each_mapping_in_float64(mapping, interpolation):
    function = convolution(coordinate_mapping=mapping, interpolation=interpolation, normalize=True)
    compare(function, [normal(2, 3, 4, 2, 3), normal(4, 2)], geometry(np.float64), dtype=torch.float64)


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES], ids=str)
def test_several_slabs_of_wide_patches(dtype, monkeypatch):
    monkeypatch.setattr(continuous, "_SLAB_BYTES", 2 * 75 * 72 * dtype.itemsize)
    mapping = MAPPINGS[2 if dtype is torch.float32 else 1]
    function = convolution(align_corners=True, coordinate_mapping=mapping)
    compare(function, [normal(3, 5, 5, 72, 3) / 8, normal(4, 72)], geometry(), dtype=dtype)


@pytest.mark.parametrize("weights", [uniform(len(INDEX)), uniform(0)], ids=["weighted", "counted"])
def test_the_transpose(weights):
    def function(filters, x, outputs, inputs, extents, importance, weights, index, splits):
        return nv.points.continuous_conv_transpose(
            filters, outputs, importance, extents, OFFSET, inputs, x, None, None, None, index, weights,
            splits, coordinate_mapping="identity", normalize=True, interpolation="nearest_neighbor",
        )  # fmt: skip

    constants = [OUTPUTS, INPUTS, 1 + uniform(4, 1), uniform(3), weights, INDEX, SPLITS]
    compare(function, [normal(2, 3, 2, 2, 3), normal(4, 2)], constants)


def test_a_point_without_a_place_spoils_only_its_rows():
    inputs = INPUTS.copy()
    inputs[3, 1] = np.nan
    arrays = [normal(2, 2, 2, 2, 3), normal(4, 2), *geometry(inputs=inputs)]
    arrays[-2] = np.where(np.arange(len(INDEX)) == 20, 3, INDEX)
    (y,) = compare(convolution(), constants=arrays)
    assert y.isnan().any(1).tolist() == [False, False, True]


@pytest.mark.parametrize(("inputs", "outputs"), [(0, 2), (2, 0), (2, 2)])
def test_a_list_without_entries(inputs, outputs):
    reals = OUTPUTS[:outputs], INPUTS[:inputs], uniform(1, 1), OFFSET, uniform(inputs), uniform(0)
    lists = np.zeros(0, int), np.zeros(outputs + 1, int)
    compare(convolution(normalize=True), [normal(2, 2, 2, 2, 3), normal(inputs, 2)], [*reals, *lists])


@pytest.mark.parametrize(
    ("which", "value", "message"),
    [(2, np.nan, "extents must be above 0"), (6, -5, r"neighbors_index\[1\] is -5"), (7, 99, "row_splits")],
)
def test_bad_values_are_reported_and_never_read_through(which, value, message, monkeypatch):
    arrays = [x.copy() for x in geometry()]
    arrays[which][1] = value
    with monkeypatch.context() as late:
        late.setattr(faults, "poll", lambda: None)  # as when the host runs ahead of the device
        operands = [there(x).requires_grad_() for x in (normal(1, 2, 2, 2, 3), normal(4, 2))]
        convolution(normalize=True)(*operands, *map(there, arrays)).sum().backward()
    with pytest.raises(ArgumentError, match=message):
        faults.settle()


@pytest.mark.parametrize("kit", [nv.torch.nn, nv.nn])
def test_the_layer_waits_only_for_the_size_of_its_search(kit):
    tensor, found = torch.tensor if kit is nv.torch.nn else nv.tensor, []
    layer = kit.ContinuousConv(
        2, 3, [2, 2, 2], window_function=lambda r: 1 - r, use_dense_layer_for_center=True
    )
    for device in "cpu", DEVICE:
        layer.to(device).zero_grad()
        x, places = tensor(normal(4, 2)).to(device).requires_grad_(), tensor(INPUTS).to(device)
        with waits() as waited:
            (layer(x, places, places, 2.5) ** 2).sum().backward()
        found.append([torch.tensor(y.grad.cpu().numpy()) for y in (x, layer.kernel)])
    assert len(waited) == 1, waited
    assert_close([*map(there, found[1])], found[0])
