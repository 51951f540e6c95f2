"""`dgl.backend`, `dgl.init` and `dgl.random`."""

import numpy as np
import pytest
from scipy import stats

torch = pytest.importorskip("torch")

from nervure.compat.dgl import DGLError, backend, frame, init, random  # noqa: E402

X = np.array([[3.0, 0, 2], [1, 5, 0]])


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("sum", (1, True), X.sum(1, keepdims=True)),
        ("max", (0,), X.max(0)),
        ("min", (1,), X.min(1)),
        ("softmax", (), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        ("reshape", ((-1, 1),), X.reshape(-1, 1)),
        ("astype", (backend.int32,), X.astype(np.int32)),
        ("gather_row", (torch.tensor([1, 1], dtype=torch.int32),), X[[1, 1]]),
        ("boolean_mask", (torch.tensor([0, 1], dtype=torch.uint8),), X[1:]),
        ("copy_to", (backend.cpu(),), X),
    ],
)
def test_functions_agree_with_numpy(name, arguments, expected):
    got = getattr(backend, name)(torch.tensor(X, requires_grad=True), *arguments)
    np.testing.assert_allclose(backend.asnumpy(got), expected, strict=True)


def test_conversions():
    array = X.copy()
    backend.zerocopy_from_numpy(array)[0, 0] = 9
    assert array[0, 0] == 9
    assert backend.tensor(4, backend.data_type_dict["int8"]).equal(torch.tensor([4], dtype=torch.int8))
    assert backend.tensor([torch.ones((), requires_grad=True)] * 2).requires_grad
    assert backend.nonzero_1d(torch.tensor([0, 7, 0])).tolist() == [1]
    np.testing.assert_array_equal(backend.asnumpy(torch.tensor(X).to_sparse()), X)


def test_zero_initializer():
    assert frame.zero_initializer is init.zero_initializer
    rows = init.zero_initializer((2, 3), torch.int32, torch.device("cpu"), slice(4, 6))
    assert (rows.dtype, rows.tolist()) == (torch.int32, [[0] * 3] * 2)


def test_choice_follows_the_weights_and_the_seed():
    draws = []
    for _ in range(2):
        random.seed(5)
        draws.append(
            random.choice(torch.tensor([10, 11, 12, 13]), (60, 100), prob=torch.tensor([1.0, 0, 2, 3]))
        )
    assert draws[0].shape == (60, 100)
    assert draws[0].equal(draws[1])
    counts = np.bincount(draws[0].flatten() - 10)
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], [1000, 2000, 3000]).pvalue > 0.001
    assert sorted(random.choice(5, 5, replace=False).tolist()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{"replace": False}, {"prob": torch.zeros(3)}, {"prob": torch.ones(2)}])
def test_choice_refuses_an_impossible_draw(options):
    with pytest.raises(DGLError, match="cannot draw 4 of 3"):
        random.choice(3, 4, **options)
