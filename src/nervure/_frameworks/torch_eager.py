"""PyTorch tensors as NumPy arrays and back, and an op run on them at once, with its gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._C import _functorch

from nervure._op import Array, Backward, Op, Spec
from nervure._runtime.precision import BFLOAT16
from nervure._runtime.team import find_team, host_team
from nervure.errors import DTypeError, UnsupportedError

TEAM = find_team(torch._C.__file__, torch.get_num_threads)
PLAIN = (torch.Tensor, torch.nn.Parameter)

DTYPES = {dtype: getattr(torch, dtype.name) for dtype in (*map(np.dtype, "?BHIQbhiqefdFD"), BFLOAT16)}
_NUMPY_DTYPES = {theirs: ours for ours, theirs in DTYPES.items()}

transformed = torch._C._are_functorch_transforms_active
autocasting = torch._C._is_any_autocast_enabled


def from_numpy(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    if torch.compiler.is_dynamo_compiling():
        return torch.from_numpy(array)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()  # PyTorch can represent neither
    return _tensor(array)


def _tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.type is BFLOAT16.type:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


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
        return array.detach().numpy()
    if not array.is_cpu or array.layout is not torch.strided or array.dtype not in _NUMPY_DTYPES:
        raise DTypeError(
            f"nervure's kernels read dense CPU tensors, got a {array.dtype} one with layout {array.layout} "
            f"on {array.device}. Convert it with .cpu(), .to_dense() or .float()."
        )
    if type(array) in PLAIN and not (transformed() or torch.compiler.is_compiling()):
        return _values(array)
    if (plain := unwrapped(array)) is None:
        raise DTypeError(
            f"this needs the values of a {array.dtype} tensor of shape {tuple(array.shape)}, which is being "
            "batched or traced. Make the call outside vmap and export."
        )
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        return _values(plain)


def _values(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy(force=True)


def spec_of(tensor: torch.Tensor) -> Spec:
    if tensor.dtype not in _NUMPY_DTYPES:
        raise DTypeError(f"nervure's kernels cannot read {tensor.dtype}. Convert it with .float().")
    return Spec(tuple(tensor.shape), _NUMPY_DTYPES[tensor.dtype])


def no_forward_mode(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} has no forward-mode derivative. Use reverse mode: backward, grad or jacrev."
    )


def check_devices(op: Op, arrays: Sequence[Any]) -> None:
    devices = {
        name: x.device for name, x in zip(op.inputs, arrays, strict=True) if isinstance(x, torch.Tensor)
    }
    if any(device.type != "cpu" for device in devices.values()):
        listed = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise DTypeError(
            f"{op.name}: the tensors must all be on the CPU, but {listed}. Move them with .cpu()."
        )


def autocast(op: Op, arrays: Sequence[Any]) -> Sequence[Any]:
    if not torch.is_autocast_enabled("cpu"):
        return arrays
    dtypes = [
        _NUMPY_DTYPES.get(x.dtype) if isinstance(x, torch.Tensor) else getattr(x, "dtype", None)
        for x in arrays
    ]
    targets = op.autocast(dtypes, _NUMPY_DTYPES[torch.get_autocast_dtype("cpu")])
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
    token = host_team.set(TEAM)
    try:
        results = op.run([*map(_view, arrays)], attributes)
    except DTypeError:
        check_devices(op, arrays)
        raise
    finally:
        host_team.reset(token)
    return _tensor(results) if op.single else tuple(map(_tensor, results))


def remember(ctx: Any, op: Op, arrays: Any, attributes: Any, results: Any, needs: Sequence[bool]) -> None:
    ctx.rules = Backward(op, attributes, needs)
    saved = ctx.rules.select(arrays, [results] if op.single else results)
    # A NumPy input is copied if it is saved: PyTorch cannot see later writes to it.
    ctx.save_for_backward(*[_tensor(np.array(x)) if isinstance(x, np.ndarray) else x for x in saved])
    ctx.set_materialize_grads(False)


def run_rules(ctx: Any, grads: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    if not autocasting():
        return ctx.rules(grads, ctx.saved_tensors, needs)
    with torch.autocast("cpu", enabled=False):  # the forward pass has chosen the dtypes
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
