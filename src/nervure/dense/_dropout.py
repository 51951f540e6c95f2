"""Dropout. The backward pass draws the mask again from its seed, so nothing else is kept."""

import numpy as np

from nervure._frameworks import apply, bridge_of, seed_for
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure.dense._activations import overwrite
from nervure.dense._checks import real
from nervure.dense._cpu.dropout import drop
from nervure.errors import ArgumentError


@op(cpu=drop, gpu="dropout.seeded_dropout", half=("input",))
def seeded_dropout(input: Spec, seed: Spec, *, p: float) -> Spec:
    if seed.ndim != 1 or seed.shape[0] != 1 or seed.dtype.kind not in "iu":
        raise ArgumentError(f"dropout: the seed must be one integer, got {seed.dtype} of shape {seed.shape}.")
    return Spec(input.shape, any_float_dtype("dropout", input=input))


@seeded_dropout.cost
def _(input: np.ndarray) -> Cost:
    return Cost(input.size, scratch=0)


@seeded_dropout.vjp("input")
def _(grad: Array, seed: Array, p: float) -> Array:
    return apply(seeded_dropout, grad, seed, p=p)


def check_probability(caller: str, p: float) -> None:
    if not 0 <= real(caller, "p", p) <= 1:
        raise ArgumentError(f"{caller}: p must be between 0 and 1, got {p}.")


@hosted
def dropout(
    input: Array,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    seed: int | Array | None = None,
) -> Array:
    """Zero each element of `input` (any shape) with probability `p`, and divide the others by 1 - `p`.

    The mask comes from the generator of the input's framework or from `seed`, an integer or a JAX key, and is
    the same at any thread count. If `training` is false or `p` is 0, the result is `input` itself.
    """
    check_probability("dropout", p)
    bridge = bridge_of("dropout", input=input)
    if not training or p == 0:
        return input
    if inplace:
        return overwrite("dropout", input, lambda x: dropout(x, p, seed=seed), keeps_input=False)
    return bridge.run(seeded_dropout, (input, seed_for("dropout", bridge, seed)), {"p": float(p)})
