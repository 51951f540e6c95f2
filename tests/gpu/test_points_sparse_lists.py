"""Open3D's sparse convolutions: on a neighbour list, and between clouds of positions."""

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch
from nervure._device import faults
from nervure.errors import ArgumentError, DTypeError
from nervure.points import RaggedTensor, _sparse_neighbours
from nervure.points._gpu import sparse
from nervure.points._sparse_positions import convolve_positions
from tests.conformance.sample import integers, normal, uniform
from tests.gpu.device import DEVICE, HALVES, assert_close, compare, there, waits

LENGTHS = [0, 9, *[1, 2, 0] * 11]
SPLITS = np.cumsum([0, *LENGTHS])
INDEX = np.append(integers(6, SPLITS[-1]), [-1] * 3)  # padded, and with a point that is in no row
MEMBERS = np.append(integers(2, SPLITS[-1], seed=1) * 2, [99] * 3).astype(np.uint8)
WEIGHTS = uniform(len(INDEX))


def convolved(filters, x, index, members, splits, weights=None, importance=None):
    return nv.points.sparse_conv(filters, x, importance, index, members, weights, splits, weights is not None)


@pytest.mark.parametrize(("dtype", "channels"), [(torch.float32, 3), *[(x, 64) for x in HALVES]], ids=str)
def test_a_weighted_list_with_repeats_and_padding(dtype, channels, monkeypatch):
    monkeypatch.setattr(sparse, "_SHORTEST_PIECE", 16)
    arrays = [normal(3, channels, channels + 8) / channels, normal(7, channels)]
    compare(convolved, arrays, [INDEX, MEMBERS, SPLITS, WEIGHTS, uniform(7)], dtype=dtype)


def test_a_plain_list_in_float64():
    compare(convolved, [normal(3, 2, 4), normal(7, 2)], [INDEX, MEMBERS, SPLITS], dtype=torch.float64)


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS[:0]], ids=["weighted", "counted"])
def test_the_transpose_is_normalised_by_input(weights):
    def function(filters, x, importance, index, members, weights, splits):
        return nv.points.sparse_conv_transpose(
            filters, importance, x, None, None, None, index, members, weights, splits, True
        )

    constants = [uniform(len(LENGTHS)), INDEX, MEMBERS, weights, SPLITS]
    compare(function, [normal(3, 2, 4), normal(7, 2)], constants)


@pytest.mark.parametrize(("inputs", "outputs", "padding"), [(0, 2, 0), (0, 2, 3), (3, 0, 2), (3, 2, 2)])
def test_a_list_without_entries(inputs, outputs, padding):
    lists = [np.full(padding, -1), np.zeros(padding, int), np.zeros(outputs + 1, int), uniform(padding)]
    compare(convolved, [normal(3, 2, 4), normal(inputs, 2)], lists)


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("inputs", "lists", "message"),
    [
        (7, (changed(INDEX, 4, 7), MEMBERS, SPLITS), r"neighbors_index\[4\] is 7"),
        (7, (changed(INDEX, -1, 0), MEMBERS, SPLITS), "padding"),
        (7, (INDEX, changed(MEMBERS, 2, 3), SPLITS), r"neighbors_kernel_index\[2\] is 3"),
        (7, (INDEX, MEMBERS, changed(SPLITS, 3, 2**40)), "neighbors_row_splits"),
        (0, (INDEX, MEMBERS, SPLITS), "index into nothing"),
    ],
)
def test_a_bad_list_is_reported_and_never_read_through(inputs, lists, message, monkeypatch):
    with monkeypatch.context() as late:
        late.setattr(faults, "poll", lambda: None)  # as when the host runs ahead of the device
        arrays = [there(x).requires_grad_() for x in (normal(3, 2, 4), normal(inputs, 2))]
        convolved(*arrays, *map(there, (*lists, WEIGHTS))).sum().backward()
    with pytest.raises(ArgumentError, match=message):
        faults.settle()


