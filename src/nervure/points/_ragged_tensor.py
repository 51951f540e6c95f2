"""A batch of clouds of different sizes, as one object."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._frameworks import NUMPY, bridge_of, owner, tracing
from nervure._frameworks.placement import bare, gpu_of, moved
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.points._arguments import checked_splits


def _listed(ragged: RaggedTensor) -> list[int]:
    return bridge_of("RaggedTensor", row_splits=ragged.row_splits).to_numpy(ragged.row_splits).tolist()


def _elementwise(function: Callable[[Any, Any], Any]) -> Callable[[RaggedTensor, Any], RaggedTensor]:
    def method(self: RaggedTensor, other: Any) -> RaggedTensor:
        if isinstance(other, RaggedTensor):
            if self.row_splits is not other.row_splits and _listed(self) != _listed(other):
                raise ArgumentError("RaggedTensor: the operands must have the same row_splits.")
            other = other.values
        return RaggedTensor(function(self.values, other), self.row_splits)

    return method


@dataclass(frozen=True, eq=False)
class RaggedTensor:
    """Item `i` is `values[row_splits[i] : row_splits[i + 1]]`. Arithmetic acts on the values."""

    values: Array
    row_splits: Array

    @classmethod
    def from_row_splits(
        cls, values: Array, row_splits: Any, validate: bool = True, copy: bool = True
    ) -> RaggedTensor:
        """`copy` gives the result values of its own. The first op checks splits that were not validated."""
        bridge = bridge_of("RaggedTensor", values=values)
        if values.ndim == 0:
            raise ArgumentError("RaggedTensor: values must have an axis to split into rows, got shape ().")
        row_splits = bridge.from_numpy(np.array(row_splits)) if isinstance(row_splits, list) else row_splits
        if validate and not tracing():
            splits = (owner(row_splits) or NUMPY).constant(row_splits)
            splits = splits if gpu_of(splits) is None else moved(bare(splits), None)
            if isinstance(splits, np.ndarray) and values.shape[0] is not None:  # else they are being traced
                checked_splits("RaggedTensor", "row_splits", splits, values.shape[0])
        return cls(values * 1 if copy else values, row_splits)

    @property
    def shape(self) -> list[int | None]:
        return [len(self), None, *self.values.shape[1:]]

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def __len__(self) -> int:
        return self.row_splits.shape[0] - 1

    def __getitem__(self, item: int) -> Array:
        item = range(len(self))[item]
        return self.values[int(self.row_splits[item]) : int(self.row_splits[item + 1])]

    def __iter__(self) -> Iterator[Array]:
        if gpu_of(self.row_splits) is None:
            return map(self.__getitem__, range(len(self)))
        return (self.values[low:high] for low, high in pairwise(_listed(self)))  # with one wait for the GPU

    def to_list(self) -> list[Array]:
        return list(self)

    __add__, __sub__ = _elementwise(operator.add), _elementwise(operator.sub)
    __mul__, __truediv__ = _elementwise(operator.mul), _elementwise(operator.truediv)
    __floordiv__ = _elementwise(operator.floordiv)
