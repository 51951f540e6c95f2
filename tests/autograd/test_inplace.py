import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError


def test_gradient_descent_updates_the_same_memory():
    p = nv.tensor([4.0], requires_grad=True)
    memory = p.detach().numpy()
    for _ in range(2):
        p.grad = None
        (p * p).backward()
        with nv.no_grad():
            p -= 0.25 * p.grad
    assert (memory[0], p.is_leaf, p.requires_grad) == (1, True, True)


@pytest.mark.parametrize(
    "statement",
    [
        *("h += b", "h *= h", "h /= b", "h **= 2", "h[0] = b", "h[:, 1] = 0", "h[h > 4] = b[0]"),
        *("h[0] = b[None]", "h[[1, 0]] += b", "h[1] = h[0] * b", "h = h @ b; h += b[0]"),
        "h = h.detach().clone(); h[0] = a[1] * b",
    ],
)
def test_recorded_writes_match_torch(statement):
    results = []
    for make, grad in ((nv.tensor, nv.grad), (torch.tensor, torch.autograd.grad)):
        a, b = (make(x, requires_grad=True) for x in (np.arange(1.0, 7).reshape(2, 3), np.arange(2.0, 5)))
        names = {"h": a + b, "a": a, "b": b}
        # PyTorch's own `h *= h` overwrites a value that it needs.
        exec(
            statement
            if make is nv.tensor
            else statement.replace("h *= h", "h = h * h").replace("h[0] * b", "h[0].clone() * b"),
            names,
        )
        first = grad((names["h"] ** 3).sum(), [a, b], create_graph=True)
        second = grad(sum((g * g).sum() for g in first), [a, b])
        results.append([x.detach().numpy() for x in (names["h"], *first, *second)])
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10, strict=True)


def test_overwritten_value_gets_no_gradient():
    values, out = nv.tensor([1.0, 2.0], requires_grad=True), nv.tensor([0.0, 0.0])
    out[[0, 0]] = values
    out.sum().backward()
    assert (out.tolist(), values.grad.tolist()) == ([2, 0], [0, 1])


@pytest.mark.parametrize("write", ["c += 1", "c[0] = 5", "c.detach()[:1].zero_()", "c.reshape(2, 1).mul_(2)"])
@pytest.mark.parametrize("size", [2, 200_000])
def test_write_to_a_saved_value_raises(write, size):
    x, c = nv.tensor([1.0, 2.0], requires_grad=True), (nv.tensor(np.ones(size, np.float32)) + 1)[:2]
    y = (x * c).sum()
    exec(write, {"c": c})
    with pytest.raises(ArgumentError, match="multiply saved was since modified"):
        y.backward()
    assert x.grad is None


def test_recorded_write_to_a_saved_value_is_harmless():
    x = nv.tensor([0.0], requires_grad=True)
    y = x.exp()
    y += 5
    y.backward()
    assert x.grad.item() == 1


def test_later_changes_to_numpy_operands_and_indices_are_harmless():
    x, scale, index = nv.tensor([1.0, 2.0], requires_grad=True), np.array([3.0]), nv.tensor([1])
    y = x[index] * scale
    scale[0], index[0] = 7, 0
    y.backward()
    assert x.grad.tolist() == [0, 3]
