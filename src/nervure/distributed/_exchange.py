"""Rows that pass between ranks, and whose gradients pass back."""

import math

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._op import Array, Spec, any_float_dtype, op
from nervure.dense._embedding import embedding
from nervure.distributed._channels import Request, send
from nervure.errors import ArgumentError


def _exchange_cpu(
    out: np.ndarray, x: np.ndarray, *, sent: tuple[int, ...], received: tuple[int, ...]
) -> None:
    out[...] = send(x, sent, received)[0]


@op(cpu=_exchange_cpu, gpu="exchange.exchange_rows", half=("x",))
def exchange_rows(x: Spec, *, sent: tuple[int, ...], received: tuple[int, ...]) -> Spec:
    """Deal out the rows of `x` (R, F), `sent[r]` to each rank `r`, and join the `received[r]` from each."""
    if x.ndim != 2 or x.shape[0] != sum(sent):
        raise ArgumentError(f"exchange_rows: x must have {sum(sent)} rows and 2 axes, got shape {x.shape}.")
    return Spec((sum(received), x.shape[1]), any_float_dtype("exchange_rows", x=x))


@exchange_rows.vjp("x")
def _(grad: Array, sent: tuple[int, ...], received: tuple[int, ...]) -> Array:
    return apply(exchange_rows, grad, sent=received, received=sent)


def picked(x: Array, rows: np.ndarray) -> Array:
    """`x[rows]`, for a floating-point `x` of any framework."""
    table = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    found = embedding(bridge_of("lookup", x=x).from_numpy(rows), table)
    return found.reshape(len(rows), *x.shape[1:])


def answered(request: Request, x: Array) -> Array:
    """The rows that were asked for, in the order of their owners, each of which gives its `x`."""
    sent, received = tuple(request.received.tolist()), tuple(request.sent.tolist())
    rows = picked(x, request.rows).reshape(sum(sent), math.prod(x.shape[1:]))
    return apply(exchange_rows, rows, sent=sent, received=received).reshape(sum(received), *x.shape[1:])
