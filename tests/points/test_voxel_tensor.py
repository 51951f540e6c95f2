import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, TooLargeError
from nervure.points import Voxelization, VoxelSet, VoxelTensor, _sparse_lattice
from nervure.points._cpu import kernel_map

SIDE = 9
triples = lambda low, high: st.tuples(*[st.integers(low, high)] * 3)  # noqa: E731
batches = st.lists(st.sampled_from([0, 1, 5, 60, 600]), min_size=1, max_size=3)


def cloud(sizes, seed=0, side=SIDE):
    """Distinct voxels in random order, their row splits, and their places in a dense batch."""
    rng = np.random.default_rng(seed)
    flat = np.concatenate([rng.permutation(side**3)[:size] for size in sizes])
    return np.stack(np.unravel_index(flat, (side,) * 3), 1), np.cumsum([0, *sizes])


def normal(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype).requires_grad_()


def ones(*shape):
    # Float64, because PyTorch 2.13's float32 conv3d (oneDNN) can be wrong at strides such as (1, 2, 1).
    return torch.ones(shape, dtype=torch.float64)


def sites(voxels, shift=0):
    items = np.repeat(np.arange(len(voxels.row_splits) - 1), np.diff(voxels.row_splits))
    return tuple(map(torch.tensor, (items, *(voxels.coordinates + shift).T)))


def dense(voxels, features, margin=0, fill=0.0):
    sides = SIDE + 2 * np.broadcast_to(margin, 3)
    grid = features.new_full((len(voxels.row_splits) - 1, *sides, features.shape[1]), fill)
    return grid.index_put(sites(voxels, margin), features).permute(0, 4, 1, 2, 3)


def at(grid, voxels, shift=0):
    return grid.permute(0, 2, 3, 4, 1)[sites(voxels, shift)]


def assert_same_with_gradients(got, want, leaves):
    torch.testing.assert_close(got, want, rtol=1e-10, atol=1e-10)
    upstream = normal(*want.shape).detach()
    ours, theirs = (torch.autograd.grad(y, leaves, upstream) for y in (got, want))
    torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-10)


def assert_covers(voxels, occupied, shift):
    assert torch.equal(torch.stack(sites(voxels, shift), 1), occupied[:, 0].nonzero())


