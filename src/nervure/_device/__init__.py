"""Ops on a GPU. PyTorch supplies its memory and streams, and Triton compiles our kernels.

An array on a GPU is a PyTorch tensor in every engine. This module alone imports neither library.
"""

import re
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from nervure.errors import ArgumentError, DeviceError, MissingExtraError

KIND = "cuda"  # PyTorch's name for the devices that our kernels run on


def is_resident(array: object) -> bool:
    """Whether this is a PyTorch tensor that is not in the host's memory."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor) and not array.is_cpu


def is_device(value: object) -> bool:
    """Whether the argument of a `to` names a device, and not a dtype."""
    if isinstance(value, str):
        return value.partition(":")[0] in ("cpu", "cuda", KIND)
    return type(value).__name__ == "device"


def resolve(caller: str, device: Any) -> Any:
    """The `torch.device`, with its index, of a GPU that exists. For None and the CPU, None."""
    if device is None or (name := str(device)) == "cpu" or re.fullmatch(r"cpu:\d+", name):
        return None
    found = re.fullmatch(rf"(?:cuda|{KIND})(?::(\d{{1,3}}))?|(\d{{1,3}})", name)
    if found is None:
        raise ArgumentError(f"{caller}: device must be 'cpu', 'cuda' or such as 'cuda:1', got {device!r}.")
    if sys.modules.get("torch") is None and ("torch" in sys.modules or find_spec("torch") is None):
        raise _missing(caller, "PyTorch")
    import torch

    driver, index = torch.get_device_module(KIND), found[1] or found[2]
    if not driver.is_available():
        cause = (
            "finds no GPU. Check the driver" if torch.version.cuda else "has no CUDA. Install a build with it"
        )
        raise DeviceError(
            f"{caller}: device is {name!r}, but PyTorch {torch.__version__} {cause}, or use 'cpu'."
        )
    if index is not None and int(index) >= (count := driver.device_count()):
        raise DeviceError(
            f"{caller}: device is {name!r}, but the GPUs here are numbered from 0 to {count - 1}."
        )
    return torch.device(KIND, driver.current_device() if index is None else int(index))


def load(caller: str, module: str) -> Any:
    """A module of GPU code, which imports Triton."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise _missing(caller, "Triton") from None


def _missing(caller: str, library: str) -> MissingExtraError:
    return MissingExtraError(f'{caller}: a GPU needs {library}. Install it with: pip install "nervure[gpu]"')
