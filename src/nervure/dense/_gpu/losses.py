"""Losses that compare two arrays, in PyTorch's arithmetic.

Its binary cross entropy is not used: a bad probability would fail an assertion on the device.
"""

import torch
from torch import Tensor
from torch.nn import functional

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import wide
from nervure._op import Spec
from nervure.dense._cpu.losses import LEAST_VARIANCE

_LEAST_LOG = -100
_OUTSIDE = "binary_cross_entropy: element {position} of %s is not between 0 and 1."


def _entropy(x: Tensor, target: Tensor) -> Tensor:
    checks.later(
        x.clamp(0, 1) == x, _OUTSIDE % "input" + " For logits, use binary_cross_entropy_with_logits."
    )
    checks.later(target.clamp(0, 1) == target, _OUTSIDE % "target")
    return (target - 1) * (-x).log1p_().clamp_(min=_LEAST_LOG) - target * x.log().clamp_(min=_LEAST_LOG)


def _entropy_of_logits(x: Tensor, target: Tensor, positive: Tensor) -> Tensor:
    negative, size = 1 - target, x.abs()
    opposed = torch.where(x > 0, negative, positive)
    # An infinite logit on the right side costs nothing.
    return (opposed * size).masked_fill_(opposed == 0, 0) - (positive + negative) * functional.logsigmoid(
        size
    )


def _widened(input: Tensor, target: Tensor, positive: Tensor | None) -> list[Tensor]:
    return [x.to(wide(input.dtype)) for x in (input, target, target if positive is None else positive)]


@entry("PyTorch", strided=True)
def pair_loss(
    spec: Spec, input: Tensor, target: Tensor, positive: Tensor | None, *, kind: str, reduction: str
) -> Tensor:
    x, target, positive = _widened(input, target, positive)
    if kind in ("mse_loss", "l1_loss"):
        return getattr(functional, kind)(x, target, reduction=reduction)
    losses = (
        _entropy(x, target) if kind == "binary_cross_entropy" else _entropy_of_logits(x, target, positive)
    )
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


@entry("PyTorch", strided=True)
def pair_loss_grad(
    spec: Spec, input: Tensor, target: Tensor, positive: Tensor | None, upstream: Tensor,
    *, kind: str, reduction: str,
) -> Tensor:  # fmt: skip
    x, target, positive = _widened(input, target, positive)
    if kind == "mse_loss":
        return torch.ops.aten.mse_loss_backward(upstream, x, target, ("none", "mean", "sum").index(reduction))
    if kind == "l1_loss":
        slope = (x - target).sign_()
    elif kind == "binary_cross_entropy":
        slope = (x - target).div_((x * (1 - x)).clamp_(min=LEAST_VARIANCE))
    else:
        slope = ((1 - target) * x.sigmoid()).addcmul_(positive, (-x).sigmoid_(), value=-1)
    return slope.mul_(upstream / x.numel() if reduction == "mean" else upstream)
