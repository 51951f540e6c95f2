"""Matrix products, by cuBLAS."""

import torch

from nervure._device.ops import entry
from nervure._device.tensors import DTYPES, empty, wide
from nervure._op import Spec
from nervure._primitives.matmul import gradient_operands, rows_of


@entry("PyTorch", strided=True)
def linear(
    spec: Spec, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None,
    addend: torch.Tensor | None, *, flip_input: bool, flip_weight: bool,
) -> torch.Tensor:  # fmt: skip
    out = empty(spec, input.device)
    left, right = input.T if flip_input else rows_of(input), weight.T if flip_weight else weight
    if addend is not None:
        torch.addmm(rows_of(addend), left, right, out=rows_of(out))
        return out if bias is None else out.add_(bias)
    if bias is None:
        torch.mm(left, right, out=rows_of(out))
    else:
        torch.addmm(bias.to(DTYPES[spec.dtype]), left, right, out=rows_of(out))
    return out


@entry("PyTorch", strided=True)
def linear_grad(
    specs: tuple[Spec, ...], grad: torch.Tensor, input: torch.Tensor | None, weight: torch.Tensor | None,
    *, flip_weight: bool, biased: bool,
) -> list[torch.Tensor]:  # fmt: skip
    grad, results = grad.contiguous(), [empty(spec, grad.device) for spec in specs]
    for out, operands in zip(results, gradient_operands(grad, input, weight, flip_weight), strict=False):
        if operands is not None:
            torch.mm(*operands, out=rows_of(out))
    if biased:
        torch.sum(rows_of(grad), 0, dtype=results[2].dtype, out=results[2])
    return results


@entry("PyTorch", strided=True)
def channel_totals(spec: Spec, x: torch.Tensor) -> torch.Tensor:
    return x.sum((0, *range(2, x.ndim)), dtype=wide(x.dtype))
