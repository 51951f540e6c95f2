"""Rows that go from GPU to GPU."""

from typing import Any

import torch

from nervure._device.ops import entry
from nervure.distributed._channels import send


@entry("PyTorch")
def exchange_rows(specs: Any, x: torch.Tensor, *, sent: tuple[int, ...], received: tuple[int, ...]) -> Any:
    rows: Any = send(x, sent, received)[0]
    return x.clone() if rows is x else rows  # a lone process keeps its own
