"""The JAX bridge. Concrete arrays are read where they lie, and traced ones reach the op by a callback."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.custom_derivatives import SymbolicZero

from nervure._frameworks import jax_callback
from nervure._frameworks import numpy as numpy_bridge
from nervure._frameworks.calls import Call, OpCall, chosen, spread
from nervure._frameworks.jax_callback import Exact, narrowed, spec_of
from nervure._op import Array, Op, Spec
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError

NAME = "jax"
TEAM = None
namespace = jnp
enable_grad = nullcontext
seed = numpy_bridge.seed  # for samplers, which are never traced


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    call, inputs = OpCall.of(op, arrays, attributes, jax.Array, deferred=_traced(arrays))
    results = _apply(call, inputs)
    return results[0] if op.single else tuple(results)


def needs_grad(array: Array) -> bool:
    # A function may be differentiated after it has been traced.
    return isinstance(array, Tracer) and is_float(array.dtype)


def from_numpy(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    with jax.ensure_compile_time_eval():  # under `jit` too, so that structure stays concrete
        return jax.device_put(narrowed(array), may_alias=True)


def to_numpy(array: Array) -> np.ndarray:
    array = constant(array)
    if isinstance(array, Tracer):
        raise DTypeError(
            f"this needs the values of a {array.dtype} array of shape {array.shape}, which JAX is tracing. "
            "Make the call outside jit and vmap."
        )
    return array


def detach(array: Array) -> Array:
    return jax.lax.stop_gradient(array) if needs_grad(array) else array


def constant(array: Array) -> Array:
    array = detach(array)
    return array if isinstance(array, Tracer) else np.asarray(array)


def assign(target: Array, result: Array) -> None:
    raise ArgumentError(
        "a JAX array cannot be changed in place. Leave out inplace=True, and in training the running "
        "statistics, which you can follow with norm_statistics."
    )


def seed_from(key: Array) -> Array:
    """The seed that a PRNG key, in either of its forms, or one integer stands for."""
    if key.dtype == np.uint32 or jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        return jax.lax.bitcast_convert_type(jax.random.bits(key, (1,), np.uint32), np.int32)
    return key


def _traced(inputs: Sequence[Any]) -> bool:
    return any(isinstance(x, Tracer) for x in jax.tree.leaves(inputs))


def _apply(call: Call, inputs: Sequence[Any]) -> list[Any]:
    if _traced(inputs):
        return _differentiable(call, *inputs)[0]
    return [*map(from_numpy, call.run([*map(jax_callback.values_of, inputs)]))]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(call: Call, *inputs: Any) -> tuple[list[Any], list[Exact | None]]:
    """The outputs, and again in full those that JAX narrows to 32 bits."""
    if _traced(inputs):
        return jax_callback.stage(call, inputs)
    results = call.run([*map(jax_callback.values_of, inputs)])
    return [*map(from_numpy, results)], [*map(Exact.of, results)]


@jax.tree_util.register_static
class _Facts:
    def __init__(self, inputs: list[Spec], needs: list[bool]) -> None:
        self.inputs, self.needs = inputs, needs


def _forward(call: Call, *primals: Any) -> Any:
    inputs = jax.custom_derivatives.custom_vjp_primal_tree_values(primals)
    specs = [*map(spec_of, inputs)]
    needs = [
        is_float(s.dtype) and getattr(p, "perturbed", False) for p, s in zip(primals, specs, strict=True)
    ]
    outputs, exact = _differentiable(call, *inputs)
    everything = [*inputs, *[y if full is None else full for y, full in zip(outputs, exact, strict=True)]]
    return (outputs, exact), (_Facts(specs, needs), [everything[i] for i in call.kept(specs, needs)])


def _backward(call: Call, residuals: Any, grads: Any) -> tuple[Any, ...]:
    facts, kept = residuals
    given = [not isinstance(grad, SymbolicZero) and is_float(grad.dtype) for grad in grads[0]]
    if not (any(given) and any(facts.needs)):
        return (None,) * len(facts.needs)
    reverse = call.reverse(facts.inputs, facts.needs, given)
    return tuple(spread(_apply(reverse, [*kept, *chosen(grads[0], given)]), facts.needs))


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
