"""Where arrays are, in any framework, and the structure that is kept beside them.

Structure belongs to no engine. It is made of NumPy arrays on the host, and of plain PyTorch tensors on a GPU.
"""

from typing import Any

import numpy as np

from nervure import _device
from nervure._frameworks import Bridge, bridge_of, owner, tracing
from nervure._frameworks.eager import compiling, eager
from nervure._op import Array, Op
from nervure._runtime.team import host_team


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
    import nervure._device.tensors as tensors  # a statement, which `torch.compile` can trace

    if compiling():
        return bridge_of("to").from_numpy(array).to(device or "cpu")
    return tensors.download(array) if device is None else tensors.upload(array, device)


def beside(array: Array, like: Array) -> Array:
    """A NumPy array, or one of structure, in the framework of `like` and on its device."""
    if isinstance(array, np.ndarray) and (device := gpu_of(like)) is not None:
        array = moved(array, device)
    return bridge_of("constant", like=like).from_numpy(array)


def _members(arrays: Any) -> list[Array]:
    return [x for item in arrays for x in (item if isinstance(item, tuple) else (item,)) if x is not None]


@eager
def _run_on_host(bridge: Bridge, declaration: Op, arrays: Any, attributes: dict[str, Any]) -> Any:
    token = host_team.set(bridge.TEAM)
    try:
        return declaration.run(arrays, attributes)
    finally:
        host_team.reset(token)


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
