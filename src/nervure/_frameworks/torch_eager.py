"""PyTorch tensors as NumPy arrays and back, and an op run on them at once, with its gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._C import _functorch

from nervure import _device
from nervure._device import ops as device_ops
from nervure._device.tensors import DTYPES, NUMPY_DTYPES, array_over, download, tensor_of, tensor_over, upload
from nervure._op import Array, Backward, Op
from nervure._runtime.team import find_team, host_team
from nervure.errors import DTypeError, UnsupportedError

TEAM = find_team(torch._C.__file__, torch.get_num_threads)
PLAIN = (torch.Tensor, torch.nn.Parameter)

transformed = torch._C._are_functorch_transforms_active
autocasting = torch._C._is_any_autocast_enabled


def from_numpy(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    if torch.compiler.is_dynamo_compiling():
        return torch.from_numpy(array)
    return tensor_of(array)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor | None:
    """The plain tensor beneath those of `torch.func.grad`. None if it is batched, or is being traced."""
    while _functorch.is_gradtrackingtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    opaque = _functorch.is_functorch_wrapped_tensor(tensor)
    return (
        None if opaque or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ else tensor
    )


def to_numpy(array: Array) -> np.ndarray:
    if not isinstance(array, torch.Tensor):
        return np.asarray(array)
    if torch.compiler.is_dynamo_compiling():
        return array.detach().cpu().numpy()
    readable = array.is_cpu or array.device.type == _device.KIND
    if not readable or array.layout is not torch.strided or array.dtype not in NUMPY_DTYPES:
        raise DTypeError(
            f"nervure's kernels read dense tensors on the CPU or a GPU, got a {array.dtype} one with layout "
            f"{array.layout} on {array.device}. Convert it with .cpu(), .to_dense() or .float()."
        )
    values = array_over if array.is_cpu else download
    if type(array) in PLAIN and not (transformed() or torch.compiler.is_compiling()):
        return values(array)
    if (plain := unwrapped(array)) is None:
        raise DTypeError(
            f"this needs the values of a {array.dtype} tensor of shape {tuple(array.shape)}, which is being "
            "batched or traced. Make the call outside vmap and export."
        )
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        return values(plain)


def no_forward_mode(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} has no forward-mode derivative. Use reverse mode: backward, grad or jacrev."
    )


def reaches_device(arrays: Sequence[Any]) -> bool:
    """Whether an input, or the structure in a bundle, is not on the host."""
    for x in arrays:
        if x is not None and not getattr(x[0] if isinstance(x, tuple) else x, "is_cpu", True):
            return True
    return False


def placed(op: Op, arrays: Sequence[Any]) -> Sequence[Any]:
    """The inputs of a call on a GPU, with NumPy's floats there too, for the backward rules."""
    device = device_ops.device_of(op, arrays)
    return [upload(x, device) if isinstance(x, np.ndarray) and x.dtype.kind in "fV" else x for x in arrays]


def autocast(op: Op, arrays: Sequence[Any]) -> Sequence[Any]:
    kind = _device.KIND if reaches_device(arrays) else "cpu"
    if not torch.is_autocast_enabled(kind):
        return arrays
    dtypes = [
        NUMPY_DTYPES.get(x.dtype) if isinstance(x, torch.Tensor) else getattr(x, "dtype", None)
        for x in arrays
    ]
    targets = op.autocast(dtypes, NUMPY_DTYPES[torch.get_autocast_dtype(kind)])
    return [x if to is None else from_numpy(x).to(DTYPES[to]) for x, to in zip(arrays, targets, strict=True)]


def _view(array: Any) -> Any:
    if type(array) in PLAIN and array.dtype is not torch.bfloat16:
        try:
            return array.numpy()
        except (RuntimeError, TypeError):  # it needs detaching, or a clearer error
            pass
    if not isinstance(array, tuple):
        return None if array is None else to_numpy(array)
    # A bundle holds NumPy arrays, except on its way back from a registered operator.
    return array if type(array[0]) is np.ndarray else type(array)(*map(_view, array))


def compute(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    if reaches_device(arrays):
        return device_ops.run(op, arrays, attributes)
    token = host_team.set(TEAM)
    try:
        results = op.run([*map(_view, arrays)], attributes)
    finally:
        host_team.reset(token)
    return tensor_over(results) if op.single else tuple(map(tensor_over, results))


def remember(ctx: Any, op: Op, arrays: Any, attributes: Any, results: Any, needs: Sequence[bool]) -> None:
    ctx.rules = Backward(op, attributes, needs)
    saved = ctx.rules.select(arrays, [results] if op.single else results)
    # A NumPy input is copied if it is saved: PyTorch cannot see later writes to it.
    ctx.save_for_backward(*[tensor_over(np.array(x)) if isinstance(x, np.ndarray) else x for x in saved])
    ctx.set_materialize_grads(False)


def run_rules(ctx: Any, grads: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    if not autocasting():
        return ctx.rules(grads, ctx.saved_tensors, needs)
    with torch._C._DisableAutocast():  # the forward pass has chosen the dtypes
        return ctx.rules(grads, ctx.saved_tensors, needs)


class Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, attributes: dict[str, Any], *arrays: Any) -> Any:
        results = compute(op, arrays, attributes)
        remember(ctx, op, arrays, attributes, results, ctx.needs_input_grad[2:])
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, None, *run_rules(ctx, grads, ctx.needs_input_grad[2:])
