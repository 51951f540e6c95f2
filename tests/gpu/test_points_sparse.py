"""Voxel sets, kernel maps, and the convolutions and pools that run on them."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch
from nervure._device import faults
from nervure.errors import ArgumentError, HostFallbackWarning
from nervure.points import Voxelization, VoxelSet, VoxelTensor
from nervure.points._gpu import sparse, sparse_pool
from nervure.points._sparse_lattice import Window
from tests.conformance.sample import normal
from tests.gpu.device import DEVICE, HALVES, assert_close, compare, there, waits

slow = pytest.mark.slow


def cells(count, side=6, seed=0):
    """Distinct, in no order, and on both sides of the origin."""
    chosen = np.random.default_rng(seed).choice(side**3, count, replace=False)
    return np.stack(np.unravel_index(chosen, (side,) * 3), 1) - 2


def same_structure(got, expected):
    for mine, theirs in zip(got, expected, strict=True):
        assert_close(mine, torch.tensor(theirs))


WINDOWS = [
    Window((3, 1, 3), (1, 1, 1), (1, 0, 1)),
    Window((2, 2, 2), (2, 2, 2), (0, 1, 0)),
    Window((1, 3, 2), (3, 2, 1), (0, 1, 3), (1, 1, 2)),
]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("count", "window"),
    [(600, WINDOWS[0]), (1, WINDOWS[1]), (0, WINDOWS[1]), *[(90, x) for x in WINDOWS[1:]]],
)
def test_sets_and_maps_are_the_cpus(count, window, transposed):
    given, splits = cells(count, 12) + 2**39 // 4, np.array([0, count // 3, count // 3, count])
    found = []
    for fine in VoxelSet(there(given), there(splits)), VoxelSet(given, splits):
        other = fine._reached("test", window, transposed)
        pairs = other._map_to("test", fine, window) if transposed else fine._map_to("test", other, window)
        lists = fine.coordinates, other.coordinates, other.row_splits, pairs.shares(4)
        found.append([*lists, *pairs.forward[:5], *pairs.backward[:5], *fine._map_to_items.backward])
    same_structure(*found)


def test_points_on_a_border_fall_in_the_cpus_voxels():
    points, splits = cells(200, 40) * 0.1, [0, 50, 200]
    got, expected = Voxelization(there(points), 0.3, splits), Voxelization(points, 0.3, splits)
    same_structure([got.index, got.voxels.coordinates], [expected.index, expected.voxels.coordinates])


def test_a_box_too_large_to_number_goes_to_the_host():
    given = np.array([[2**40, -(2**40), 2**40], [-(2**40), 2**40, 0], [2**40, -(2**40), 2**40 - 1]])
    with pytest.warns(HostFallbackWarning, match="over 2..62 cells"):
        compare(
            lambda x, w, at: nv.points.submanifold_conv3d(VoxelTensor(x, at), w).features,
            [normal(3, 2), normal(1, 1, 3, 2, 2)], [given], most_waits=None,
        )  # fmt: skip


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VoxelSet(there(cells(5)[[0, 1, 2, 1]])), r"coordinates\[1\] and coordinates\[3\] are both"),
        (lambda: VoxelSet(there(np.array([[0, 0, 2**64 - 1]], np.uint64))), "not within 2..40 voxels"),
        (lambda: VoxelSet(there(cells(5)), there(np.array([0, 6, 5]))), "must never decrease"),
        (lambda: Voxelization(there(np.array([[0, np.nan, 0]])), 1), r"points\[0\] is"),
        (lambda: Voxelization(there(normal(4, 3)), there(np.zeros(3))), "positive numbers"),
        (lambda: VoxelSet(there(cells(1) * 0 + 2**40))._reached("test", WINDOWS[1], True), "beyond"),
    ],
)
def test_bad_voxels_get_the_cpus_error(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


def test_operands_on_other_voxels_are_reported():
    x, y, z = (
        VoxelTensor(there(normal(n, 2)), there(cells(n, seed=seed))) for n, seed in [(5, 0), (5, 1), (4, 0)]
    )
    with pytest.raises(ArgumentError, match="same voxels"):
        x + z
    with pytest.raises(ArgumentError, match="same voxels"):  # noqa: PT012
        x + y
        faults.settle()


def on(voxels, function):
    """`function` of a tensor on `voxels`, which follow the features to their device."""
    return lambda x, *others: function(VoxelTensor(x, voxels), *others).features


@pytest.mark.parametrize(
    ("dtype", "inputs", "outputs"),
    [
        (torch.float32, 3, 5),
        (torch.float32, 80, 72),
        *[(x, 128, 136) for x in HALVES],
        (torch.float64, 33, 40),
    ],
    ids=str,
)
def test_submanifold_convolution_waits_only_to_build(dtype, inputs, outputs, monkeypatch):
    monkeypatch.setattr(sparse, "_SHORTEST_PIECE", 128 if inputs > 3 else 32)
    monkeypatch.setattr(sparse, "_TALL_FROM", 100)
    function = on(VoxelSet(cells(140)), nv.points.submanifold_conv3d)
    arrays = [normal(140, inputs), normal(1, 1, 3, inputs, outputs) / inputs, normal(outputs)]
    compare(function, arrays, dtype=dtype, most_waits=2)
    if inputs == 3:
        compare(function, arrays, order=2)


@pytest.mark.parametrize("count", [0, 1, 70])
def test_strided_convolution_and_back(count):
    def function(x, down, bias, up):
        return nv.points.sparse_conv_transpose3d(
            nv.points.sparse_conv3d(x, down, bias, 2), up, None, 2, onto=voxels
        )

    voxels = VoxelSet(cells(count), [0, count // 2, count])
    arrays = [normal(count, 3), normal(2, 1, 2, 3, 4), normal(4), normal(2, 1, 2, 4, 2)]
    compare(on(voxels, function), arrays, most_waits=6)
    assert len(voxels._copy._maps) == 1  # the way back is the same map


def test_an_output_that_meets_nothing_is_the_bias():
    far = VoxelSet(np.concatenate([cells(70) + 100, cells(3)]))
    function = on(VoxelSet(cells(9)), lambda x, w, b: nv.points.sparse_conv3d(x, w, b, onto=far))
    compare(function, [normal(9, 3), normal(1, 1, 2, 3, 4), normal(4)], most_waits=2)


def test_tiles_skip_the_taps_that_their_rows_lack():
    rods = np.array([[3 * rod, 0, z] for rod in range(32) for z in range(2)])
    mixed = np.concatenate([rods, rods[:, [0, 2, 1]] + [0, 5, 0]])
    voxels = VoxelSet(there(mixed))
    pairs = voxels._map_to("test", voxels, Window((1, 3, 3), (1, 1, 1), (0, 1, 1))).forward
    assert sparse.plans.tiles(pairs, 32).counts.tolist() == [2] * 4  # in spatial order, each would take 5


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES, pytest.param(torch.float64, marks=slow)], ids=str)
def test_pooling_whole_items_in_a_tree_of_pieces(reduce, dtype, monkeypatch):
    monkeypatch.setattr(sparse_pool, "_PIECE", 4)
    voxels, x = VoxelSet(cells(60), [0, 0, 48, 48, 49, 60]), (normal(60, 3) - 3).round()  # many ties
    for most_waits in 2, 0:
        compare(
            lambda x: nv.points.sparse_global_pool(VoxelTensor(x, voxels), reduce), [x], dtype=dtype,
            most_waits=most_waits, order=1 if most_waits or dtype in HALVES else 2,
        )  # fmt: skip


def test_the_first_nan_is_the_maximum(monkeypatch):
    monkeypatch.setattr(sparse_pool, "_PIECE", 4)
    x, found = torch.tensor(normal(20, 2)), []
    x[[5, 17], 0], x[:, 1] = torch.nan, -torch.inf
    for x in x.clone().requires_grad_(), there(x).requires_grad_():  # noqa: B020
        y = nv.points.sparse_global_pool(VoxelTensor(x, cells(20)), "max")
        found.append([y, *torch.autograd.grad(y.sum(), x)])
    assert_close(*found[::-1])


@pytest.mark.parametrize("pool", [nv.points.sparse_max_pool3d, nv.points.sparse_avg_pool3d])
@pytest.mark.parametrize(("count", "channels"), [(0, 3), (12, 136)])
def test_pooling_windows_that_overlap(pool, count, channels):
    function = on(VoxelSet(cells(count, 3)), lambda x: pool(x, (1, 1, 3), (1, 1, 2), 1))
    compare(function, [normal(count, channels).round()], most_waits=6)


def test_moving_there_and_back():
    points, x = normal(30, 3) * 2, torch.tensor(normal(30, 2), requires_grad=True)
    grid = Voxelization(points, 1, [0, 10, 30])
    tensor, moved = grid.to_voxels(x), grid.to(DEVICE)
    assert moved.to(DEVICE) is moved
    assert_close(moved.to_points(tensor.to(DEVICE)), grid.to_points(tensor))
    assert_close(grid.to_points(grid.to_voxels(there(x))), grid.to_points(tensor))
    assert torch.autograd.grad(tensor.to(DEVICE).features.sum(), x)[0].sum() == pytest.approx(
        2 * len(grid.voxels)
    )
    for back in (
        moved.to("cpu"),
        pickle.loads(pickle.dumps(moved)).to("cpu"),
        pickle.loads(pickle.dumps(grid)),
    ):
        assert back._map._copy is None
        np.testing.assert_array_equal(back.voxels.coordinates, grid.voxels.coordinates)
        torch.testing.assert_close(back.to_voxels(x).features, tensor.features)
    moved.voxels.coordinates.zero_()
    same_structure([moved.voxels.coordinates], [grid.voxels.coordinates])


def test_a_batchs_plans_are_freed_with_it():
    gc.disable()
    try:
        x = VoxelTensor(there(normal(9, 2)), there(cells(9)))
        nv.points.submanifold_conv3d(x, there(normal(1, 1, 3, 2, 2)))
        table = weakref.ref(sparse.plans.tiles(next(iter(x.voxels._maps.values())).forward, 64).sources)
        assert table() is not None
        del x
        assert table() is None
    finally:
        gc.enable()


def test_structure_from_inference_serves_training():
    voxels, x = VoxelSet(there(cells(9))), there(normal(9, 2)).requires_grad_()
    with torch.inference_mode():
        nv.points.sparse_global_pool(VoxelTensor(x, voxels))
    nv.points.sparse_global_pool(VoxelTensor(x, voxels)).sum().backward()
    assert_close(x.grad, torch.full((9, 2), 1 / 9))


@pytest.mark.parametrize("kit", [nv.torch.models, pytest.param(nv.models, marks=slow)])
def test_the_unet_trains_without_a_wait(kit):
    given = np.stack([np.zeros(12, int), np.arange(12) % 2, np.arange(12) // 2], 1)
    tensor = torch.tensor if kit is nv.torch.models else nv.tensor
    here, model = kit.SparseUNet(3, 2, (4, 8)), kit.SparseUNet(3, 2, (4, 8))
    model.load_state_dict(here.state_dict())
    model, voxels, x = model.to(DEVICE), VoxelSet(there(given)), tensor(normal(12, 3))
    (here(given, x) ** 2).sum().backward()
    x = x.to(DEVICE)
    model(voxels, x)
    with waits() as found:
        (model(voxels, x) ** 2).sum().backward()
    assert not found
    for mine, theirs in zip(model.parameters(), here.parameters(), strict=True):
        # Batch norm over three voxels magnifies rounding.
        np.testing.assert_allclose(mine.grad.cpu().numpy(), theirs.grad.numpy(), rtol=2e-3, atol=2e-3)
