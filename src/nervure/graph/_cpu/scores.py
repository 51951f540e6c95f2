"""What attention's forward and backward kernels share: the three scores, and dropout on an edge."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime.convert import widened
from nervure._runtime.counter import random_bits, threshold
from nervure._runtime.simd import iota, item, scalar, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.graph._cpu.heads import Group, Place

GAT, GATV2, DOT = range(3)
FORMS = {"gat": GAT, "gatv2": GATV2, "dot": DOT}


def score_arguments(
    query: Any, key: Any, value: np.ndarray, key_vector: Any, query_vector: Any
) -> tuple[Any, ...]:
    """The arguments of `Scorer` that come from arrays. No key means the value, and no query the key."""
    key = value if key is None else key
    vectors = [None if vector is None else widened(vector) for vector in (query_vector, key_vector)]
    return key if query is None else query, key, *vectors, key.shape[2]


class Scorer:
    """The scores of a group of heads. `factor` is the slope of the leaky ReLU, or the scale of a dot product.

    Every pass computes an edge's score by the same operations, so none exceeds its row's stored maximum.
    """

    def __init__(self, form: int, group: Group, arguments: tuple[Any, ...], factor: Value) -> None:
        self.form, self._group = form, group
        self.query, self.key, self._query_vector, self._key_vector, self.depth = arguments
        self.factor = scalar(self.key, factor)

    def end(self, node: Value, is_source: bool) -> Any:
        """What one end brings to a score: a number a head for GAT, otherwise its row."""
        row = self.row(node, is_source)
        if self.form != GAT:
            return row
        vector = self.vector(is_source)
        return self._group.dot(self.depth, lambda place: (row[place], vector[place]))

    def row(self, node: Value, is_source: bool) -> Any:
        return self._group.row(self.key if is_source else self.query, node, self.depth)

    def vector(self, is_source: bool) -> Any:
        return self._group.row(
            self._key_vector if is_source or self.form == GATV2 else self._query_vector, 0, self.depth
        )

    def __call__(self, source: Any, destination: Any) -> Value:
        if self.form == GAT:
            return self._leaky(source + destination)
        if self.form == DOT:
            return (
                self._group.dot(self.depth, lambda place: (source[place], destination[place])) * self.factor
            )
        vector = self.vector(True)
        return self._group.dot(
            self.depth, lambda place: (self._leaky(source[place] + destination[place]), vector[place])
        )

    def _leaky(self, x: Value) -> Value:
        return where(x > 0, x, x * self.factor)

    def bend(self, x: Value) -> Value:
        """The derivative of the leaky ReLU."""
        return where(x > 0, x.like(1), self.factor)

    def pull(self, own: Any, other: Any, place: Place) -> Value:
        """The derivative of a GATv2 or dot score by one end's row, short of the vector or the scale."""
        return other[place] if self.form == DOT else self.bend(own[place] + other[place])


@traced
def dropped(x: Value, seed: Memory | None, edge: Value, head: Value, below: Value, boost: Value) -> Value:
    """`x`, whose lanes are the heads from `head` on, after dropout keyed by the edge's id and the head."""
    if seed is None:
        return x
    bits, _ = random_bits(seed, edge, (iota(x) + head) ^ (edge >> 32 << 20))
    return x * where(bits < below, 0, x.like(boost))


def kept(weight: Value, group: Group, slot: Value, dropout: tuple[Any, ...]) -> Value:
    """The weights of the edge in a slot, after dropout."""
    eids, seed, below, boost = dropout
    return weight if seed is None else dropped(weight, seed, item(eids, slot), group.first, below, boost)


def dropout_arguments(seed: np.ndarray | None, probability: float) -> tuple[np.ndarray | None, int, float]:
    return seed, threshold(probability), 1 / (1 - probability) if probability < 1 else 0.0
