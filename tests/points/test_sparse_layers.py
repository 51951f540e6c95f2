import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import nervure as nv
import nervure.torch.nn as layers
from nervure.errors import ArgumentError, DTypeError
from nervure.points import RaggedTensor, _sparse_neighbours


@pytest.fixture
def built(monkeypatch):
    """The way in which each kernel map has been built."""
    ways = []
    for way in ("merge", "search"):
        build = getattr(_sparse_neighbours, f"_by_{way}")

        def spy(*arguments, way=way, build=build):
            found = build(*arguments)
            ways.extend([way] * (found is not None))
            return found

        monkeypatch.setattr(_sparse_neighbours, f"_by_{way}", spy)
    return ways


def positions(kind, count, seed):
    """In voxels. Lattices have repeats, and "edge" lies just either side of a window's border."""
    rng = np.random.default_rng(seed)
    cells = rng.integers(-3, 3, (count, 3))
    return {
        "lattice": cells + 0.5,
        "shifted": cells + rng.uniform(0, 1, 3),
        "jittered": cells + 0.5 + rng.uniform(-0.1, 0.1, cells.shape),
        "edge": cells
        + 0.5
        + rng.choice([0.49, 0.505, 0.52, 0.54], 3)
        + rng.uniform(-0.004, 0.004, cells.shape),
        "free": rng.uniform(-3, 3, cells.shape),
        "repeated": rng.uniform(-2, 2, (5, 3))[rng.integers(5, size=count)],
    }[kind]


def brute_force(layer, x, inputs, outputs, size, importance):
    side, transposed = len(layer.kernel), isinstance(layer, layers.SparseConvTranspose)
    points, centres = (outputs, inputs) if transposed else (inputs, outputs)
    gaps = (points - centres[:, None]) / size + layer.offset
    weights = (gaps.abs() <= 0.51 * side).all(2).to(x.dtype)
    weights = weights / (weights.sum(1, keepdim=True).clamp(min=1) if layer.normalize else 1) * importance
    cells = (gaps.nan_to_num() + side / 2).floor().clamp(0, side - 1).long()
    centre, point = weights.nonzero(as_tuple=True)
    matrices = layer.kernel[tuple(cells[centre, point].flip(1).T)]
    source, target = (centre, point) if transposed else (point, centre)
    terms = torch.einsum("e,ei,eio->eo", weights[centre, point], x[source], matrices)
    return x.new_zeros(len(outputs), layer.filters).index_add(0, target, terms) + layer.bias


def make(transposed=False, side=3, **options):
    torch.manual_seed(0)
    kind = layers.SparseConvTranspose if transposed else layers.SparseConv
    return kind(5, 6, [side] * 3, bias_initializer=torch.nn.init.normal_, dtype=torch.float64, **options)


def features(count):
    return torch.tensor(np.random.default_rng(count).normal(size=(count, 5)), requires_grad=True)


kinds = st.sampled_from(["lattice", "lattice", "shifted", "jittered", "edge", "free", "repeated"])


