"""Rows of a table by id, and the sum of gradients for each row, by PyTorch's kernels."""

import torch
from torch import Tensor

from nervure._device import checks
from nervure._device.ops import entry
from nervure._op import Spec


@entry("PyTorch")
def embedding_rows(spec: Spec, input: Tensor, weight: Tensor, *, padding: int) -> Tensor:
    return torch.embedding(weight, checks.indices("embedding", "input", input, len(weight))).detach()


@entry("PyTorch")
def embedding_sums(spec: Spec, input: Tensor, upstream: Tensor, *, rows: int, padding: int) -> Tensor:
    if not (rows and upstream.numel()):
        return upstream.new_zeros(spec.shape)
    ids = input.long().clamp(0, rows - 1)  # the forward pass has reported any other
    return torch.ops.aten.embedding_dense_backward(upstream, ids, rows, padding, False)
