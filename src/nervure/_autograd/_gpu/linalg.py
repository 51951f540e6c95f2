"""Linear systems and Cholesky factors on a GPU. A matrix that has none is reported later, with no wait."""

import numpy as np
import torch

from nervure._autograd._gpu.memory import check_later, guarded, reported


def _solve(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # With fewer axes than `a`, PyTorch might take `b` for a stack of vectors.
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return torch.linalg.solve_ex(a, b.expand(*stack, -1, -1))


@guarded
def factorised(name: str, operands: list[torch.Tensor], fault: str) -> torch.Tensor:
    def work(*operands: torch.Tensor) -> torch.Tensor:
        out, info = torch.linalg.cholesky_ex(*operands) if name == "cholesky" else _solve(*operands)
        place = " at position {position} of the stack" if info.ndim else ""
        check_later(info == 0, f"{name}: the matrix{place} is {fault}. Add a small multiple of the identity.")
        return out

    return reported(name, work, *operands)
