"""Each way to run a function. A route returns its results, then the gradients of the first `count` arrays.

The loss is `sum(y * y + y)` over the floating results, so that no two elements get the same gradient.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.utils.checkpoint import checkpoint

from nervure._frameworks import named
from tests.conformance.engines import floating, leaves, loss, on_numpy, on_torch, plain


def tf_loss(ys):
    return sum(tf.reduce_sum(tf.cast(y * y + y, tf.float32)) for y in floating(ys))


def torch_checkpointed(function, arrays, count):
    return on_torch(lambda *xs: checkpoint(function, *xs, use_reentrant=False), arrays, count)


def torch_autocast(function, arrays, count):
    """The inputs arrive as a lowered layer before this one would leave them."""

    def lowered(*xs):
        with torch.autocast("cpu", torch.bfloat16):
            return function(*[x.bfloat16() for x in xs[:count]], *xs[count:])

    return on_torch(lowered, arrays, count)


def torch_compiled(function, arrays, count):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):  # newer releases imply it
        return on_torch(compiled, arrays, count)


def torch_exported(function, arrays, count):
    class Model(torch.nn.Module):
        def forward(self, *xs):
            return tuple(leaves(function(*xs)))

    program = torch.export.export(Model(), tuple(torch.from_numpy(x.copy()) for x in arrays))
    return on_torch(program.module(), arrays, count)


def _functional(grad, function, count, order=1):
    """`function`, made to return its gradients too by a `grad` like JAX's."""

    def with_loss(*xs):
        ys = leaves(function(*xs))
        return loss(ys), ys

    def once(*xs):
        if not count:
            return leaves(function(*xs))
        grads, ys = grad(with_loss, tuple(range(count)), has_aux=True)(*xs)
        return [*ys, *grads]

    def twice(*xs):
        def of_gradients(*xs):
            found = once(*xs)
            return loss(found[-count:]), found[:-count]

        grads, ys = grad(of_gradients, tuple(range(count)), has_aux=True)(*xs)
        return [*ys, *grads]

    return once if order == 1 else twice


def _second_of_batch(convert, vmap, function, arrays, count):
    """The first item differs, so that a mix-up shows."""
    stacks = [np.stack([x / 2 if i < count else x, x]).astype(x.dtype) for i, x in enumerate(arrays)]
    return [y[1] for y in vmap(function)(*map(convert, stacks))]


def torch_func(function, arrays, count, order=1):
    xs = map(named("torch").from_numpy, arrays)
    return plain("torch", _functional(torch.func.grad, function, count, order)(*xs))


def torch_vmap(function, arrays, count):
    each = _functional(torch.func.grad, function, count)
    return plain("torch", _second_of_batch(named("torch").from_numpy, torch.func.vmap, each, arrays, count))


def on_jax(function, arrays, count, order=1):
    return plain("jax", _functional(jax.grad, function, count, order)(*map(jnp.asarray, arrays)))


def jax_jit(function, arrays, count, order=1):
    return plain("jax", jax.jit(_functional(jax.grad, function, count, order))(*map(jnp.asarray, arrays)))


def jax_vmap(function, arrays, count):
    each = _functional(jax.grad, function, count)
    return plain("jax", _second_of_batch(jnp.asarray, lambda f: jax.jit(jax.vmap(f)), each, arrays, count))


def _taped(function, count, order=1):
    def run(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs[:count])
            ys = leaves(function(*xs)) if order == 1 else _taped(function, count)(*xs)
            total = tf_loss(ys if order == 1 else ys[-count:])
        grads = tape.gradient(total, xs[:count], unconnected_gradients="zero") if count else []
        return [*(ys if order == 1 else ys[:-count]), *grads]

    return run


def on_tensorflow(function, arrays, count, order=1):
    return plain("tensorflow", _taped(function, count, order)(*map(tf.constant, arrays)))


def tensorflow_graph(function, arrays, count, order=1):
    """No size is known while it is traced."""
    signature = [tf.TensorSpec([None] * x.ndim, tf.as_dtype(x.dtype)) for x in arrays]
    graph = tf.function(_taped(function, count, order), input_signature=signature, autograph=False)
    return plain("tensorflow", graph(*map(tf.constant, arrays)))


ROUTES = {
    "NumPy": on_numpy,
    "PyTorch": on_torch,
    "checkpoint": torch_checkpointed,
    "torch.func.grad": torch_func,
    "torch.vmap": torch_vmap,
    "torch.compile": torch_compiled,
    "torch.export": torch_exported,
    "TensorFlow": on_tensorflow,
    "tf.function": tensorflow_graph,
    "JAX": on_jax,
    "jax.jit": jax_jit,
    "jax.vmap": jax_vmap,
}
SLOW = ("torch.compile", "torch.export", "JAX", "jax.vmap")  # the frameworks compile for seconds
FIXED_SIZES = ("jax.jit", "jax.vmap")
CASES = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in ROUTES]


def refusal(sample, route):
    """A pattern of the error that `route` must raise, or None if it must work."""
    return "size=" if not sample.sized and route in FIXED_SIZES else sample.refused.get(route)
