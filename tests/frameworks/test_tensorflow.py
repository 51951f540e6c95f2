"""What is particular to the TensorFlow bridge. The conformance suite has every op's values and gradients."""

import gc

import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import nervure as nv
from nervure._frameworks import named, tensorflow_steps
from nervure.errors import ArgumentError, DTypeError, UnsupportedError
from tests.frameworks.sample_ops import product

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3) / 4
JACOBIAN = torch.func.jacrev(lambda x: x.softmax(-1))(torch.tensor(X[0])).numpy()
both_modes = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])


def gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@both_modes
def test_derivatives_of_any_order(wrap):
    f = lambda x: product(product(x, x), product(x, x))  # noqa: E731
    third = wrap(lambda x: gradient(lambda x: gradient(lambda x: gradient(f, x), x), x))
    np.testing.assert_allclose(third(tf.constant(X)), 24 * X, rtol=1e-6)


def test_a_tape_outside_the_graph_reaches_variables():
    weight = tf.Variable(X)
    np.testing.assert_allclose(
        gradient(tf.function(lambda _: nv.dense.linear(X, weight)), weight), [X.sum(0)] * 2
    )


@both_modes
def test_a_sparse_gradient_from_gather(wrap):
    found = wrap(lambda x: gradient(lambda x: tf.gather(nv.dense.relu(x), [1, 1]), x))(tf.constant(X))
    np.testing.assert_array_equal(found, [[0] * 3, [2] * 3])


@both_modes
def test_a_jacobian(wrap):
    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = nv.dense.softmax(x)
        return tape.jacobian(y, x)

    np.testing.assert_allclose(wrap(jacobian)(tf.constant(X[0])), JACOBIAN, atol=1e-6)


def tangent(function, x):
    with tf.autodiff.ForwardAccumulator(x, x) as forward:
        return forward.jvp(function(x))


@both_modes
def test_forward_mode_raises(wrap):
    with pytest.raises(Exception, match="softmax has no forward-mode derivative"):
        wrap(lambda x: tangent(nv.dense.softmax, x))(tf.constant(X[0]))


def test_forward_mode_around_a_graph_is_right():
    # TensorFlow derives it from the second derivative.
    found = tangent(tf.function(nv.dense.softmax), tf.constant(X[0]))
    np.testing.assert_allclose(found, JACOBIAN @ X[0], atol=1e-6)


def test_a_second_derivative_from_outside_the_graph():
    graph = tf.function(nv.dense.tanh)
    found = gradient(lambda x: gradient(graph, x), tf.constant(X))
    np.testing.assert_allclose(found, -2 * np.tanh(X) / np.cosh(X) ** 2, rtol=1e-5)


def test_one_graph_serves_every_size_and_keeps_the_sizes_that_are_known():
    weight = tf.ones((5, 3, 3, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3, None, 8])])
    def model(x):
        y = nv.dense.max_pool2d(nv.dense.conv2d(x, weight, padding=1), 2)
        assert y.shape.as_list() == [None, 5, None, 4]
        return y

    for batch in (0, 1, 3):
        x = np.random.default_rng(0).random((batch, 3, 2 + batch, 8), np.float32)
        expected = torch.max_pool2d(torch.conv2d(torch.tensor(x), torch.ones(5, 3, 3, 3), padding=1), 2)
        np.testing.assert_allclose(model(x), expected, rtol=1e-5)


