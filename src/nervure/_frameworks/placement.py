"""Where arrays are, in any framework, and the structure that is kept beside them.

Structure belongs to no engine. It is made of NumPy arrays on the host, and of plain PyTorch tensors on a GPU.
"""

from typing import Any

import numpy as np

from nervure import _device
from nervure._frameworks import Bridge, bridge_of, named, owner, tracing
from nervure._frameworks.eager import compiling, eager
from nervure._op import Array, Op
from nervure._runtime.precision import is_float
from nervure._runtime.team import on_team
from nervure.errors import DTypeError


def bare(array: Array) -> Array:
    """What a built-in `Tensor` holds. Anything else is returned as it is."""
    return array._data if (bridge := owner(array)) is not None and bridge.NAME == "nervure" else array


def gpu_of(array: Array) -> Any:
    """The `torch.device` of an array on a GPU, and otherwise None."""
    if isinstance(array, np.ndarray):
        return None
    array = bare(array)
    return array.device if _device.is_resident(array) else None


def moved(array: Array, device: Any) -> Array:
    """An array of structure on a resolved `device`: None is the host."""
    if array is None or (device is None and isinstance(array, np.ndarray)):
        return array
    if compiling():
        return named("torch").from_numpy(array).to(device or "cpu")
    from nervure._device import tensors

    return tensors.download(array) if device is None else tensors.upload(array, device)


def beside(array: Array, like: Array) -> Array:
    """A NumPy array, or one of structure, in the framework of `like` and on its device."""
    if isinstance(array, np.ndarray) and (device := gpu_of(like)) is not None:
        array = moved(array, device)
    return bridge_of("constant", like=like).from_numpy(array)


def onto(array: Array, device: Any) -> Array:
    """A user's array on a resolved `device`, with its gradient. NumPy's numbers go to a GPU as PyTorch's."""
    if gpu_of(array) == device:
        return array
    if isinstance(array, np.ndarray):
        return moved(array, device) if array.dtype.kind in "biu" or is_float(array.dtype) else array
    if (bridge := bridge_of("to", input=array)).NAME not in ("torch", "nervure"):
        raise DTypeError(f"to: only PyTorch's tensors and ours go to a GPU, got a {bridge.NAME} one.")
    if device is None or gpu_of(array) is not None or array.requires_grad:
        return array.to(device or "cpu")
    return bridge.from_numpy(moved(bare(array), device))


def namespace_of(structure: Array) -> Any:
    """The array API namespace for an array of structure."""
    return np if gpu_of(structure) is None else named("torch").namespace


def arange(count: int, device: Any) -> Array:
    return np.arange(count) if device is None else named("torch").namespace.arange(count, device=device)


def _members(arrays: Any) -> list[Array]:
    return [x for item in arrays for x in (item if isinstance(item, tuple) else (item,)) if x is not None]


@eager
def _run_on_host(bridge: Bridge, declaration: Op, arrays: Any, attributes: dict[str, Any]) -> Any:
    with on_team(bridge.TEAM):
        return declaration.run(arrays, attributes)


@eager
def _run_on_gpu(declaration: Op, arrays: Any, attributes: dict[str, Any]) -> Any:
    from nervure._device import ops

    return ops.run(declaration, [*map(bare, arrays)], attributes)


def build(bridge: Bridge, declaration: Op, *arrays: Any, **attributes: Any) -> Any:
    """Run an op that makes structure, where its inputs are or in their framework's trace."""
    # `torch.export` runs real code, so structure that outlives it must not be made of its fake tensors.
    if not compiling():
        members = _members(arrays)
        if all(type(x) is np.ndarray for x in members):
            return _run_on_host(bridge, declaration, arrays, attributes)
        if not tracing() and any(gpu_of(x) is not None for x in members):
            return _run_on_gpu(declaration, arrays, attributes)
    results = bridge.run(declaration, arrays, attributes)
    return bridge.constant(results) if declaration.single else tuple(bridge.constant(x) for x in results)
