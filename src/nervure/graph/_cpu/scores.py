"""What attention's forward and backward kernels share: the three scores, and dropout on an edge."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._runtime import cpu
from nervure._runtime.counter import random_bits, threshold
from nervure._runtime.kernel import Floats, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime import memory
from nervure._runtime.simd import fma, iota, item, load, store, where
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import Value
from nervure.graph._cpu.operands import MUL, fold, fold_message, tail_for

GAT, GATV2, DOT = range(3)
FORMS = {"gat": GAT, "gatv2": GATV2, "dot": DOT}

LONGEST_PIECE = 512  # a piece's scores stay in the first-level cache, and its rows in the second


@traced
def leaky(x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


@traced
def head_score(
    form: int, query: Memory, query_at: Value, key: Memory, key_at: Value,
    vector: Memory, vector_at: Value, depth: Value, tail: Extent, factor: Value,
) -> Value:  # fmt: skip
    """One head's GATv2 score, `factor` being the slope, or its dot product times `factor`."""
    if form != GATV2:
        return fold_message(MUL, query, query_at, key, key_at, depth, tail) * factor

    def add(sums: Value, column: Value, tile: Extent) -> Value:
        joined = load(query, query_at + column, tile) + load(key, key_at + column, tile)
        return fma(leaky(joined, factor), load(vector, vector_at + column, tile), sums)

    return fold(key, depth, tail, add)


@traced
def dropped(x: Value, seed: Memory | None, edge: Value, head: Value, below: Value, boost: Value) -> Value:
    """`x`, whose lanes are the heads from `head` on, after dropout keyed by the edge's id and the head."""
    if seed is None:
        return x
    bits, _ = random_bits(seed, edge, (iota(x) + head) ^ (edge >> 32 << 20))
    return x * where(bits < below, 0, x.like(boost))


def dropout_arguments(seed: np.ndarray | None, probability: float) -> tuple[np.ndarray | None, int, float]:
    return seed, threshold(probability), 1 / (1 - probability) if probability < 1 else 0.0


@kernel
def _project(start: int, stop: int, x: Floats, vector: Floats, heads: int, depth: int, tail: Any, out: Floats) -> None:
    for row in range(start, stop):
        for head in range(heads):
            at = row * heads + head
            store(out, at, fold_message(MUL, x, at * depth, vector, head * depth, depth, tail))


def project(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Each head of each row of `x` (N, H, D) dotted with that head of `vector`: one end's GAT score."""
    rows, heads, depth = x.shape
    out = memory.empty((rows, heads), x.dtype)
    launch(_project, rows, x.size, x, vector, heads, depth, tail_for(depth, x.itemsize), out)
    return out


class Scoring(NamedTuple):
    """The arrays that kernels score with. For GAT they hold one number a head, and `depth` is 1."""

    query: np.ndarray
    key: np.ndarray
    vector: np.ndarray
    heads: int
    depth: int
    stride: int  # the heads, rounded up to whole vectors

    def scratch(self, span: int) -> Scratch:
        return Scratch((span + 1) * self.stride, self.key.dtype)


def scoring(form: str, rows: int, query: Any, key: Any, value: np.ndarray, key_vector: Any, query_vector: Any) -> Scoring:
    key = value if key is None else key
    query = key[:rows] if query is None else query
    heads, depth, lanes = key.shape[1], key.shape[2], cpu.VECTOR_BYTES // key.itemsize
    if form == "gat":
        query, key, depth = project(query, query_vector), project(key, key_vector), 1
    return Scoring(query, key, key if key_vector is None else key_vector, heads, depth, -(-heads // lanes) * lanes)