def test_a_size_that_was_unknown_is_checked_when_the_graph_runs():
    g = nv.graph.graph(([0, 9], [1, 2]))
    spread = tf.function(lambda x: nv.graph.ops.copy_u_sum(g, x), input_signature=[tf.TensorSpec([None, 3])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one row for each of the 10 source nodes"):
        spread(X)


def test_a_graph_neither_repeats_the_forward_pass_nor_keeps_its_tapes(monkeypatch):
    runs, tape_of = [], tensorflow_steps._Tape.of
    monkeypatch.setattr(tensorflow_steps._Tape, "of", lambda *call: runs.append(1) or tape_of(*call))
    step = tf.function(lambda x: gradient(lambda x: nv.dense.linear(x, x + 1), x))
    for _ in range(20):
        step(tf.constant(X))
    gc.collect()
    assert len(runs) == 20
    assert len(tensorflow_steps._tapes) <= 2  # TensorFlow frees an array at its next callback


@both_modes
def test_dropout_follows_tensorflows_generator(wrap):
    def draws():
        tf.random.set_seed(5)
        step = wrap(
            lambda x: (y := nv.dense.dropout(x), gradient(lambda x: nv.dense.dropout(x, seed=3), x), y)[:2]
        )
        return [step(tf.ones(200)) for _ in range(2)]

    first, second = draws(), draws()
    np.testing.assert_array_equal(first, second)
    assert np.any(first[0][0] != first[1][0])
    np.testing.assert_array_equal(first[0][1], nv.dense.dropout(np.ones(200, np.float32), seed=3))


@both_modes
def test_running_statistics_are_variables(wrap):
    mean, variance = tf.Variable(tf.zeros(3)), tf.Variable(tf.ones(3))
    wrap(lambda x: gradient(lambda x: nv.dense.batch_norm(x, mean, variance, training=True), x))(
        tf.constant(X)
    )
    np.testing.assert_allclose(mean, 0.1 * X.mean(0), rtol=1e-6)
    np.testing.assert_allclose(variance, 0.9 + 0.1 * X.var(0, ddof=1), rtol=1e-6)
    with pytest.raises(Exception, match=r"running_mean is changed in place, so it must be a tf\.Variable"):
        wrap(lambda x: nv.dense.batch_norm(x, tf.zeros(3), tf.ones(3), training=True))(tf.constant(X))


def test_inference_only_reads_the_statistics():
    mean, variance = tf.Variable(tf.zeros(3)), tf.Variable(tf.ones(3))
    found = gradient(lambda _: nv.dense.batch_norm(X, mean, variance, eps=0), mean)
    np.testing.assert_array_equal(found, [-2] * 3)


@both_modes
def test_a_keras_weight_gets_its_gradient(wrap):
    weight = keras.Variable(X)

    def step():
        with tf.GradientTape() as tape:
            y = nv.dense.linear(X, weight)
        return tape.gradient(y, weight)

    np.testing.assert_allclose(wrap(step)(), [X.sum(0)] * 2)


def test_a_numpy_argument_is_read_when_the_call_is_traced():
    weight = X.copy()
    graph = tf.function(lambda x: nv.dense.linear(x, weight))
    graph(X)
    weight[...] = 0
    np.testing.assert_allclose(graph(X), X @ X.T)


def test_what_tensorflow_cannot_do_raises():
    with pytest.raises(UnsupportedError, match="jit_compile=False"):
        tf.function(nv.dense.relu, jit_compile=True, autograph=False)(tf.constant(X))
    with pytest.raises(ArgumentError, match=r"rank of .* is not known"):
        tf.function(nv.dense.relu, input_signature=[tf.TensorSpec(None)], autograph=False)(X)
    with pytest.raises(ArgumentError, match="cannot be changed in place"):
        nv.dense.relu(tf.constant(X), inplace=True)


@pytest.mark.parametrize("other", [torch.tensor, jnp.asarray, nv.tensor])
def test_mixing_frameworks_names_the_arguments(other):
    with pytest.raises(DTypeError, match=r"input is a tensorflow tensor but weight is a \w+ one"):
        nv.dense.linear(tf.constant(X), other(X))


@pytest.mark.parametrize("offset", [1, 4, 16])
def test_a_misaligned_buffer_is_copied(offset):
    view = nv.dense.relu(np.arange(99, dtype=np.float32))[offset:]
    np.testing.assert_array_equal(tf.nn.relu(named("tensorflow").from_numpy(view)), view)
    sliced = tf.range(99.0)[offset:]
    for function in (nv.dense.relu, tf.function(lambda x: nv.dense.dropout(x, 0.0) + 0)):
        np.testing.assert_array_equal(function(sliced), view)


def test_an_op_in_an_input_pipeline():
    rows = tf.data.Dataset.from_tensor_slices(X).map(nv.dense.softmax, num_parallel_calls=2)
    np.testing.assert_allclose(list(rows.as_numpy_iterator()), tf.nn.softmax(X), rtol=1e-6)
