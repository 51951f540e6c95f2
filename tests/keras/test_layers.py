"""Each Keras layer against its PyTorch twin, with the same weights."""

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from tests.versions import newer_compiler

tf, keras, torch = map(pytest.importorskip, ("tensorflow", "keras", "torch"))

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 5), np.float32)
HERE, THERE = RNG.random((60, 3), np.float32), RNG.random((23, 3), np.float32)
CELLS, OTHER_CELLS = np.floor(4 * HERE) + 0.5, np.floor(4 * THERE) + 0.5
RADII, WEIGHTS = RNG.uniform(0.2, 0.5, 23).astype(np.float32), RNG.random(60, np.float32)
LIST = {
    "user_neighbors_index": RNG.integers(60, size=46, dtype=np.int32),
    "user_neighbors_row_splits": 2 * np.arange(24),
    "user_neighbors_importance": WEIGHTS[:46],
}
WINDOW = {"window_function": lambda d: (1 - d) ** 3}
CENTRE = {"use_dense_layer_for_center": True, "radius_search_ignore_query_points": True}
GRID = {"align_corners": False, "offset": [0.1, 0, -0.2], "coordinate_mapping": "identity"}
CONVOLUTIONS = {
    "plain": ("ContinuousConv", [2, 3, 4], {}, (HERE, THERE, 0.7), {}),
    "window": ("ContinuousConv", [3] * 3, WINDOW, (HERE, THERE, np.array(0.7)), {"inp_importance": WEIGHTS}),
    "L1": ("ContinuousConv", [3] * 3, WINDOW | {"radius_search_metric": "L1"}, (HERE, THERE, 1), {}),
    "own extents": ("ContinuousConv", [3] * 3, WINDOW | GRID, (HERE, THERE, 2 * RADII), {}),
    "centre": ("ContinuousConv", [2] * 3, CENTRE | {"normalize": False}, (HERE, HERE, 0.7), {}),
    "own list": ("ContinuousConv", [3] * 3, WINDOW | {"use_bias": False}, (HERE, THERE, 0.7), LIST),
    "no outputs": ("ContinuousConv", [3] * 3, WINDOW, (HERE, THERE[:0], 0.7), {}),
    "sparse": ("SparseConv", [3] * 3, {}, (CELLS, OTHER_CELLS, 1.0), {"inp_importance": WEIGHTS}),
    "sparse even": ("SparseConv", [2] * 3, {"normalize": True}, (CELLS, CELLS, np.array(1.0)), {}),
    "transposed": ("SparseConvTranspose", [2] * 3, {}, (CELLS, OTHER_CELLS, 1.0), {"out_importance": RADII}),
}
SPLITS = {"points_row_splits": np.array([0, 40, 60]), "queries_row_splits": np.array([0, 3, 23])}
DISTANCES = {"return_distances": True}
OTHERS = {
    "FixedRadiusSearch": (DISTANCES | {"metric": "Linf"}, (HERE, THERE, 0.3), SPLITS),
    "RadiusSearch": (DISTANCES | {"normalize_distances": True}, (HERE, THERE, RADII), {}),
    "KNNSearch": ({"ignore_query_point": True, "index_dtype": np.int64}, (HERE, HERE, 4), {}),
    "VoxelPooling": ({}, (HERE, X, 0.4), {}),
}


def mapped(convert, tree):
    return tf.nest.map_structure(lambda x: convert(x) if isinstance(x, np.ndarray) else x, tree)


def eagerly(function, arguments):
    return function(*mapped(tf.constant, arguments))


def in_a_graph(function, arguments):
    """With every number of points unknown."""

    def spec(x):
        return tf.TensorSpec([None, *x.shape[1:]][: x.ndim], x.dtype)

    traced = tf.function(function).get_concrete_function(*mapped(spec, arguments))
    return eagerly(traced, arguments)


def twins(name, size, options):
    twin = getattr(nv.torch.nn, name)(
        5, 4, size, torch.tanh, bias_initializer=torch.nn.init.normal_, **options
    )
    layer = getattr(nv.keras, name)(4, size, "tanh", **options)
    layer.build((None, 5))
    layer.set_weights([by_keras(key, x.detach()) for key, x in twin.named_parameters()])
    return layer, twin


def by_keras(name, weight):
    return weight.numpy().T if name == "dense.weight" else weight.numpy()