def test_a_list_of_floats_is_refused():
    with pytest.raises(DTypeError, match="neighbors_index must hold integers"):
        convolved(*map(there, (normal(3, 2, 4), normal(7, 2), INDEX * 1.0, MEMBERS, SPLITS)))


def cloud(kind, count, seed=0):
    places = integers(3, count, 3, seed=seed) + (normal(count, 3, seed=seed) / 3 if kind == "loose" else 0.5)
    return (places[integers(3, count)] if kind != "lattice" else places).astype(np.float32) * np.float32(0.3)


@pytest.mark.parametrize(
    ("kind", "count", "transposed"),
    [("lattice", 12, False), ("repeated", 12, True), ("loose", 12, False), ("lattice", 0, True)],
)
def test_between_clouds(kind, count, transposed):
    def function(x, kernel, bias, inputs, outputs, importance, splits, offset):
        ragged = (RaggedTensor(y, splits) for y in (x, inputs, outputs))
        return convolve_positions(
            "SparseConv", *ragged, 0.3, importance, kernel, bias, offset, True, transposed
        )

    clouds = cloud(kind, count), cloud(kind, count, 1)
    constants = [*clouds, uniform(count), np.array([0, count // 3, count]), np.full(3, -0.5)]
    compare(function, [normal(count, 2), normal(2, 2, 2, 2, 3), normal(3)], constants, most_waits=None)


def test_points_on_the_border_of_a_cell_go_the_cpus_way():
    def function(x, kernel, inputs, outputs):
        return convolve_positions(
            "SparseConv", x, inputs, outputs, 0.1, None, kernel, None, np.zeros(3), False, False
        )

    clouds = [(integers(6, 9, 3, seed=seed) * 0.05 + 7).astype(np.float32) for seed in (0, 1)]
    compare(function, [normal(9, 2), normal(2, 2, 2, 2, 3)], clouds, most_waits=None)


@pytest.mark.parametrize("kit", [nv.torch.nn, nv.nn])
def test_a_layer_knows_its_positions_again_without_a_wait(kit, monkeypatch):
    built, merge = [], _sparse_neighbours._by_merge
    tensor = torch.tensor if kit is nv.torch.nn else nv.tensor
    layer, (x, places) = (
        kit.SparseConv(2, 3, [1] * 3, normalize=True),
        map(tensor, (normal(9, 2), cloud("lattice", 9))),
    )
    expected = [layer(x, y, y, 0.3).detach().numpy() for y in (places, places * 0)]
    monkeypatch.setattr(_sparse_neighbours, "_by_merge", lambda *given: built.append(1) or merge(*given))
    layer, x, places, size = (y.to(DEVICE) for y in (layer, x, places, tensor(0.3)))
    layer(x, places, places, size).sum().backward()
    with waits() as found:
        y = layer(x, places, places, size)
        y.sum().backward()
    assert (found, built) == ([], [1])
    places *= 0
    for got, wanted in zip((y, layer(x, places, places, size)), expected, strict=True):
        np.testing.assert_allclose(got.detach().cpu().numpy(), wanted, atol=1e-6)


def test_positions_on_the_host_serve_features_on_the_device():
    layer, x, places = (
        nv.torch.nn.SparseConv(2, 3, [2] * 3, normalize=True),
        normal(9, 2),
        cloud("lattice", 9),
    )
    expected = layer(x, places, places, 0.3, uniform(9))
    assert_close(layer.to(DEVICE)(there(x), places, places, 0.3, uniform(9)), expected)


def test_a_hidden_write_to_positions_is_reported():
    layer, x = nv.torch.nn.SparseConv(2, 3, [1] * 3).to(DEVICE), there(normal(9, 2))
    places = there(cloud("lattice", 9))
    layer(x, places, places, 0.3)
    places.data[0] += 3
    with pytest.raises(ArgumentError, match="positions were changed"):  # noqa: PT012
        layer(x, places, places, 0.3)
        faults.settle()
