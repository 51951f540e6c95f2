"""Awkward graphs, and the graph ops written with PyTorch's indexing, which share no code with the kernels."""

import operator
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import nervure as nv

OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
REDUCERS = ("sum", "mean", "max", "min")

slow = pytest.mark.slow
both_engines = pytest.mark.parametrize("tensor", [nv.tensor, torch.tensor], ids=["nervure", "torch"])


class Ends(NamedTuple):
    src: np.ndarray
    dst: np.ndarray
    num_src: int
    num_dst: int

    def graph(self):
        if self.num_src == self.num_dst:
            return nv.graph.graph((self.src, self.dst), num_nodes=self.num_src)
        return nv.graph.create_block((self.src, self.dst), self.num_src, self.num_dst)

    def rows(self, target):
        return {"u": self.num_src, "v": self.num_dst, "e": len(self.src)}[target]


def ends(src, dst, num_src, num_dst):
    return Ends(np.array(src, np.int64), np.array(dst, np.int64), num_src, num_dst)


def random_ends(num_src, num_dst, edges, seed=0):
    rng = np.random.default_rng(seed)
    return ends(rng.integers(num_src, size=edges), rng.integers(num_dst, size=edges), num_src, num_dst)


def with_degrees(degrees, num_src, seed=0):
    """Each destination has the given in-degree, in shuffled edges, of which half leave source 1."""
    rng = np.random.default_rng(seed)
    dst = rng.permutation(np.repeat(np.arange(len(degrees)), degrees))
    src = np.where(rng.random(len(dst)) < 0.5, 1, rng.integers(num_src, size=len(dst)))
    return ends(src, dst, num_src, len(degrees))


# A loop, a repeated edge, a node that only sends, one that only receives and one that does neither.
SMALL = ends([0, 1, 1, 2, 2, 4, 0, 4], [1, 2, 2, 2, 0, 0, 3, 2], 6, 6)
BLOCK = random_ends(23, 11, 40)
# Rows are cut into pieces of at most 4096 edges. Hubs come first, last, side by side and among empty rows.
HUBS = with_degrees([9000, 0, 3, 4097, 4096, 513, 0, 0, 1, 257, 40, 5000], 30)
EMPTY = {
    "no nodes": ends([], [], 0, 0),
    "no edges": ends([], [], 3, 3),
    "no destinations": ends([], [], 3, 0),
    "no sources": ends([], [], 0, 3),
}


@st.composite
def any_ends(draw, square=False):
    num_src = draw(st.integers(1, 9))
    num_dst = num_src if square else draw(st.integers(1, 9))
    pairs = draw(st.lists(st.tuples(st.integers(0, num_src - 1), st.integers(0, num_dst - 1)), max_size=30))
    return ends([u for u, _ in pairs], [v for _, v in pairs], num_src, num_dst)


def values(*shape, dtype=np.float64, seed=0):
    """Numbers of either sign, from 0.5 to 1.5 in size, so that any may divide."""
    rng = np.random.default_rng([seed, *shape])
    return np.asarray(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape), dtype)


def to_numpy(x):
    return np.asarray(x.detach().numpy() if hasattr(x, "detach") else x)


def listed(x):
    """An array, or a sequence of them, as lists."""
    return [listed(item) for item in x] if isinstance(x, list | tuple) else to_numpy(x).tolist()


def on_edges(edges, x, target):
    return x if target == "e" else x[torch.from_numpy(edges.src if target == "u" else edges.dst)]


def messages(edges, name, lhs, rhs, targets):
    a = on_edges(edges, lhs, targets[0])
    if name == "copy":
        return a
    b = on_edges(edges, rhs, targets[1])
    rank = max(a.ndim, b.ndim)
    a, b = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in (a, b))
    if name == "dot":
        return a * b if rank == 1 else (a * b).sum(-1, keepdim=True)
    return OPERATORS[name](a, b)


def reduced(index, rows, sent, reducer):
    """Row `i` reduces the rows of `sent` where `index` is `i`. Of equal extremes, the last wins."""
    zeros = sent.new_zeros(rows, *sent.shape[1:])
    if reducer in ("sum", "mean"):
        total = zeros.index_add(0, torch.from_numpy(index), sent)
        counts = torch.from_numpy(np.bincount(index, minlength=rows).clip(1))
        return total if reducer == "sum" else total / counts.reshape(-1, *[1] * (sent.ndim - 1))
    winners = np.full(zeros.shape, len(sent))
    for row in np.unique(index):
        mine = np.flatnonzero(index == row)[::-1]
        winners[row] = mine[(np.argmax if reducer == "max" else np.argmin)(to_numpy(sent)[mine], axis=0)]
    return torch.cat([sent, sent.new_zeros(1, *sent.shape[1:])]).gather(0, torch.from_numpy(winners))


def softmax(index, logits):
    out = logits * 0
    for row in np.unique(index):
        mine = torch.from_numpy(np.flatnonzero(index == row))
        out = out.index_copy(0, mine, logits[mine].softmax(0))
    return out


def derivatives(function, arrays, tensor, order):
    """The value, and then `order` rounds of gradients, each of a fixed weighting of the round before."""
    grad = nv.grad if tensor is nv.tensor else torch.autograd.grad
    leaves = [tensor(x.copy(), requires_grad=order > 0) for x in arrays]
    latest = [function(*leaves)]
    found = [to_numpy(latest[0])]
    for level in range(order):
        live = [(i, y) for i, y in enumerate(latest) if y is not None and y.requires_grad]
        weights = [tensor(values(*y.shape, dtype=found[0].dtype, seed=10 * level + i)) for i, y in live]
        options = {"create_graph": level + 1 < order, "allow_unused": True}
        latest = grad([y for _, y in live], leaves, weights, **options) if live else [None] * len(leaves)
        found += [np.zeros_like(x) if y is None else to_numpy(y) for x, y in zip(arrays, latest, strict=True)]
    return found


def assert_close(got, expected, label=""):
    """`expected` is float64. A sum's rounding grows with its terms, so the largest value sets the floor."""
    got, expected = to_numpy(got), to_numpy(expected)
    assert got.shape == expected.shape, label
    tolerance = 1e-4 if got.dtype == np.float32 else 1e-11
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale, err_msg=label)


def assert_agrees(ours, oracle, arrays, *, order=1, tensor=torch.tensor):
    """Values and derivatives match the oracle's in float64, and plain NumPy arrays give the same values."""
    got = derivatives(ours, arrays, tensor, order)
    expected = derivatives(oracle, [x.astype(np.float64) for x in arrays], torch.tensor, order)
    for place, (mine, theirs) in enumerate(zip(got, expected, strict=True)):
        assert mine.dtype == arrays[0].dtype
        assert_close(mine, theirs, f"result {place} of the value and its gradients")
    plain = ours(*arrays)
    assert type(plain) is np.ndarray
    assert_close(plain, expected[0], "on NumPy")


def assert_gradcheck(function, arrays):
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    assert torch.autograd.gradcheck(function, leaves)
    assert torch.autograd.gradgradcheck(function, leaves)