def assert_close(got, want):
    # The kernels are the same. The frameworks round the window, tanh and a few short sums differently.
    assert tuple(got.shape) == tuple(want.shape)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("route", [eagerly, in_a_graph])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_a_convolution_and_its_gradients_match_pytorch(case, route):
    name, size, options, arguments, keywords = CONVOLUTIONS[case]
    layer, twin = twins(name, size, options)
    leaf = torch.tensor(X, requires_grad=True)
    want = twin(leaf, *mapped(torch.tensor, arguments), **mapped(torch.tensor, keywords))
    want.square().sum().backward()

    def step(x, arguments, keywords):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, *arguments, **keywords)
            loss = tf.reduce_sum(y * y)
        assert y.shape[1:] == [4]
        return y, tape.gradient(loss, [x, *layer.trainable_weights])

    got, gradients = route(step, (X, arguments, keywords))

    assert_close(got, want.detach())
    for gradient, (key, x) in zip(gradients, [("x", leaf), *twin.named_parameters()], strict=True):
        assert_close(gradient, by_keras(key, x.grad))


@pytest.mark.parametrize("route", [eagerly, in_a_graph])
@pytest.mark.parametrize("name", OTHERS)
def test_a_layer_without_weights_matches_pytorch(name, route):
    options, arguments, keywords = OTHERS[name]
    want = getattr(nv.torch.nn, name)(**options)(*mapped(torch.tensor, arguments), **keywords)
    layer = getattr(nv.keras, name)(**options)

    got = route(lambda arguments, keywords: layer(*arguments, **keywords), (arguments, keywords))

    assert got._fields == want._fields
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(mine.numpy(), theirs.numpy(), strict=True)
    declared = layer(*mapped(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), arguments))
    for spec, mine in zip(declared, got, strict=True):
        assert tf.TensorSpec(spec.shape, spec.dtype).is_compatible_with(mine)


@pytest.mark.parametrize("route", [eagerly, in_a_graph])
def test_a_ragged_batch_gives_what_its_clouds_give_alone(route):
    layer, search = nv.keras.SparseConv(4, [3, 3, 3], "relu"), nv.keras.FixedRadiusSearch()

    def batched(x, here, there):
        x, here = (tf.RaggedTensor.from_row_splits(each, [0, 40, 60]) for each in (x, here))
        there = tf.RaggedTensor.from_row_splits(there, [0, 3, 23])
        return layer(x, here, there, 1.0), search(here, there, 1.5)

    y, found = route(batched, (X, CELLS, OTHER_CELLS))

    assert_close(y[0], layer(X[:40], CELLS[:40], OTHER_CELLS[:3], 1.0))
    assert_close(y[1], layer(X[40:], CELLS[40:], OTHER_CELLS[3:], 1.0))
    want = nv.points.fixed_radius_search(CELLS, OTHER_CELLS, 1.5, **SPLITS)
    np.testing.assert_array_equal(found.neighbors_index, want.neighbors_index)


def test_weights_are_made_at_the_first_call_by_keras_names():
    layer = nv.keras.ContinuousConv(
        4, [1, 2, 3], kernel_initializer="ones", bias_initializer="ones", kernel_regularizer="l1",
        bias_regularizer="l2", use_dense_layer_for_center=True, dense_kernel_initializer="ones",
        dense_kernel_regularizer="l2", in_channels=99, name="conv",
    )  # fmt: skip
    assert not layer.weights

    layer(X, HERE, HERE, extents=0.5)

    shapes = {"conv/kernel": (1, 2, 3, 5, 4), "conv/bias": (4,), "conv/dense/kernel": (5, 4)}
    assert {weight.path: weight.shape for weight in layer.weights} == shapes
    assert float(sum(layer.losses)) == pytest.approx(0.01 * (120 + 4 + 20))
    want = nv.points.fixed_radius_search(HERE, HERE, 0.25)
    np.testing.assert_array_equal(layer.nns.neighbors_index, want.neighbors_index)


def test_lists_are_taken_for_tensors():
    pooled = nv.keras.VoxelPooling()([[0, 0, 0], [0.5, 0, 0], [1.5, 0, 0]], [[1], [3], [2]], 1)

    assert pooled.pooled_positions.numpy().tolist() == [[0.5, 0.5, 0.5], [1.5, 0.5, 0.5]]
    assert pooled.pooled_features.numpy().tolist() == [[3], [2]]


