"""Sparse and continuous convolutions of half-precision features, against float64."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import nervure as nv
from nervure._runtime.precision import BFLOAT16, FLOAT16
from nervure.points import VoxelSet, VoxelTensor
from tests.blas.whole_numbers import HALVES, assert_rounded_once, whole
from tests.points.test_continuous import neighbour_list, sampled
from tests.points.test_sparse_conv import by_entry, listing
from tests.points.test_voxel_tensor import at, cloud, dense

each_half = pytest.mark.parametrize("dtype", HALVES)


@each_half
@pytest.mark.parametrize(("inputs", "outputs"), [(13, 15), pytest.param(3, 37, marks=pytest.mark.slow)])
@pytest.mark.parametrize("sizes", [[600, 0, 600], [0]], ids=str)
def test_voxels(dtype, inputs, outputs, sizes):
    voxels = VoxelSet(*cloud(sizes))

    def ours(x, weight, bias):
        return nv.points.submanifold_conv3d(VoxelTensor(x, voxels), weight, bias).features

    def theirs(x, weight, bias):
        return at(F.conv3d(dense(voxels, x), weight.permute(4, 3, 0, 1, 2), bias, padding=1), voxels)

    arrays = whole(len(voxels), inputs), whole(3, 3, 3, inputs, outputs, seed=1), whole(outputs)
    assert_rounded_once(ours, theirs, arrays, dtype, {2: torch.float32}, second=True)


@each_half
def test_a_neighbour_list(dtype):
    lists, owners = listing(7, 9, 3000, (13, 15))
    weights = lists["neighbors_importance"]
    lists |= {"neighbors_importance": weights.float()}

    def ours(filters, x):
        return nv.points.sparse_conv(**lists | {"filters": filters, "inp_features": x}, inp_importance=None)

    def theirs(filters, x):
        return by_entry(lists | {"filters": filters, "inp_features": x}, owners, weights)

    assert_rounded_once(ours, theirs, (whole(2, 3, 13, 15), whole(9, 13, seed=1)), dtype)


def test_nan_and_infinity_reach_only_their_outputs():
    x = np.ones((3, 13), BFLOAT16)
    x[0, -1], x[2, 0] = np.nan, np.inf
    lists = np.arange(3), np.zeros(3, int), None, np.arange(4)
    got = nv.points.sparse_conv(np.ones((1, 13, 15), BFLOAT16), x, None, *lists)
    np.testing.assert_array_equal(got.astype(float), np.tile([[np.nan], [13], [np.inf]], 15))


@each_half
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_pooling(dtype, reduce):
    voxels = VoxelSet(*cloud([512, 512]))
    x = whole(1024, 3)
    x[[5, 700]] = 9  # so that no maximum is tied

    def theirs(x):
        return getattr(x.reshape(2, 512, 3), "amax" if reduce == "max" else reduce)(1)

    assert_rounded_once(
        lambda x: nv.points.sparse_global_pool(VoxelTensor(x, voxels), reduce), theirs, [x], dtype
    )


def test_pooling_over_several_blocks_of_outputs():
    voxels = VoxelSet(*cloud([600, 600, 600]))
    x = whole(len(voxels), 3)
    got, want = (
        nv.points.sparse_max_pool3d(VoxelTensor(x.astype(d), voxels), 3, 1, 1) for d in (BFLOAT16, "d")
    )
    np.testing.assert_array_equal(got.features.astype(float), want.features)


def test_a_float16_mean_does_not_overflow():
    x = VoxelTensor(np.full((600, 1), 1000, FLOAT16), *cloud([600]))
    assert nv.points.sparse_global_pool(x).tolist() == [[1000]]


@each_half
@pytest.mark.parametrize(("real", "origin"), [(torch.float32, 0), (torch.float64, 5e6)], ids=["near", "far"])
def test_continuous(dtype, real, origin):
    torch.manual_seed(0)
    low = getattr(torch, dtype.name)
    i, j, splits = neighbour_list(150, 40, 60)
    here, there = (torch.randn(count, 3, dtype=real) + origin for count in (150, 40))
    shapes = (2, 3, 4, 13, 15), (40, 13), (len(j),), (150, 15)
    filters, x, weights, upstream = (torch.randn(shape).to(low) for shape in shapes)
    leaves, zero = (filters.requires_grad_(), x.requires_grad_()), torch.zeros(3)

    got = nv.points.continuous_conv(
        filters, here, torch.full((1, 1), 4.0), zero, there, x, None, j, weights.to(real), splits, True,
        "identity", False, "linear",
    )  # fmt: skip

    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    matrices = sampled(exact[0], (there[j] - here[i]).double() / 4, zero, True, False, "linear")
    terms = torch.einsum("e,ec,ecd->ed", weights.double(), exact[1][j], matrices)
    want = terms.new_zeros(150, 15).index_add(0, i, terms)
    found = got, *torch.autograd.grad(got, leaves, upstream)
    for ours, theirs in zip(found, (want, *torch.autograd.grad(want, exact, upstream.double())), strict=True):
        assert ours.dtype == low
        rounding = float(ml_dtypes.finfo(dtype).eps) / 2  # once, beside float32's own error
        torch.testing.assert_close(
            ours.double(), theirs, rtol=rounding, atol=1e-5 * theirs.abs().max().item()
        )
