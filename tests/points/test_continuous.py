import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import points as ops
from nervure.errors import ArgumentError

ZERO = torch.zeros(3)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def neighbour_list(outputs, inputs, most):
    lengths = torch.randint(most + 1, (outputs,))
    rows = torch.arange(outputs).repeat_interleave(lengths)
    return (
        rows,
        torch.randint(inputs, (len(rows),)),
        torch.cat([torch.zeros(1, dtype=int), lengths.cumsum(0)]),
    )


def sampled(filters, v, offset, align_corners, radial, interpolation):
    """The filter's matrix at each relative position, by PyTorch's grid_sample."""
    if radial:
        v = v * v.norm(dim=1, keepdim=True) / v.abs().amax(1, keepdim=True)
    grid = 2 * v if align_corners else 2 * (v + offset / torch.tensor(filters.shape[2::-1]))
    mode = "nearest" if interpolation == "nearest_neighbor" else "bilinear"
    padding = "zeros" if interpolation == "linear_border" else "border"
    volume = filters.flatten(3).permute(3, 0, 1, 2)[None]
    found = torch.nn.functional.grid_sample(volume, grid[None, None, None], mode, padding, align_corners)
    return found[0, :, 0, 0].T.unflatten(1, filters.shape[3:])


@pytest.mark.parametrize(
    "interpolation", ["linear", "linear_border", pytest.param("nearest_neighbor", marks=pytest.mark.slow)]
)
@given(
    seed=st.integers(0, 999),
    cells=st.sampled_from([(1, 1, 1), (2, 3, 4), (4, 4, 4)]),
    channels=st.sampled_from([(7, 7), (8, 15), (23, 8)]),
    outputs=st.sampled_from([1, 5, 150]),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_values_and_gradients_match_grid_sample(interpolation, seed, cells, channels, outputs, flags):
    transposed, align_corners, radial, normalize, own_extents = flags
    torch.manual_seed(seed)
    filters, x = randn(*cells, *channels).requires_grad_(), randn(channels[0], 9).T.requires_grad_()
    here, there, offset = randn(outputs, 3), randn(9, 3), randn(3) / 2
    i, j, splits = neighbour_list(outputs, 9, 6)
    owner, other, owners = (j, i, 9) if transposed else (i, j, outputs)
    weights, importance = randn(len(j)).abs(), randn(outputs if transposed else 9)
    extents = 2 + randn(*((owners, 3) if own_extents else (1, 1))).abs()
    v = (there[j] - here[i]) / extents[owner if own_extents else 0] * (-1 if transposed else 1)
    factor = weights * importance[other] / (torch.bincount(owner, weights)[owner] if normalize else 1)
    messages = torch.einsum(
        "e,ec,ecd->ed", factor, x[j], sampled(filters, v, offset, align_corners, radial, interpolation)
    )
    expected = torch.zeros(outputs, channels[1], dtype=x.dtype).index_add(0, i, messages)

    geometry = align_corners, "ball_to_cube_radial" if radial else "identity", normalize, interpolation
    upstream, lists = torch.randn_like(expected), (j, weights, splits)
    if transposed:
        common = filters, here, importance, extents, offset, there, x, None, None
        got = ops.continuous_conv_transpose(*common, None, *lists, *geometry)
        by_op = ops.continuous_conv_transpose_backprop_filter(*common, *lists, upstream, *geometry)
    else:
        common = filters, here, extents, offset, there, x, importance, *lists
        got = ops.continuous_conv(*common, *geometry)
        by_op = ops.continuous_conv_backprop_filter(*common, upstream, *geometry)

    torch.testing.assert_close(got, expected)
    gradients = torch.autograd.grad(expected, (filters, x), upstream)
    torch.testing.assert_close(torch.autograd.grad(got, (filters, x), upstream), gradients)
    torch.testing.assert_close(by_op, gradients[0])


def test_the_volume_preserving_map_fills_the_cube_evenly():
    torch.manual_seed(0)
    ball = torch.nn.functional.normalize(randn(200_000, 3)) * torch.rand(200_000, 1) ** (1 / 3) / 2
    lists = torch.arange(len(ball)), None, torch.tensor([0, len(ball)])
    shares = ops.continuous_conv_backprop_filter(
        randn(4, 4, 4, 1, 1), 0 * ball[:1], torch.ones(1, 1), ZERO, ball, 1 + 0 * ball[:, :1], None, *lists,
        1 + 0 * ball[:1, :1], False, "ball_to_cube_volume_preserving", True, "nearest_neighbor",
    )  # fmt: skip
    assert (shares * 64 - 1).abs().max() < 4.5 / (len(ball) / 64) ** 0.5  # standard deviations


def _small():
    torch.manual_seed(0)
    _, index, splits = neighbour_list(3, 4, 4)
    return {
        "filters": randn(2, 1, 2, 7, 7), "out_positions": randn(3, 3), "extents": torch.full((1, 1), 5.0),
        "offset": ZERO, "inp_positions": randn(4, 3), "inp_features": randn(4, 7), "inp_importance": None,
        "neighbors_index": index, "neighbors_importance": None, "neighbors_row_splits": splits,
    }  # fmt: skip


def test_second_derivatives():
    given = _small()
    leaves = given.pop("filters").requires_grad_(), given.pop("inp_features").requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda filters, x: ops.continuous_conv(filters, inp_features=x, **given), leaves, fast_mode=True
    )