@pytest.mark.parametrize("policy", ["mixed_bfloat16", pytest.param("mixed_float16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", ["window", "centre", "sparse", "transposed"])
def test_mixed_precision_lowers_results_and_never_positions(case, policy):
    name, size, options, (here, there, reach), keywords = CONVOLUTIONS[case]
    exact, _ = twins(name, size, options)
    low = type(exact)(4, size, "tanh", **options, dtype=policy)
    low.build((None, 5))
    low.set_weights(exact.get_weights())
    arguments = X, here + 2048, there + 2048, reach  # where neither half dtype can tell the points apart

    found = []
    for layer in (low, exact):
        with tf.GradientTape() as tape:
            y = layer(*arguments, **keywords)
        found.append((y, tape.gradient(y, layer.kernel)))

    assert [x.dtype for x in found[0]] == [low.compute_dtype, tf.float32]
    for got, want in zip(*found, strict=True):
        # A few roundings to 8 bits: of the operands, the sum, the bias and the activation.
        np.testing.assert_allclose(tf.cast(got, tf.float32), want, atol=2**-5 * np.abs(want).max())


def test_pooling_keeps_half_features_and_their_gradient():
    x = tf.cast(X, tf.bfloat16)
    with tf.GradientTape() as tape:
        tape.watch(x)
        centres, y = nv.keras.VoxelPooling(dtype="mixed_bfloat16")(HERE, x, 0.4)

    want = nv.points.voxel_pooling(HERE, x.numpy().astype(np.float32), 0.4, "center", "max")
    assert (centres.dtype, y.dtype) == (tf.float32, tf.bfloat16)
    np.testing.assert_array_equal(tf.cast(y, tf.float32), want.pooled_features)
    assert tape.gradient(y, x).numpy().astype(np.float32).sum() == want.pooled_features.size


@pytest.mark.slow
@pytest.mark.parametrize("case", ["window", "sparse"])
def test_float64_positions_keep_their_digits_in_a_float32_layer(case):
    name, size, options, (here, there, reach), _ = CONVOLUTIONS[case]
    layer, _ = twins(name, size, options)

    far = layer(X, here.astype(np.float64) + 2**26, there.astype(np.float64) + 2**26, reach)

    assert far.dtype == tf.float32
    assert_close(far, layer(X, here, there, reach))


def test_positions_that_an_outer_model_lowered_are_refused():
    class Outer(keras.Model):
        def __init__(self, **options):
            super().__init__(dtype="mixed_bfloat16", **options)
            self.search = nv.keras.KNNSearch()

        def call(self, points):
            return self.search(points, points, 1).neighbors_index

    with pytest.raises(DTypeError, match=r"points must be float32 or float64.*autocast=False"):
        Outer()(HERE)
    assert Outer(autocast=False)(HERE).numpy().tolist() == list(range(60))


def test_mistakes_are_named():
    batch = tf.RaggedTensor.from_row_splits(HERE, [0, 60])
    with pytest.raises(ArgumentError, match="SparseConv: kernel_size must be a cube"):
        nv.keras.SparseConv(4, [3, 3, 1])
    with pytest.raises(ArgumentError, match="kernel_size and offset must be three numbers"):
        nv.keras.ContinuousConv(4, 3)
    with pytest.raises(ArgumentError, match="known number of channels"):
        nv.keras.SparseConv(4, [3, 3, 3]).build((None, None))
    with pytest.raises(DTypeError, match="inp_features cannot be a RaggedTensor"):
        nv.keras.ContinuousConv(4, [3, 3, 3])(batch, batch, batch, 1.0)
    with pytest.raises(DTypeError, match="must all be RaggedTensors or none"):
        nv.keras.SparseConv(4, [3, 3, 3])(batch, batch, HERE, 1.0)
    with pytest.raises(DTypeError, match="ragged_rank=1"):
        nv.keras.KNNSearch()(tf.ragged.constant([[[0.0, 0, 0]]]), batch, 1)
    centred = nv.keras.ContinuousConv(4, [3, 3, 3], use_dense_layer_for_center=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs 1 outputs, one for each input, got 23"):
        in_a_graph(lambda *arrays: centred(*arrays, 1.0), (X[:1], HERE[:1], THERE))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["window", "L1", "own extents", "centre"])
@newer_compiler
def test_the_pytorch_twin_compiles_whole(case):
    name, size, options, arguments, _ = CONVOLUTIONS[case]
    _, twin = twins(name, size, options)
    torch.compiler.reset()
    compiled = torch.compile(twin, fullgraph=True, dynamic=True, backend="aot_eager")

    found = []
    for each in (compiled, twin):
        y = each(torch.tensor(X), *mapped(torch.tensor, arguments))
        found.append((y, *torch.autograd.grad(y.square().sum(), twin.kernel), twin.nns.neighbors_index))
        twin.nns = None

    torch.testing.assert_close(*found)