@given(batches, triples(1, 4), triples(1, 2), st.integers(1, 11), st.sampled_from([5, 8, 13, 40]))
@example([600, 0, 600], (3, 3, 3), (1, 1, 1), 7, 40)
def test_submanifold_matches_dense_convolution(sizes, size, dilation, inputs, outputs):
    voxels = VoxelSet(*cloud(sizes))
    leaves = x, weight, bias = normal(len(voxels), inputs), normal(*size, inputs, outputs), normal(outputs)

    got = nv.points.submanifold_conv3d(VoxelTensor(x, voxels), weight, bias, dilation)

    want = F.conv3d(dense(voxels, x, 4), weight.permute(4, 3, 0, 1, 2), bias, dilation=dilation)
    assert got.voxels is voxels
    assert_same_with_gradients(
        got.features, at(want, voxels, 4 - (np.array(size) - 1) // 2 * dilation), leaves
    )


@given(batches, triples(1, 3), triples(1, 3), triples(0, 2), triples(1, 2))
@example([600, 600], (2, 2, 2), (2, 2, 2), (0, 0, 0), (1, 1, 1))
def test_strided_matches_dense_convolution(sizes, size, stride, padding, dilation):
    voxels = VoxelSet(*cloud(sizes))
    leaves = x, weight, bias = normal(len(voxels), 5), normal(*size, 5, 6), normal(6)

    got = nv.points.sparse_conv3d(VoxelTensor(x, voxels), weight, bias, stride, padding, dilation)

    window, shift = (stride, padding, dilation), 6 // np.array(stride)
    want = F.conv3d(dense(voxels, x, 6), weight.permute(4, 3, 0, 1, 2), bias, *window)
    reach = F.conv3d(dense(voxels, ones(len(x), 1), 6), ones(1, 1, *size), None, *window)
    assert_covers(got.voxels, reach > 0.5, shift)
    assert_same_with_gradients(got.features, at(want, got.voxels, shift), leaves)


@given(batches, triples(1, 3), triples(1, 2), triples(0, 2), triples(1, 2), st.booleans())
def test_transposed_matches_dense_convolution(sizes, size, stride, padding, dilation, grow):
    voxels, onto = VoxelSet(*cloud(sizes)), None if grow else VoxelSet(*cloud(sizes[::-1], 1))
    leaves = x, weight, bias = normal(len(voxels), 5), normal(*size, 5, 6), normal(6)

    got = nv.points.sparse_conv_transpose3d(
        VoxelTensor(x, voxels), weight, bias, stride, padding, dilation, onto=onto
    )

    window, shift = {"stride": stride, "dilation": dilation}, 2 * np.array(stride) + padding
    want = F.conv_transpose3d(dense(voxels, x, 2), weight.permute(3, 4, 0, 1, 2), bias, **window)
    if grow:
        reach = F.conv_transpose3d(dense(voxels, ones(len(x), 1), 2), ones(1, 1, *size), **window)
        assert_covers(got.voxels, reach > 0.5, shift)
    else:
        assert got.voxels is onto
    assert_same_with_gradients(got.features, at(want, got.voxels, shift), leaves)


@given(batches, triples(1, 3), triples(1, 3), st.booleans())
def test_pooling_covers_the_occupied_voxels_of_a_window(sizes, size, stride, maximum):
    voxels = VoxelSet(*cloud(sizes))
    x = normal(len(voxels), 9)

    pool = nv.points.sparse_max_pool3d if maximum else nv.points.sparse_avg_pool3d
    got = pool(VoxelTensor(x, voxels), size, stride)

    shift = 6 // np.array(stride)
    if maximum:
        want = at(F.max_pool3d(dense(voxels, x, 6, -np.inf), size, stride), got.voxels, shift)
    else:
        means = (F.avg_pool3d(dense(voxels, each, 6), size, stride) for each in (x, torch.ones_like(x)))
        want = torch.div(*(at(mean, got.voxels, shift) for mean in means))
    assert_same_with_gradients(got.features, want, [x])


def test_maximum_keeps_nan_and_negative_infinity():
    x = VoxelTensor(np.array([[1, np.nan, -np.inf], [np.nan, 2, -np.inf]]), [[0, 0, 0], [1, 1, 1]])
    np.testing.assert_array_equal(nv.points.sparse_max_pool3d(x, 2).features, [[np.nan, np.nan, -np.inf]])


def test_global_pooling_and_instance_norm_work_by_item():
    voxels = VoxelSet(*cloud([600, 0, 3]))
    leaves = x, weight, bias = normal(603, 4), normal(4), normal(1, 4)[0]
    full = x[:600], x[600:]
    for reduce, function in (("mean", torch.mean), ("sum", torch.sum), ("max", torch.amax)):
        want = torch.stack([function(full[0], 0), torch.zeros(4), function(full[1], 0)])
        assert_same_with_gradients(nv.points.sparse_global_pool(VoxelTensor(x, voxels), reduce), want, [x])
    want = torch.cat([F.instance_norm(item.T[None], weight=weight, bias=bias)[0].T for item in full])
    got = nv.points.sparse_instance_norm(VoxelTensor(x, voxels), weight, bias)
    assert_same_with_gradients(got.features, want, leaves)


def test_instance_norm_of_float16_keeps_its_statistics_in_float32():
    x = (normal(600, 4).detach() * 300 + 2000).half()  # whose sums and squares overflow
    got = nv.points.sparse_instance_norm(VoxelTensor(x, *cloud([600])), torch.full((4,), 2.0)).features
    want = 2 * F.instance_norm(x.double().T[None])[0].T
    assert got.dtype == torch.float16
    torch.testing.assert_close(got.double(), want, rtol=2**-11, atol=1e-5)  # one rounding


def test_second_derivatives():
    voxels = VoxelSet(*cloud([7], side=3))

    def network(x, first, second):
        fine = nv.points.submanifold_conv3d(VoxelTensor(x, voxels), first)
        coarse = nv.points.sparse_max_pool3d(fine, 2)
        return nv.points.sparse_conv_transpose3d(coarse, second, stride=2, onto=fine).features ** 2

    leaves = normal(7, 5), normal(3, 1, 3, 5, 5), normal(2, 2, 2, 5, 5)
    assert torch.autograd.gradgradcheck(network, leaves, fast_mode=True)


def test_float32_has_the_same_bits_at_any_thread_count():
    voxels, results = VoxelSet(*cloud([6000, 3000], side=24)), []
    leaves = x, weight = normal(9000, 19, dtype=torch.float32), normal(3, 3, 3, 19, 80, dtype=torch.float32)
    for threads, dtype in ((1, torch.float32), (3, torch.float32), (2, torch.float64)):
        nv.set_num_threads(threads)
        y = nv.points.submanifold_conv3d(VoxelTensor(x.to(dtype), voxels), weight.to(dtype)).features
        results.append([y.float(), *torch.autograd.grad(y.square().sum(), leaves)])
    for one, three, exact in zip(*results, strict=True):
        assert torch.equal(one, three)
        assert (one - exact).norm() < 1e-6 * exact.norm()


@pytest.mark.parametrize("slab", [1, 1 << 22])
def test_far_apart_clusters_give_what_each_gives_alone(slab, monkeypatch):
    monkeypatch.setattr(kernel_map, "_TABLE_ENTRIES", slab)
    nv.set_num_threads(1)
    coordinates, weight = cloud([600])[0], normal(3, 3, 3, 5, 6).detach().numpy()
    x, shifts = np.random.default_rng(0).normal(size=(600, 5)), (2**40 - 10, 0, -(2**40))
    joined = VoxelTensor(np.tile(x, (3, 1)), np.concatenate([coordinates + shift for shift in shifts]))
    want = nv.points.submanifold_conv3d(VoxelTensor(x, coordinates), weight).features
    np.testing.assert_array_equal(
        nv.points.submanifold_conv3d(joined, weight).features, np.tile(want, (3, 1))
    )


def test_a_box_that_cannot_be_numbered_is_refused(monkeypatch):
    monkeypatch.setattr(_sparse_lattice, "_MOST_KEYS", 100)
    with pytest.raises(TooLargeError, match="9 x 9 x 9"):
        VoxelSet(cloud([600])[0])


def test_a_set_is_immutable_picklable_and_freed_with_its_maps():
    coordinates, splits = cloud([60, 5])
    x = VoxelTensor(np.ones((65, 2)), coordinates, splits)
    coarse, before = nv.points.sparse_avg_pool3d(x, 2), coordinates.copy()
    nv.points.submanifold_conv3d(x, np.ones((3, 3, 3, 2, 5)))
    coordinates += 1
    np.testing.assert_array_equal(x.voxels.coordinates, before)
    np.testing.assert_array_equal((pickle.loads(pickle.dumps(x)) + x).features, np.full((65, 2), 2))
    assert nv.points.sparse_max_pool3d(x, 2).voxels is coarse.voxels
    gc.disable()
    try:
        sets = weakref.ref(x.voxels), weakref.ref(coarse.voxels)
        del x, coarse
        assert [each() for each in sets] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
@pytest.mark.parametrize("sizes", [[0], [1], [900, 0, 1500]], ids=str)
def test_points_to_voxels_and_back(sizes, reduce):
    points = np.random.default_rng(0).uniform(-3, 3, (sum(sizes), 4))[:, :3] + [0, 5e5, 6.2e6]
    grid, x = Voxelization(points, (0.5, 1, 0.25), np.cumsum([0, *sizes])), normal(len(points), 3)

    got = grid.to_points(grid.to_voxels(x, reduce))

    cells = np.c_[np.repeat(np.arange(len(sizes)), sizes), np.floor(points / (0.5, 1, 0.25))]
    distinct, index = np.unique(cells, axis=0, return_inverse=True)
    np.testing.assert_array_equal(grid.voxels.coordinates, distinct[:, 1:])
    np.testing.assert_array_equal(grid.index, index)
    spread, how = torch.tensor(index)[:, None].expand(-1, 3), reduce.replace("max", "amax")
    want = x.new_zeros(len(distinct), 3).scatter_reduce(0, spread, x, how, include_self=False)[index]
    assert_same_with_gradients(got, want, [x])


ONE = VoxelTensor(np.ones((1, 2)), [[0, 0, 0]])
WEIGHT = np.ones((3, 3, 3, 2, 4))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: VoxelSet([[1, 2, 3], [0, 0, 0], [1, 2, 3]]), ArgumentError, r"\[0\] and coordinates\[2\]"),
        (lambda: VoxelSet(np.zeros((2, 3))), DTypeError, "integers"),
        (lambda: VoxelSet(np.zeros((2, 4), int)), ArgumentError, r"\[N, 3\]"),
        (lambda: VoxelSet([[0, 0, 0], [0, -(2**63), 0]]), ArgumentError, r"coordinates\[1\]"),
        (lambda: VoxelSet([[0, 0, 0]], [0, 2]), ArgumentError, "row_splits"),
        (
            lambda: VoxelTensor(np.ones((2, 2)), ONE.voxels),
            ArgumentError,
            r"features must have shape \[1, C\]",
        ),
        (lambda: ONE + VoxelTensor(np.ones((1, 2)), [[1, 0, 0]]), ArgumentError, "same voxels"),
        (lambda: Voxelization([[0, 0, 0], [0, np.nan, 0]], 1), ArgumentError, r"points\[1\]"),
        (lambda: Voxelization([[0, 0, 0]], 0), ArgumentError, "voxel_size"),
        (lambda: Voxelization([[3, 0, 0]], 1).to_points(ONE), ArgumentError, "these points"),
        (lambda: nv.points.submanifold_conv3d(ONE.features, WEIGHT), DTypeError, "VoxelTensor"),
        (lambda: nv.points.submanifold_conv3d(ONE, WEIGHT.swapaxes(3, 4)), ArgumentError, "4 channels"),
        (lambda: nv.points.submanifold_conv3d(ONE, WEIGHT, np.ones(3)), ArgumentError, "bias"),
        (lambda: nv.points.submanifold_conv3d(ONE, WEIGHT.astype("f4")), DTypeError, "one dtype"),
        (lambda: nv.points.submanifold_conv3d(ONE, WEIGHT[:0]), ArgumentError, "kernel_size"),
        (lambda: nv.points.sparse_conv3d(ONE, WEIGHT, stride=0), ArgumentError, "stride"),
        (lambda: nv.points.sparse_conv3d(ONE, WEIGHT, onto=VoxelSet(*cloud([1, 1]))), ArgumentError, "items"),
        (lambda: nv.points.sparse_max_pool3d(ONE, 1000), ArgumentError, "kernel_size"),
        (lambda: nv.points.sparse_global_pool(ONE, "min"), ArgumentError, "reduce"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
