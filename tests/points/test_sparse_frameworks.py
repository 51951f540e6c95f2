"""What the conformance suite cannot see of sparse convolution on TensorFlow and JAX."""

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError
from nervure.points import RaggedTensor, _sparse_neighbours
from nervure.points._sparse_positions import convolve_positions

tf = pytest.importorskip("tensorflow")


def test_layers_in_a_graph_take_batches_of_any_size_and_share_their_map(monkeypatch):
    built, merge = [], _sparse_neighbours._by_merge
    monkeypatch.setattr(_sparse_neighbours, "_by_merge", lambda *given: built.append(1) or merge(*given))
    rng = np.random.default_rng(0)
    weights, offset = rng.normal(size=(3, 3, 3, 5, 5)), np.zeros(3)

    def stack(ragged, x, positions, splits, kernel):
        cloud = ragged(positions, splits)
        for transposed in (False, True):
            x = ragged(x, splits)
            x = convolve_positions("conv", x, cloud, cloud, 1, None, kernel, None, offset, True, transposed)
        return x

    shapes = ([None, 5], tf.float64), ([None, 3], tf.float64), ([None], tf.int64), (weights.shape, tf.float64)

    @tf.function(input_signature=[tf.TensorSpec(*shape) for shape in shapes], autograph=False)
    def graph(*arrays):
        with tf.GradientTape() as tape:
            tape.watch(arrays[-1])
            y = stack(tf.RaggedTensor.from_row_splits, *arrays)
        assert y.shape == (None, 5)
        return y, tape.gradient(y, arrays[-1])

    for splits in map(np.array, ([0, 20, 30], [0, 0, 7, 41])):
        arrays = rng.normal(size=(splits[-1], 5)), rng.integers(4, size=(splits[-1], 3)) + 0.5, splits
        built.clear()
        got = graph(*arrays, weights)
        assert len(built) == 1
        kernel = nv.tensor(weights, requires_grad=True)
        want = stack(RaggedTensor, *arrays, kernel)
        np.testing.assert_array_equal(got[0], want.detach().numpy())
        np.testing.assert_array_equal(got[1], nv.grad(want.sum(), [kernel])[0].numpy())


def test_a_graph_checks_the_sizes_that_it_did_not_know():
    voxels = nv.points.VoxelSet(np.eye(3, dtype=int))

    def convolved(x, weight):
        return nv.points.submanifold_conv3d(nv.points.VoxelTensor(x, voxels), weight).features

    def graph(*weight_shape):
        signature = [tf.TensorSpec(shape, tf.float64) for shape in ([None, None], weight_shape)]
        return tf.function(convolved, input_signature=signature, autograph=False)

    weight = np.ones((3, 3, 3, 5, 6))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"features must have shape \[3, C\]"):
        graph(*weight.shape)(np.ones((2, 5)), weight)
    with pytest.raises(ArgumentError, match="must be known"):
        graph(None, 3, 3, 5, 6)(np.ones((3, 5)), weight)
