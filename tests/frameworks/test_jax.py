"""What is particular to the JAX bridge. The conformance suite has every op's values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import nervure as nv
from nervure._frameworks import apply, jax_callback
from nervure._op import INT64, Spec, op
from nervure.errors import ArgumentError, DTypeError, NervureError
from tests.frameworks.sample_ops import product, sample_partial, sample_three

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3) / 4


@pytest.fixture(params=["buffers", "copies"])
def either_callback(request, monkeypatch):
    monkeypatch.setattr(
        jax_callback, "LENDS_BUFFERS", jax_callback.LENDS_BUFFERS and request.param == "buffers"
    )


@pytest.mark.usefixtures("either_callback")
def test_derivatives_of_any_order_under_jit():
    f = lambda x: product(product(x, x), product(x, x))  # noqa: E731
    third = jax.jit(jax.vmap(jax.grad(jax.grad(jax.grad(f)))))
    np.testing.assert_allclose(third(X[0]), 24 * X[0], rtol=1e-6)


@pytest.mark.usefixtures("either_callback")
def test_results_of_one_shape_do_not_overwrite_each_other():
    # The gradient of `b` is computed in the buffer that is lent for that of `a`.
    grads = jax.jit(jax.grad(lambda b, a: product(a, b).sum(), (0, 1)))(X, X + 1)
    np.testing.assert_array_equal(grads, [X + 1, X])


@pytest.mark.usefixtures("either_callback")
def test_a_large_call_runs_inside_scan_and_checkpoint():
    x = np.full((600, 2000), 0.5, np.float32)

    def loss(x):
        return jax.lax.scan(jax.checkpoint(lambda h, _: (nv.dense.tanh(h), None)), x, length=3)[0].sum()

    expected = jax.grad(lambda x: jnp.tanh(jnp.tanh(jnp.tanh(x))))(0.5)
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(x), expected, rtol=1e-5)


def test_an_unused_result_and_an_integer_one():
    def loss(x):
        _, double, peak = apply(sample_three, x)
        return double.sum() * peak

    np.testing.assert_array_equal(jax.jit(jax.grad(loss))(X), np.full_like(X, 10))


def test_a_derivative_that_does_not_exist_raises():
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda x: product(x, x), (X,), (X,))
    with pytest.raises(NervureError, match="no derivative with respect to y"):
        jax.grad(lambda y: apply(sample_partial, X, y, form="smooth").sum())(X)


def test_a_check_of_values_reaches_the_caller_of_a_compiled_function():
    with pytest.raises(Exception, match=r"target\[1\] is 7"):
        jax.jit(nv.dense.cross_entropy)(X, np.array([0, 7])).block_until_ready()


@op(cpu=lambda out, x: out.fill(2**40))
def sample_huge(x: Spec) -> Spec:
    return Spec(x.shape, INT64)


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f])
def test_an_integer_that_32_bits_cannot_hold_is_never_cut(wrap):
    with pytest.raises(Exception, match="1099511627776, which does not fit"):
        wrap(lambda x: apply(sample_huge, x))(jnp.asarray(X)).block_until_ready()


def test_random_ops_take_a_key_and_are_never_frozen_by_jit():
    x, drop = jnp.ones(4000), jax.jit(lambda x, key: nv.dense.dropout(x, 0.5, seed=key))
    first, again, other = (
        drop(x, key) for key in (jax.random.key(0), jax.random.PRNGKey(0), jax.random.key(1))
    )
    np.testing.assert_array_equal(first, again)
    assert 0.45 < (first != other).mean() < 0.55
    np.testing.assert_array_equal(jax.grad(lambda x: drop(x, jax.random.key(0)).sum())(x), first)
    with pytest.raises(ArgumentError, match="Pass a key as seed="):
        jax.jit(nv.dense.dropout)(x)


def test_nothing_is_changed_in_place():
    x = jnp.asarray(X)
    with pytest.raises(ArgumentError, match="cannot be changed in place"):
        jax.grad(lambda x: nv.dense.gelu(x, inplace=True).sum())(x)
    for function in (jax.jit(nv.dense.batch_norm, static_argnames="training"), nv.dense.batch_norm):
        with pytest.raises(ArgumentError, match="cannot be changed in place"):
            function(x, jnp.zeros(3), jnp.ones(3), training=True)


def test_a_graph_is_usable_after_it_has_been_traced():
    g = nv.graph.graph((jnp.array([0, 1, 1]), jnp.array([1, 0, 1])))
    for function in (
        jax.jit(lambda x: nv.graph.ops.copy_u_sum(g, x)),
        lambda x: nv.graph.ops.copy_u_sum(g, x),
    ):
        np.testing.assert_array_equal(function(jnp.asarray(X)), [X[1], X[0] + X[1]])
    assert isinstance(g.in_degrees(), jax.Array)


def test_a_graph_of_traced_ids_serves_inner_traces():
    @jax.jit
    def twice(x, src, dst):
        g = nv.graph.graph((src, dst), num_nodes=2)
        for _ in range(2):
            x = jax.checkpoint(lambda h: nv.graph.ops.copy_u_mean(g, h))(x)
        return x.sum()

    found = jax.grad(twice)(X, jnp.array([0, 1, 1]), jnp.array([1, 0, 1]))
    np.testing.assert_array_equal(found, [[0.75] * 3, [1.25] * 3])


def test_a_numpy_argument_is_read_when_the_call_is_traced():
    factor = X.copy()
    scaled = jax.jit(lambda x: product(x, factor))
    scaled(X).block_until_ready()
    factor[...] = 0
    np.testing.assert_array_equal(scaled(X), X * X)


def test_mixing_frameworks_names_the_arguments():
    with pytest.raises(DTypeError, match="input is a jax tensor but weight is a torch one"):
        nv.dense.linear(jnp.asarray(X), torch.tensor(X))