@given(
    kinds, st.none() | kinds, st.sampled_from([0, 1, 30, 200]), st.integers(1, 4),
    st.sampled_from([None, None, (1, 0, -2), (0.3, -0.2, 0.47)]), st.booleans(), st.booleans(), st.booleans(),
)  # fmt: skip
@example("lattice", None, 200, 3, None, False, True, True)
@example("lattice", "lattice", 200, 2, None, True, True, True)
@example("lattice", "edge", 200, 3, None, False, True, False)
@example("lattice", None, 30, 3, (0.48, -0.48, 0), False, False, False)  # two steps share a filter cell
@example("repeated", "repeated", 200, 3, None, False, True, True)
@example("repeated", None, 200, 3, None, True, True, True)
def test_matches_brute_force(kind, other, count, side, offset, transposed, normalize, important):
    layer, x = make(transposed, side, offset=offset, normalize=normalize), features(count)
    inputs = torch.tensor(positions(kind, count, side) * 0.3)
    outputs = inputs if other is None else torch.tensor(positions(other, count + 7, count) * 0.3)
    importance = torch.linspace(0.5, 2, len(outputs if transposed else inputs), dtype=torch.float64)

    got = layer(x, inputs, outputs, 0.3, importance if important else None)

    want = brute_force(layer, x, inputs, outputs, 0.3, importance if important else 1)
    results = [(y, *torch.autograd.grad(y.square().sum(), (x, *layer.parameters()))) for y in (got, want)]
    torch.testing.assert_close(*results, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    ("origin", "side", "way"),
    [
        *((origin, side, "merge") for origin in (0, 300, 1e5) for side in (2, 3)),
        (1e6, 3, "search"),
        (5.4e6, 3, "merge"),  # rounded to every fifth node
        (5.4e6, 2, "search"),  # where the offset is lost
    ],
)
def test_merging_is_used_only_where_the_search_would_agree(origin, side, way, built, monkeypatch):
    """Far from the origin, float32 rounds a lattice of pitch 0.1 out of shape."""
    layer, x = make(side=side), features(200)
    cloud = torch.tensor(positions("lattice", 200, 0) * 0.1 + origin, dtype=torch.float32)
    got = layer(x, cloud, cloud, 0.1)
    assert built == [way]
    monkeypatch.setattr(_sparse_neighbours, "_by_merge", lambda *_: None)
    torch.testing.assert_close(got, layer(x, cloud.clone(), cloud.clone(), 0.1), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("kind", ["lattice", "free"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_batch_gives_what_each_item_gives(kind, transposed):
    layer, ends = make(transposed, normalize=True), ([0, 40, 40, 45, 90], [0, 30, 33, 33, 60])
    x, inputs, outputs = (
        RaggedTensor.from_row_splits(torch.as_tensor(values), splits)
        for values, splits in zip(
            (features(90), positions(kind, 90, 0), positions(kind, 60, 1)), (ends[0], *ends), strict=True
        )
    )
    got = layer(x, inputs, outputs, 1)
    assert got.row_splits.tolist() == ends[1]
    want = [brute_force(layer, *item, 1, 1) for item in zip(x, inputs, outputs, strict=True)]
    torch.testing.assert_close(got.values, torch.cat(want))


def test_points_that_are_not_finite_meet_nothing():
    layer, x, cloud = make(), features(30), torch.tensor(positions("lattice", 30, 0))
    cloud[0, 1], cloud[7, 0], cloud[9, 2] = np.nan, np.inf, 1e300
    torch.testing.assert_close(layer(x, cloud, cloud, 1), brute_force(layer, x, cloud, cloud, 1, 1))


def test_repeats_make_no_more_pairs():
    layer = make()
    for kind in ("lattice", "repeated"):
        cloud = torch.tensor(positions(kind, 20_000, 0))
        with nv.profile() as profile:
            layer(features(20_000), cloud, cloud, 1)
        (operations,) = (row.operations for row in profile.rows if row.name == "pair_convolution")
        assert 0 < operations < 216 * 27 * 2 * 5 * 6  # at most 216 distinct places


def test_repeats_of_places_whose_digests_are_equal_are_merged_too():
    layer, places = make(), torch.tensor([[0.0, 0.3, 0.4], [1e-30, 0.3, 0.4], [0.5, 0.1, 0.2]])
    cloud, x = places.repeat(100, 1), features(300)
    with nv.profile() as profile:
        got = layer(x, cloud, cloud, 1)
    (operations,) = (row.operations for row in profile.rows if row.name == "pair_convolution")
    assert 0 < operations <= 3 * 3 * 2 * 5 * 6
    torch.testing.assert_close(got, brute_force(layer, x, cloud, cloud, 1, 1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["lattice", "free"])
def test_a_stack_shares_its_map_until_the_positions_change(kind, built):
    first, second, back, x = make(), make(normalize=True), make(transposed=True), features(30)
    cloud, coarse = torch.tensor(positions(kind, 30, 0)), torch.tensor(positions(kind, 30, 1))
    for layer, ends in ((first, (cloud, coarse)), (second, (cloud, coarse)), (back, (coarse, cloud))):
        layer(x, *ends, 1).sum().backward()
    assert len(built) == 1

    for changed in (cloud.numpy(), coarse.numpy(), first.offset.numpy()):  # PyTorch sees none of these writes
        changed[2] += 1
        torch.testing.assert_close(first(x, cloud, coarse, 1), brute_force(first, x, cloud, coarse, 1, 1))
    torch.testing.assert_close(first(x, cloud, coarse, 0.7), brute_force(first, x, cloud, coarse, 0.7, 1))
    keys = {key for key in _sparse_neighbours._clouds if key[0] in (id(cloud), id(coarse))}
    del cloud, coarse, ends, changed
    assert len(keys) == 4
    assert keys.isdisjoint(_sparse_neighbours._clouds)


def test_a_sweep_with_no_voxels():
    layer, x, nowhere = (
        layers.SparseConv(4, 8, [3, 3, 3]),
        torch.zeros(0, 4, requires_grad=True),
        torch.zeros(0, 3),
    )
    y = layer(x, nowhere, nowhere, 1.0)
    y.sum().backward()
    assert (y.shape, x.grad.shape) == ((0, 8), (0, 4))
    assert torch.equal(layer.kernel.grad, torch.zeros(3, 3, 3, 4, 8))
    assert layer(torch.ones(2, 4), torch.ones(2, 3), nowhere, 1.0).shape == (0, 8)


@pytest.mark.parametrize("kit", [nv.nn, layers])
def test_a_strided_window_reaches_either_side_of_zero(kit):
    layer = kit.SparseConv(1, 1, [3, 3, 3], use_bias=False, ignored=True)
    layer.load_state_dict(
        {"kernel": np.arange(27, dtype="f4").reshape(3, 3, 3, 1, 1), "offset": np.zeros(3, "f4")}
    )
    inputs = np.float32([[3, 0, 0], [4, -1, 0], [8, 8, 0], [-4, 0, 1]])
    outputs = np.float32([[3, 0, 0], [9, 9, 0], [-3, 0, 0], [6, 6, 0]])
    y = layer(np.float32([[1], [10], [100], [1000]]), inputs, outputs, 1)
    assert y.detach().numpy().ravel().tolist() == [123, 900, 21000, 0]


@pytest.mark.slow
def test_compiled_models_that_break_their_graph_agree():
    layer, unet = (
        make(activation=torch.tanh),
        layers.SparseSequential(layers.SubMConv3d(6, 5, 3), layers.ReLU()),
    )
    x, cells = features(30), torch.tensor(np.unique(positions("lattice", 99, 0) - 0.5, axis=0)[:30])

    def network(x):
        return unet.double()(nv.points.VoxelTensor(layer(x, cells, cells, 1.0), cells.long())).features

    results = [function(x) for function in (network, torch.compile(network, backend="eager"))]
    torch.testing.assert_close(*[(y, *torch.autograd.grad(y.sum(), x)) for y in results])


X, CLOUD = torch.ones(2, 5, dtype=torch.float64), torch.zeros(2, 3)
ragged = RaggedTensor.from_row_splits


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        *(((X, CLOUD, CLOUD, size), ArgumentError, "voxel_size") for size in (0, -1, np.nan, np.inf, 1e-50)),
        ((X, CLOUD[:1], CLOUD, 1), ArgumentError, "inp_positions has 1"),
        ((X, CLOUD, CLOUD[:, :2], 1), ArgumentError, "out_positions"),
        ((X[:, :4], CLOUD, CLOUD, 1), ArgumentError, "inp_features"),
        ((X.float(), CLOUD, CLOUD, 1), DTypeError, "features is float32"),
        ((X, CLOUD.long(), CLOUD.long(), 1), DTypeError, "inp_positions"),
        ((X, CLOUD, CLOUD, 1, torch.ones(3)), ArgumentError, "inp_importance"),
        ((X, ragged(CLOUD, [0, 2]), CLOUD, 1), DTypeError, "RaggedTensors"),
        ((ragged(X, [0, 2]), ragged(CLOUD, [0, 2]), ragged(CLOUD, [0, 1, 2]), 1), ArgumentError, "items"),
        (
            (ragged(X, [0, 2]), ragged(CLOUD, [0, 2]), ragged(CLOUD, [0, 3], False), 1),
            ArgumentError,
            "splits",
        ),
    ],
)
def test_bad_input_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        make()(*arguments)


def test_the_kernel_must_be_a_cube():
    with pytest.raises(ArgumentError, match="cube"):
        layers.SparseConv(1, 1, [3, 3, 1])
