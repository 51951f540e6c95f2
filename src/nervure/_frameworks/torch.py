"""The PyTorch bridge. It chooses among a light eager path, `torch.func`'s and the compilers' operators."""

from collections.abc import Sequence
from typing import Any

import array_api_compat.torch
import torch
from torch.autograd import forward_ad

from nervure._frameworks import torch_eager as eager
from nervure._frameworks import torch_operators, torch_transforms
from nervure._frameworks.torch_eager import PLAIN, autocasting, transformed
from nervure._op import Array, Op

NAME = "torch"
TEAM = eager.TEAM
namespace = array_api_compat.torch
enable_grad = torch.enable_grad
from_numpy, to_numpy = eager.from_numpy, eager.to_numpy

# Before PyTorch 2.7 there is no such function, and only `torch.export` sets the flag.
_exporting = getattr(torch.compiler, "is_exporting", lambda: torch.compiler._is_compiling_flag)
_modes = torch._C._len_torch_dispatch_stack
_jit_tracing = getattr(torch._C, "_is_tracing", lambda: False)  # `torch.jit` is being removed


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    if torch.compiler.is_compiling() or (_modes() and not transformed()):  # a mode must see the op
        return torch_operators.run(op, arrays, attributes)
    if autocasting():
        arrays = eager.autocast(op, arrays)
    if transformed() or forward_ad._current_level >= 0:
        return torch_transforms.run(op, arrays, attributes)
    recorded = constants = False
    for array in arrays:
        if type(array) in PLAIN:
            recorded = recorded or array.requires_grad
        elif array is not None and not isinstance(array, tuple):
            if isinstance(array, torch.Tensor):
                return torch_operators.run(op, arrays, attributes)  # a fake tensor has no memory to read
            constants = True
    if (recorded and torch.is_grad_enabled()) or _jit_tracing():
        if constants and eager.reaches_device(arrays):
            arrays = eager.placed(op, arrays)
        return eager.Recorded.apply(op, attributes, *arrays)
    return eager.compute(op, arrays, attributes)


def needs_grad(array: Array) -> bool:
    if not isinstance(array, torch.Tensor):
        return False
    # `vmap` hides that a tensor requires a gradient, and an exported program may be given one that does.
    if transformed() or _exporting():
        return array.is_floating_point()
    return array.requires_grad and torch.is_grad_enabled()


def detach(array: Array) -> Array:
    return array.detach() if isinstance(array, torch.Tensor) else array


def constant(array: Array) -> Array:
    if not isinstance(array, torch.Tensor):
        return array
    if not array.is_cpu:
        return array.detach()
    if torch.compiler.is_dynamo_compiling():
        return array.detach() if array.dtype is torch.bfloat16 else to_numpy(array)
    opaque = (type(array) not in PLAIN or transformed()) and eager.unwrapped(array) is None
    return array.detach() if opaque else to_numpy(array)


def assign(target: Array, result: Array) -> None:
    target[...] = result


def seed() -> torch.Tensor:
    return torch.randint(2**63 - 1, (1,), device="cpu")


def grad(outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]) -> Sequence[Array]:
    return torch.autograd.grad(outputs, inputs, grads, create_graph=True, allow_unused=True)
