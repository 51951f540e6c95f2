"""Checks of arguments that the families share."""

from collections.abc import Collection

import numpy as np

from nervure._op import FLOAT32, Spec, any_float_dtype
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError


def check_choice(caller: str, name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(
            f"{caller}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}."
        )
    return value


def mixed_dtype(caller: str, small: Collection[str], **arrays: Spec | None) -> np.dtype:
    """As `any_float_dtype`, but beside half precision the arrays named in `small` may be float32."""
    for x in arrays.values():
        if x is not None and x.dtype in HALVES:
            kept = {
                k: v for k, v in arrays.items() if v is not None and (k not in small or v.dtype != FLOAT32)
            }
            return any_float_dtype(caller, **kept)
    return any_float_dtype(caller, **arrays)
