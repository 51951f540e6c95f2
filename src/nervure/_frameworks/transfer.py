"""Batches moved to another device."""

from collections.abc import Mapping
from typing import Any

from nervure._device import resolve
from nervure._frameworks import owner
from nervure._frameworks.placement import onto


def transferred(batch: Any, device: Any) -> Any:
    """The arrays in `batch`, and all that has a `to`, on `device`. None leaves it as it is."""
    if device is None:
        return batch
    if owner(batch) is not None:
        return onto(batch, resolve("to", device))
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: transferred(item, device) for key, item in batch.items()}
    if isinstance(batch, tuple | list):
        return getattr(type(batch), "_make", type(batch))([transferred(item, device) for item in batch])
    return batch
