"""Running a declared op on a GPU.

`@op(gpu="topic.name")` names the op's entry: the function `name` in `_gpu/topic.py` beside the declaration.
`entry(specs, *inputs, **attributes)` gets the `Spec`s of the outputs and contiguous tensors on the device,
and returns new tensors. An op without an entry runs on the host.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from nervure import _device
from nervure._device import faults
from nervure._device.tensors import DTYPES, OutOfMemory, array_over, download, spec_of, upload
from nervure._op import Op
from nervure._runtime.cpu import CHECKED
from nervure._watch import Cost, observe, watching
from nervure.errors import DTypeError, HostFallbackWarning


class UseHost(Exception):
    """An entry has no form for this call. The text says which calls, as in "with groups"."""


class Entry(NamedTuple):
    function: Callable[..., Any]
    route: str
    on_host: tuple[str, ...]
    strided: bool


def entry(
    route: str, *, on_host: tuple[str, ...] = (), strided: bool = False
) -> Callable[[Callable[..., Any]], Entry]:
    """Declare an op's entry. `route` is "Triton" if it launches kernels of ours, and otherwise "PyTorch".

    An input named in `on_host` arrives as a NumPy array if the caller's was on the host, so that it can be
    read with no wait. An entry that is `strided` copes with any layout.
    """
    return lambda function: Entry(function, route, on_host, strided)


@cache
def entry_of(op: Op) -> Entry | None:
    if op.gpu is None:
        return None
    topic, _, name = op.gpu.rpartition(".")
    return getattr(_device.load(op.name, f"{op.describe.__module__.rpartition('.')[0]}._gpu.{topic}"), name)


def device_of(op: Op, arrays: Sequence[Any]) -> torch.device:
    """The one device of a call. Integers and single numbers, like lengths and seeds, may be on the host."""
    places = {}
    for name, array in zip(op.inputs, arrays, strict=True):
        x = array[0] if isinstance(array, tuple) else array
        if isinstance(x, torch.Tensor) and not (x.is_cpu and (x.ndim == 0 or not x.is_floating_point())):
            places[name] = x.device
    devices = set(places.values()) or {torch.device("cpu")}
    if len(devices) > 1 or next(iter(devices)).type not in ("cpu", _device.KIND):
        listed = ", ".join(f"{name} is on {device}" for name, device in places.items())
        raise DTypeError(
            f"{op.name}: the tensors must all be on the CPU or on one GPU, but {listed}. Use .to(device)."
        )
    return devices.pop()


def _each(function: Callable[[Any], Any], array: Any) -> Any:
    if isinstance(array, tuple):
        bundle: Any = type(array)
        return bundle(*[None if x is None else function(x) for x in array])
    return None if array is None else function(array)


def _spec(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x
    if x.layout is not torch.strided:
        raise DTypeError(f"nervure's kernels read dense tensors, got layout {x.layout}. Use .to_dense().")
    return spec_of(x)


def _on_host(x: Any) -> np.ndarray:
    return np.asarray(x) if isinstance(x, np.ndarray) else array_over(x) if x.is_cpu else download(x)


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """As `Op.run`, for tensors on a GPU. NumPy arrays among them are copied to it."""
    faults.poll()
    device, specs = device_of(op, arrays), op.describe(*[_each(_spec, x) for x in arrays], **attributes)
    driver = torch.get_device_module(device)

    def work() -> Any:
        results = _compute(op, specs, arrays, attributes, device)
        if CHECKED or watching() is not None:
            driver.synchronize(device)
            faults.poll()
        return results

    try:
        with driver.device(device), torch.no_grad(), torch.autocast(device.type, enabled=False):
            if (watch := watching()) is None:
                return work()
            driver.synchronize(device)
            loose = [x for x in arrays if x is not None and not isinstance(x, tuple)]

            def cost(results: Any) -> Cost:
                return Cost(bytes=sum(x.nbytes for x in (*loose, *([results] if op.single else results))))

            return observe(watch, op.label(attributes), tuple(tuple(x.shape) for x in loose), work, cost)
    except torch.OutOfMemoryError as error:
        outputs = [specs] if op.single else specs
        size = sum(max(0, math.prod(x.shape)) * x.dtype.itemsize for x in outputs)
        raise OutOfMemory(
            f"{op.name}: {device} is out of memory, for results of {size:,} bytes and their scratch. "
            f"Use a smaller batch, or half precision. {error}"
        ) from None


def _compute(op: Op, specs: Any, arrays: Sequence[Any], attributes: dict[str, Any], device: Any) -> Any:
    case = ""
    if (found := entry_of(op)) is not None:

        def placed(x: Any) -> torch.Tensor:
            if not _device.is_resident(x):
                return upload(x, device)
            return x if found.strided else x.contiguous()

        inputs = [
            _each(_on_host if name in found.on_host and not _device.is_resident(x) else placed, x)
            for name, x in zip(op.inputs, arrays, strict=True)
        ]
        try:
            results = found.function(specs, *inputs, **attributes)
            return _finished(results, specs) if op.single else tuple(map(_finished, results, specs))
        except UseHost as refusal:
            case = f" {refusal}"
    results = op.run([_each(_on_host, x) for x in arrays], attributes)
    warn_of_host(f"{op.name}{case}")
    return upload(results, device) if op.single else tuple(upload(x, device) for x in results)


def _finished(result: torch.Tensor, spec: Any) -> torch.Tensor:
    """Rounded to the declared dtype, and laid out as compilers were told."""
    return result.to(DTYPES[spec.dtype]).contiguous()


@cache
def warn_of_host(what: str) -> None:
    """Say, once, that `what` copies its arrays to the host and back."""
    warnings.warn(
        f"{what} has no GPU form, so its arrays are copied to the host and back.", HostFallbackWarning, 2
    )