def test_a_position_that_is_not_finite_spoils_only_its_own_row():
    given = _small() | {"neighbors_index": torch.arange(3), "neighbors_row_splits": torch.arange(4)}
    given["out_positions"][1, 0] = np.inf
    assert ops.continuous_conv(**given).isnan().any(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"filters": randn(2, 2, 7, 7)}, r"filters must have shape \[z, y, x"),
        ({"extents": torch.zeros(1, 1)}, "extents must be above 0, got 0"),
        ({"extents": torch.ones(4, 1)}, "1 or 3 rows"),
        ({"out_positions": randn(2, 3)}, r"out_positions must have shape \[3, 3\]"),
        ({"inp_features": randn(1, 7), "inp_positions": randn(1, 3)}, "but there are 1 input points"),
        ({"neighbors_row_splits": torch.tensor([0, 0, 0, 99])}, "got 0 to 99"),
        ({"interpolation": "cubic"}, "got 'cubic'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ArgumentError, match=message):
        ops.continuous_conv(**(_small() | change))


def test_a_window_sees_each_querys_own_radius():
    layer = nv.torch.nn.ContinuousConv(
        7,
        7,
        [1, 1, 1],
        normalize=False,
        window_function=lambda d: 1 - d,
        kernel_initializer=torch.nn.init.ones_,
    ).double()
    x, there = torch.eye(7, dtype=torch.float64)[:1], torch.tensor([[1.0, 0, 0]]).double()
    y = layer(x, there, 0 * there.expand(3, 3), torch.tensor([4.0, 8, 2]))

    assert y[:, 0].tolist() == [1 - 1 / 4, 1 - 1 / 16, 0]
    assert layer.nns.neighbors_row_splits.tolist() == [0, 1, 2, 2]


def test_the_engines_agree_at_any_thread_count_and_take_no_output_points():
    rng = np.random.default_rng(0)
    x, points = rng.standard_normal((3000, 7)), rng.random((3000, 3))
    layer = nv.nn.ContinuousConv(7, 7, [3, 3, 3], use_dense_layer_for_center=True, dtype=np.float64)
    twin = nv.torch.nn.ContinuousConv(7, 7, [3, 3, 3], use_dense_layer_for_center=True, dtype=np.float64)
    twin.load_state_dict(layer.state_dict())
    results = []
    for threads, each in ((1, layer), (3, twin)):
        nv.set_num_threads(threads)
        y = each(x, points, points, 0.2)
        (y * y).sum().backward()
        results.append([y.tolist(), each.kernel.grad.tolist()])

    assert results[0] == results[1]
    plain = nv.nn.ContinuousConv(7, 8, [3, 3, 3], dtype=np.float64)
    empty = plain(x, points, points[:0], 0.2)
    empty.sum().backward()
    assert empty.shape == (0, 8)
    assert not plain.kernel.grad.numpy().any()
