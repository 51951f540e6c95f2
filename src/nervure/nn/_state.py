"""Loading a state dict into a built-in module: everything is checked before anything is written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nervure._autograd import Tensor
from nervure._autograd._arrays import is_writable
from nervure._frameworks import owner
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _some(keys: list[str]) -> str:
    return ", ".join(map(repr, keys[:5])) + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")


def _converted(key: str, value: Any, target: Tensor) -> Any:
    if isinstance(value, Tensor):
        array: Any = value.detach()
    else:
        array = np.asarray(value) if (bridge := owner(value)) is None else bridge.to_numpy(value)
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise DTypeError(f"load_state_dict: {key!r} must be an array of numbers, got {type(value).__name__}.")
    if array.shape != target.shape:
        raise ArgumentError(
            f"load_state_dict: {key!r} has shape {array.shape}, but the module's has shape {target.shape}."
        )
    if not is_writable(target._data):
        raise ArgumentError(f"load_state_dict: the module's {key!r} is read-only. Register a clone() of it.")
    return array if isinstance(array, Tensor) else array.astype(target.dtype, copy=False)


def load(targets: Mapping[str, Tensor], state: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise DTypeError(f"load_state_dict: state_dict must be a mapping, got {type(state).__name__}.")
    keys = IncompatibleKeys([k for k in targets if k not in state], [k for k in state if k not in targets])
    if strict and any(keys):
        faults = [
            f"{how} {_some(found)}"
            for how, found in zip(("lacks", "has unknown"), keys, strict=True)
            if found
        ]
        raise ArgumentError(
            f"load_state_dict: the state {' and '.join(faults)}. "
            "Pass strict=False to load the keys that match."
        )
    arrays = {key: _converted(key, state[key], target) for key, target in targets.items() if key in state}
    for key, array in arrays.items():
        targets[key].copy_(array)
    return keys
