"""Constants in the array arithmetic around an op, which must be on the GPU that the op runs on."""

from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import is_floating
from nervure._frameworks.placement import bare, gpu_of, moved
from nervure._op import Array


def placing(like: Array) -> dict[str, Any]:
    """The option with which a namespace makes an array on the GPU of `like`. Elsewhere it needs none."""
    return {} if (device := gpu_of(like)) is None else {"device": device}


def brought(array: Array, like: Array) -> Array:
    """A NumPy array, or integers on the host, on the GPU of `like`. Anything else is returned as it is."""
    if array is None or (device := gpu_of(like)) is None or gpu_of(array) is not None:
        return array
    if not isinstance(array, np.ndarray) and is_floating(array):
        return array
    return bridge_of("constant", like=like).from_numpy(moved(bare(array), device))
