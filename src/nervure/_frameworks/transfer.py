"""Batches moved to another device."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from nervure._device import resolve
from nervure._frameworks import NUMPY, Bridge, owner
from nervure._frameworks.placement import onto


def transferred(batch: Any, device: Any, bridge: Bridge = NUMPY) -> Any:
    """The arrays in `batch`, and all that has a `to`, on `device`. None leaves it as it is.

    NumPy's arrays go to a GPU as PyTorch's, or as those of `bridge`.
    """
    if device is None:
        return batch
    if owner(batch) is not None:
        placed = onto(batch, resolve("to", device))
        return placed if bridge is NUMPY else bridge.from_numpy(placed)
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: transferred(item, device, bridge) for key, item in batch.items()}
    if isinstance(batch, tuple | list):
        items = [transferred(item, device, bridge) for item in batch]
        return getattr(type(batch), "_make", type(batch))(items)
    return batch


def courier(gpu: Any) -> Callable[[Any], Any]:
    """`transferred` to a resolved `gpu`, which any thread may call for the stream that is current now."""
    driver = sys.modules["torch"].get_device_module(gpu)
    stream = driver.current_stream(gpu)

    def deliver(batch: Any) -> Any:
        with driver.stream(stream):
            return transferred(batch, gpu)

    return deliver
