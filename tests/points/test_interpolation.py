import numpy as np
import pytest
import torch

from nervure import points as ops
from nervure.errors import ArgumentError


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("sizes", [(2, 5, 4, 7), (1, 1, 1, 1), (2, 0, 3, 2), (2, 3, 3, 0)], ids=str)
def test_three_interpolate_is_a_weighted_gather_with_its_adjoint(sizes):
    items, channels, sources, targets = sizes
    x = torch.randn(items, sources, channels, dtype=torch.float64).transpose(1, 2).requires_grad_()
    index = torch.randint(sources, (items, targets, 4))[..., :3]
    weights = torch.rand(items, targets, 3, dtype=torch.float64)
    expected = torch.stack([(x[b][:, index[b]] * weights[b]).sum(-1) for b in range(items)])
    upstream = torch.randn_like(expected)

    got = ops.three_interpolate(x, index, weights)

    torch.testing.assert_close(got, expected)
    (gradient,) = torch.autograd.grad(expected, x, upstream)
    torch.testing.assert_close(*torch.autograd.grad(got, x, upstream), gradient)
    torch.testing.assert_close(ops.three_interpolate_grad(upstream, index, weights, sources), gradient)
    assert not got.numel() or torch.autograd.gradgradcheck(
        lambda x: ops.three_interpolate(x, index, weights), x
    )


def test_devoxelizing_matches_grid_sample_up_to_the_far_faces():
    grid, coords = torch.randn(2, 3, 4, 4, 4, requires_grad=True), torch.rand(2, 3, 50) * 3
    coords[:, :, :10] = coords[:, :, :10].round()
    where = (coords.flip(1).transpose(1, 2) / 1.5 - 1)[:, None, None]
    expected = torch.nn.functional.grid_sample(grid, where, align_corners=True)[:, :, 0, 0]
    upstream = torch.randn_like(expected)

    got, indices, weights = ops.trilinear_devoxelize_forward(4, True, coords, grid)

    torch.testing.assert_close(got, expected)
    (gradient,) = torch.autograd.grad(expected, grid, upstream)
    torch.testing.assert_close(*torch.autograd.grad(got, grid, upstream), gradient)
    torch.testing.assert_close(
        ops.trilinear_devoxelize_grad(upstream, indices, weights, 4), gradient.flatten(2)
    )


def test_corners_come_in_open3ds_order_and_only_in_training():
    given = np.float32([[[0.5], [0], [0.25]]]), np.arange(8, dtype=np.float32).reshape(1, 1, 2, 2, 2)
    out, indices, _ = ops.trilinear_devoxelize(*given, 2, True)

    assert (out.item(), indices.ravel().tolist()) == (2.25, [0, 1, 0, 1, 4, 5, 4, 5])
    assert [x.tolist() for x in ops.trilinear_devoxelize(*given, 2, False)] == [[[[2.25]]], [0], [0]]


def test_lists_stand_for_arrays():
    blended = ops.three_interpolate(np.array([[[1.0, 10, 100]]]), [[[2, 0, 1]]], [[[0.5, 2, 0]]])
    assert blended.tolist() == [[[52]]]


def test_bad_input_is_named():
    x, index, weights = torch.ones(1, 2, 3), torch.tensor([[[0, 1, 3]]]), torch.ones(1, 1, 3)
    with pytest.raises(ArgumentError, match=r"\[0, 0, 2\] is 3, but there are 3"):
        ops.three_interpolate(x, index, weights)
    with pytest.raises(ArgumentError, match=r"weights must have shape \[1, 1, 3\]"):
        ops.three_interpolate(x, index, torch.ones(1, 2, 3))
    with pytest.raises(ArgumentError, match=r"idx must have shape \[1, 3, 3\]"):
        ops.three_interpolate_grad(x, index, weights, 4)
    with pytest.raises(ArgumentError, match=r"coords\[0, 0, 0\] is nan, but must be from 0 to 1"):
        ops.trilinear_devoxelize_forward(2, True, torch.full((1, 3, 1), np.nan), torch.ones(1, 1, 2, 2, 2))
