"""The rules of `_cpu/rules.py` in PyTorch's `foreach` kernels, each of which takes a list of parameters.

State that an option turns off is an empty list. No rule writes to a gradient.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from nervure._autograd._gpu.memory import guarded

Tensors = tuple[torch.Tensor, ...] | list[torch.Tensor]


def _gradient(grad: Tensors, weight: Tensors, sign: float, decay: float) -> Tensors:
    grad = torch._foreach_neg(grad) if sign < 0 else grad
    return torch._foreach_add(grad, weight, alpha=decay) if decay else grad


def _root(square: Tensors, eps: float) -> Tensors:
    root = torch._foreach_sqrt(square)
    torch._foreach_add_(root, eps)
    return root


def _average_squares(square: Tensors, g: Tensors, kept: float) -> None:
    torch._foreach_mul_(square, kept)
    torch._foreach_addcmul_(square, g, g, 1 - kept)


def _sgd(
    weight: Tensors, grad: Tensors, velocity: Tensors,
    sign: float, decay: float, lr: float, momentum: float, share: float, nesterov: int,
) -> None:  # fmt: skip
    g = _gradient(grad, weight, sign, decay)
    if velocity:
        torch._foreach_mul_(velocity, momentum)
        torch._foreach_add_(velocity, g, alpha=share)
        g = torch._foreach_add(g, velocity, alpha=momentum) if nesterov else velocity
    torch._foreach_add_(weight, g, alpha=-lr)


def _adagrad(
    weight: Tensors, grad: Tensors, total: Tensors, sign: float, decay: float, lr: float, eps: float
) -> None:
    g = _gradient(grad, weight, sign, decay)
    torch._foreach_addcmul_(total, g, g)
    torch._foreach_addcdiv_(weight, g, _root(total, eps), -lr)


def _rmsprop(
    weight: Tensors, grad: Tensors, square: Tensors, mean: Tensors, velocity: Tensors,
    sign: float, decay: float, lr: float, alpha: float, eps: float, momentum: float,
) -> None:  # fmt: skip
    g = _gradient(grad, weight, sign, decay)
    _average_squares(square, g, alpha)
    if mean:
        torch._foreach_lerp_(mean, g, 1 - alpha)
        square = torch._foreach_addcmul(square, mean, mean, -1)
    if velocity:
        torch._foreach_mul_(velocity, momentum)
        torch._foreach_addcdiv_(velocity, g, _root(square, eps))
        torch._foreach_add_(weight, velocity, alpha=-lr)
    else:
        torch._foreach_addcdiv_(weight, g, _root(square, eps), -lr)


def _adam(
    weight: Tensors, grad: Tensors, mean: Tensors, square: Tensors, largest: Tensors,
    sign: float, decay: float, shrink: float, lr: float, beta1: float, beta2: float, unbias: float,
    eps: float,
) -> None:  # fmt: skip
    g = _gradient(grad, weight, sign, decay)
    torch._foreach_lerp_(mean, g, 1 - beta1)
    _average_squares(square, g, beta2)
    if largest:
        torch._foreach_maximum_(largest, square)
    if shrink != 1:
        torch._foreach_mul_(weight, shrink)
    # Dividing both sides of the fraction by `unbias` saves a pass.
    torch._foreach_addcdiv_(weight, mean, _root(largest or square, eps / unbias), -lr / unbias)


_RULES: dict[str, Callable[..., None]] = {
    "sgd": _sgd,
    "adagrad": _adagrad,
    "rmsprop": _rmsprop,
    "adam": _adam,
}


@guarded
def update(queued: Iterable[Any]) -> None:
    """Apply each weight's `Update`. Those that differ only in their arrays go together."""
    batches = defaultdict(list)
    for weight, grad, (rule, slots, numbers) in queued:
        absent = tuple(slot is None for slot in slots)
        batches[rule, numbers, absent, weight.device, weight.dtype].append((weight, grad, *slots))
    for (rule, numbers, *_), rows in batches.items():
        _RULES[rule](*[[x for x in column if x is not None] for column in zip(*rows, strict=True)], *numbers)
