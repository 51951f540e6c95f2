"""Triton kernels: how they are declared and launched."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

Block: TypeAlias = tl.tensor  # in a kernel: a pointer, a scalar, a block of either, or None
Count: TypeAlias = tl.int64  # a size or stride that varies: 64 bits wide, and no reason to compile again

helper: Callable[[Callable[..., Any]], Any] = triton.jit
declared: list["Kernel"] = []


class Kernel:
    """`kernel[grid](*arguments, **options)` runs on the current stream of the op's device."""

    def __init__(self, function: Callable[..., None], exact: bool) -> None:
        counts = [name for name, kind in inspect.get_annotations(function).items() if kind is Count]
        self.name = f"{function.__module__}:{function.__name__}"
        self.jitted, self.fused = triton.jit(function, do_not_specialize=counts), not exact
        declared.append(self)

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return partial(self.launch, grid)

    def launch(self, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        if 0 not in grid:
            self.jitted.run(*arguments, grid=grid, warmup=False, enable_fp_fusion=self.fused, **options)


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function, exact=False)


def exact_kernel(function: Callable[..., None]) -> Kernel:
    """A kernel that rounds each product before adding it, for comparisons that must match the CPU's."""
    return Kernel(function, exact=True)


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(count: int, least: int = 1, most: int = 1 << 20) -> int:
    """The smallest one that holds `count`, within limits: the length of a block."""
    return max(least, min(most, 1 << max(count - 1, 0).bit_length()))


def dot_precision(dtype: torch.dtype) -> str:
    """For `tl.dot`. float32 keeps its accuracy on tensor cores, unless the user lets PyTorch use TF32."""
    if dtype is not torch.float32:
        return "ieee"
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "tf32x3"


@helper
def program(axis: tl.constexpr) -> Block:
    """This program's number, wide enough for any offset made from it."""
    return tl.program_id(axis).to(tl.int64)


@helper
def widened(x: Block) -> Block:
    """Floats as they are computed with: float32, unless they are float64."""
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    return x


@helper
def sums(shape: tl.constexpr, like: Block) -> Block:
    """Zeros in which to add up the floats that the pointer `like` leads to."""
    return tl.zeros(shape, tl.float64 if like.dtype.element_ty == tl.float64 else tl.float32)
