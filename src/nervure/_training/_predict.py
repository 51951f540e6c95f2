"""A model's outputs for many batches."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure._training._engine import Engine
from nervure.errors import ArgumentError, DTypeError
from nervure.io._checkpoint import to_host


def predict(model: Any, batches: Iterable[Any], *, precision: str = "float32") -> np.ndarray:
    """The outputs (n, ...) of all the batches, joined into one NumPy array (N, ...). Runs in eval mode.

    A batch is the model's one argument, or is laid out as for `fit`: `(inputs,)`, `(inputs, target)` or
    `(inputs, target, mask)`, of which only `inputs` is read. An array given for `batches` is one batch.
    With a `precision` of "bfloat16" or "float16", the model runs under autocast and the result is float32.
    """
    engine = Engine("predict", model, precision)
    if not isinstance(batches, Iterable):
        raise DTypeError(f"predict: batches must be a list or a loader, got {type(batches).__name__}.")
    outputs: list[np.ndarray] = []
    with engine.mode(False), engine.no_grad():
        for batch in [batches] if owner(batches) else batches:
            output = engine.forward(batch[0] if isinstance(batch, tuple | list) and batch else batch)
            if not getattr(output, "ndim", 0):
                raise DTypeError(
                    f"predict: the model must return an array of rows, got {type(output).__name__}."
                )
            if outputs and tuple(output.shape[1:]) != outputs[0].shape[1:]:
                raise ArgumentError(
                    f"predict: cannot join outputs of shapes {outputs[0].shape} and {tuple(output.shape)}."
                )
            outputs.append(to_host(output))
    if not outputs:
        raise ArgumentError("predict: batches is empty or used up.")
    return np.concatenate(outputs)
