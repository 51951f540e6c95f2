"""`dgl.backend`: the array functions that programs call through it, as PyTorch's."""

import builtins
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import (
    Tensor,
    bfloat16,
    bool,
    cat,
    clone,
    cumsum,
    exp,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    is_tensor,
    mean,
    no_grad,
    reshape,
    split,
    sqrt,
    squeeze,
    stack,
    uint8,
    unique,
    unsqueeze,
    zeros_like,
)

__all__ = [
    "arange", "as_scalar", "asnumpy", "astype", "backend_name", "bfloat16", "bool", "boolean_mask", "cat",
    "clone", "context", "copy_to", "cpu", "cumsum", "data_type_dict", "dtype", "exp", "float16", "float32",
    "float64", "full_1d", "gather_row", "get_preferred_backend", "int8", "int16", "int32", "int64",
    "is_tensor", "max", "mean", "min", "ndim", "no_grad", "nonzero_1d", "ones", "reshape", "shape", "softmax",
    "split", "sqrt", "squeeze", "stack", "sum", "tensor", "uint8", "unique", "unsqueeze",
    "zerocopy_from_numpy", "zerocopy_to_numpy", "zeros", "zeros_like",
]  # fmt: skip

backend_name = "pytorch"
data_type_dict = {
    str(kind).removeprefix("torch."): kind
    for kind in (bfloat16, float16, float32, float64, uint8, int8, int16, int32, int64, bool)
}


def get_preferred_backend() -> str:
    return backend_name


def tensor(data: Any, dtype: torch.dtype | None = None) -> Tensor:
    """`data` as a tensor, in which a bare number has the shape (1,)."""
    if isinstance(data, list) and data and is_tensor(data[0]) and not data[0].ndim:
        data = stack(data)  # which keeps their gradients
    return torch.as_tensor([data] if isinstance(data, Number) else data, dtype=dtype)


def zerocopy_from_numpy(np_array: np.ndarray) -> Tensor:
    return torch.as_tensor(np_array)


def asnumpy(input: Tensor) -> np.ndarray:
    return input.to_dense().numpy(force=True)


zerocopy_to_numpy = asnumpy


def as_scalar(data: Tensor) -> Any:
    return data.item()


def astype(input: Tensor, ty: torch.dtype) -> Tensor:
    return input.to(ty)


def copy_to(input: Tensor, ctx: Any, **kwargs: Any) -> Tensor:
    return input.to(ctx, **kwargs)


def cpu() -> torch.device:
    return torch.device("cpu")


def context(input: Tensor) -> torch.device:
    return input.device


def dtype(input: Tensor) -> torch.dtype:
    return input.dtype


def shape(input: Tensor) -> torch.Size:
    return input.shape


def ndim(input: Tensor) -> int:
    return input.ndim


def zeros(shape: Sequence[int], dtype: torch.dtype, ctx: Any) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=ctx)


def ones(shape: Sequence[int], dtype: torch.dtype, ctx: Any) -> Tensor:
    return torch.ones(shape, dtype=dtype, device=ctx)


def full_1d(length: int, fill_value: Any, dtype: torch.dtype, ctx: Any) -> Tensor:
    return torch.full([length], fill_value, dtype=dtype, device=ctx)


def arange(start: int, stop: int, dtype: torch.dtype = int64, ctx: Any = None) -> Tensor:
    return torch.arange(start, stop, dtype=dtype, device=ctx)


def sum(input: Tensor, dim: int, keepdims: builtins.bool = False) -> Tensor:
    return input.sum(dim, keepdims)


def max(input: Tensor, dim: int) -> Tensor:
    return input.max(dim).values


def min(input: Tensor, dim: int) -> Tensor:
    return input.min(dim).values


def softmax(input: Tensor, dim: int = -1) -> Tensor:
    return input.softmax(dim)


def gather_row(data: Tensor, row_index: Tensor) -> Tensor:
    return data.index_select(0, row_index.to(int64))


def boolean_mask(input: Tensor, mask: Any) -> Tensor:
    return input[torch.as_tensor(mask, dtype=bool)]


def nonzero_1d(input: Tensor) -> Tensor:
    return input.nonzero().flatten()
