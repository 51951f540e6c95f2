import pickle

import numpy as np
import pytest
import torch
from hypothesis import given

from nervure import graph
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import sparse
from tests.graph import oracles
from tests.graph.oracles import BLOCK, SMALL, both_engines, listed, values
from tests.graph.transforms.examples import dense, shop


def weighted(ends, val):
    return sparse.from_coo(ends.src, ends.dst, val, (ends.num_src, ends.num_dst))


def torch_dense(ends, val):
    at = torch.from_numpy(ends.src), torch.from_numpy(ends.dst)
    return val.new_zeros(ends.num_src, ends.num_dst).index_put(at, val, accumulate=True)


@given(oracles.any_ends())
def test_every_form_of_the_adjacency_is_the_same_matrix(ends):
    a, expected = ends.graph().adj(), dense(ends)
    assert (a.shape, a.nnz, a.has_duplicate()) == (expected.shape, len(ends.src), expected.max() > 1)
    forms = [
        a.T.t(),
        pickle.loads(pickle.dumps(a)),
        sparse.spmatrix(a.indices(), shape=a.shape),
        sparse.from_csr(*a.csr()[:2], shape=a.shape),
        sparse.from_csc(*a.csc()[:2], shape=a.shape),
    ]
    assert [listed(each.coalesce().to_dense()) for each in forms] == [listed(expected)] * 5
    assert listed([a.sum(0), a.sum(1), a.sum()]) == listed([expected.sum(0), expected.sum(1), expected.sum()])
    assert listed((a @ a.T - np.float32(2) * sparse.identity((a.shape[0],) * 2)).to_dense()) == listed(
        expected @ expected.T - 2 * np.eye(a.shape[0])
    )


@both_engines
@pytest.mark.parametrize("trailing", [(), (3,)])
def test_products_with_dense_arrays_have_two_derivatives(tensor, trailing):
    oracles.assert_agrees(
        lambda val, x: weighted(BLOCK, val) @ x,
        lambda val, x: torch_dense(BLOCK, val) @ x,
        [values(40), values(11, *trailing)],
        order=2,
        tensor=tensor,
    )


@both_engines
def test_a_normalised_adjacency_has_gradients(tensor):
    def ours(val):
        a = weighted(SMALL, val) + sparse.identity((6, 6), dtype=np.float64)
        return (sparse.diag(a.sum(1)) ** -0.5 @ a / 2).to_dense()

    def oracle(val):
        a = torch_dense(SMALL, val) + torch.eye(6)
        return a.sum(1, keepdim=True) ** -0.5 * a / 2

    oracles.assert_agrees(ours, oracle, [abs(values(8))], tensor=tensor)


def test_attention_in_matrix_form():
    a, q, k = BLOCK.graph().adj().coalesce().to(dtype=np.float64), values(23, 3), values(3, 11)
    scores = np.exp(dense(BLOCK) * (q @ k)) * (dense(BLOCK) > 0)
    expected = scores / np.maximum(scores.sum(1, keepdims=True), 1e-300)
    np.testing.assert_allclose(sparse.softmax(sparse.sddmm(a, q, k)).to_dense(), expected, rtol=1e-12)
    assert listed(a.reduce(0, "smax")) == listed(dense(BLOCK).max(0))


def test_a_product_caches_its_format_on_the_graph():
    g = SMALL.graph()
    g.adj() @ np.ones(6, np.float32)
    assert g.formats()["created"] == ["coo", "csr"]


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_incidence_matrices(framework):
    g, eye = graph.graph((SMALL.src, SMALL.dst), num_nodes=6, framework=framework), np.eye(6)
    leaving, arriving = eye[:, SMALL.src], eye[:, SMALL.dst]
    found = [g.inc(kind).to_dense() for kind in ("out", "in", "both")]
    assert listed(found) == listed([leaving, arriving, arriving - leaving])
    assert shop().inc("in", etype="buys").shape == (2, 4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda a: a @ np.ones((5, 2), np.float32), ArgumentError, "X needs 6 rows"),
        (lambda a: a @ np.ones(6), DTypeError, "float64"),
        (lambda a: a @ sparse.identity((5, 5)), ArgumentError, "cannot multiply"),
        (lambda a: a + sparse.identity((5, 5)), ArgumentError, "cannot add"),
        (lambda a: a.sum(2), ArgumentError, "dim must be 0 or 1"),
        (lambda a: sparse.val_like(a, np.ones(3)), ArgumentError, "each of the 8 entries"),
        (lambda a: sparse.from_coo([0], [7], shape=(6, 6)), ArgumentError, "is 7"),
        (lambda a: sparse.from_csr([0, 9], [1]), ArgumentError, "indptr must rise"),
        (lambda a: shop().inc("both", etype="buys"), ArgumentError, "needs one node type"),
    ],
)
def test_bad_arguments_are_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(SMALL.graph().adj())
