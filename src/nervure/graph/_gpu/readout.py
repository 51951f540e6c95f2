"""The first rows of each segment in sorted order."""

import torch

Tensor = torch.Tensor


def first_rows(keys: Tensor, ptr: Tensor, segment: Tensor, k: int, descending: bool) -> tuple[Tensor, ...]:
    """For each segment, rank and column of `keys`: a row, its place in the segment, and whether there is one.

    A rank beyond a segment's rows has a row that can be read, if any can, and its own number as the place.
    """
    order = keys.argsort(dim=0, descending=descending, stable=True)
    order = order.gather(0, segment[order].argsort(dim=0, stable=True))
    order = torch.cat([order, order.new_zeros((1, keys.shape[1]))])
    rank, low = torch.arange(k, device=keys.device)[:, None], ptr[:-1, None, None]
    real = low + rank < ptr[1:, None, None]
    rows = order[torch.where(real, low + rank, len(keys))[..., 0]]
    return rows, torch.where(real, rows - low, rank), real
