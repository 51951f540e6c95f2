"""Gradient clipping, as in `torch.nn.utils`."""

import math
from collections.abc import Iterable

import numpy as np

from nervure._autograd import Tensor, _gpu, mark_written
from nervure._runtime.precision import wide
from nervure.errors import ArgumentError, DTypeError

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(caller: str, parameters: Tensor | Iterable[Tensor], limit: float) -> list[Tensor]:
    if not limit >= 0:
        raise ArgumentError(f"{caller}: the limit must be 0 or more, got {limit}.")
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            raise DTypeError(
                f"{caller} takes nervure Tensors, got one of {type(parameter).__module__}. "
                f"For PyTorch's, use torch.nn.utils.{caller}."
            )
    return [parameter.grad for parameter in listed if parameter.grad is not None]


def _norm(array: np.ndarray, order: float) -> float:
    flat = array.reshape(-1)
    if order == 2:  # einsum stays out of BLAS, whose own threads would fight ours
        return math.sqrt(np.einsum("i,i->", flat, flat, dtype=np.float64))
    return float(np.linalg.norm(flat.astype(np.float64), order)) if flat.size else 0.0


def _joint_norm(arrays: list[np.ndarray], order: float) -> float:
    return _norm(np.array([_norm(array, order) for array in arrays]), order)


def _shrink(arrays: list[np.ndarray], scale: float) -> None:
    for array in arrays:
        np.multiply(array, scale, out=array, dtype=wide(array.dtype), casting="unsafe")


@np.errstate(all="ignore")
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients in place to a joint norm of at most `max_norm`. Returns the norm before."""
    grads, order = _gradients("clip_grad_norm_", parameters, max_norm), float(norm_type)
    arrays, hosted = [grad._data for grad in grads], all(grad.is_cpu for grad in grads)
    measure, shrink = (_joint_norm, _shrink) if hosted else (_gpu.clipping.norm, _gpu.clipping.shrink)
    norm = measure(arrays, order)
    if error_if_nonfinite and not math.isfinite(norm):
        raise ArgumentError(
            f"clip_grad_norm_: the norm of the gradients is {float(norm)}, so they cannot be clipped."
        )
    scale = max_norm / (norm + 1e-6)  # PyTorch's guard against a norm of zero
    if not (hosted and scale >= 1):  # to ask a GPU would be to wait for it
        shrink(arrays, scale)
        for grad in grads:
            mark_written(grad)
    return Tensor._wrap(np.array(norm) if hosted else norm).to(wide(grads[0].dtype) if grads else np.float32)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamp every element of the gradients to ±`clip_value`, in place."""
    for grad in _gradients("clip_grad_value_", parameters, clip_value):
        if grad.is_cpu:
            np.clip(grad._data, -clip_value, clip_value, out=grad._data, casting="unsafe")
        else:
            _gpu.clipping.clamp(grad._data, clip_value)
        mark_written(grad)
