import gc
import itertools
import threading
import weakref
from unittest import mock

import numpy as np
import pytest

import nervure as nv
from nervure._autograd import is_grad_enabled, record
from nervure.errors import ArgumentError


def leaf(*values):
    return nv.tensor(values, dtype="float64", requires_grad=True)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("walk", [False, True])
def test_long_chain_needs_no_recursion(walk, no_collector):
    x, one = leaf(1.0), nv.tensor([1.0], dtype="float64")
    first, y = weakref.ref(one._data), x * one
    for _ in range(100_000):
        y = abs(y) + 1
    if walk:
        y.backward()
        assert x.grad.item() == 1
    del y, one
    assert first() is None


def test_tape_keeps_only_what_rules_need(no_collector):
    x = leaf(1.0, 2.0)
    a = x + 1
    b = a * 2
    c = b.reshape(2, 1)[[0, 1]].exp()
    loss = c.sum()
    refs = [weakref.ref(t._data) for t in (x, a, b, c)]
    del x, a, b, c
    assert [ref() is not None for ref in refs] == [False, False, False, True]
    del loss
    assert refs[3]() is None


def test_walk_frees_as_it_passes(no_collector):
    alive, refs = [], []

    def spy(x):
        def backward(grads, saved, needs):
            alive.append([ref() is not None for ref in refs])
            refs.extend([weakref.ref(grads[0]._data), weakref.ref(saved[0]._data)])
            return [grads[0] * 2]

        out = x.detach() * 2
        record("spy", [out], [x], [out], backward)
        return out

    loss = spy(spy(spy(leaf(1.0)))).sum()
    loss.backward()
    assert alive == [[], [False] * 2, [False] * 4]


def test_second_backward_needs_retain_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(ArgumentError, match="retain_graph"):
        y.backward()
    assert x.grad.item() == 12


def test_leaf_gradients_are_their_own():
    a, b = (nv.tensor(np.ones((2, 3)), requires_grad=True) for _ in range(2))
    given = np.ones((3, 2))
    for _ in range(2):
        (a + b).T.backward(given)
        arrays = a.grad.numpy(), b.grad.numpy()
        assert all(g.flags.writeable and g.flags.c_contiguous for g in arrays)
        assert not np.shares_memory(*arrays)
        assert not any(np.shares_memory(g, given) for g in arrays)
    assert a.grad.tolist() == [[2] * 3] * 2


def test_gradients_have_their_inputs_dtype():
    a, b = nv.tensor([2.0], requires_grad=True), leaf(3.0)
    (a * b * nv.tensor([2])).backward()
    assert (a.grad.dtype, a.grad.item(), b.grad.dtype, b.grad.item()) == (np.float32, 6, np.float64, 4)


def test_grad_of_intermediates_and_unused_inputs():
    x, unused = leaf(2.0), leaf(1.0)
    h = x * x
    y = h * h
    with pytest.raises(ArgumentError, match="allow_unused"):
        nv.grad(y, [x, unused], retain_graph=True)
    assert nv.grad(y, unused, allow_unused=True) == (None,)
    assert [g.item() for g in nv.grad([y, h], [h, x, y], [None, np.array([2.0])])] == [10, 40, 1]
    assert x.grad is None


def test_backward_can_create_a_graph():
    x = leaf(2.0)
    (x**3).backward(create_graph=True)
    assert nv.grad(x.grad, x)[0].item() == 12


def test_record_with_several_outputs():
    x, w, calls = leaf(0.5), leaf(2.0), []

    def backward(grads, saved, needs):
        calls.append(([g is not None for g in grads], needs, is_grad_enabled(), saved[1]))
        return [grads[1] * saved[0], None, None]

    count, out, spare = nv.tensor([1]), x.detach().exp(), nv.tensor([0.0])
    record("exp", [count, out, spare], [x, None, w], [out, None], backward)
    (first,) = nv.grad(out, x, create_graph=True)
    (second,) = nv.grad(first, x)
    assert not count.requires_grad
    assert second.item() == pytest.approx(np.exp(0.5))
    assert calls == [([False, True, False], (True, False, False), mode, None) for mode in (True, False)]


def test_no_grad_is_per_thread_and_a_decorator():
    x, seen = leaf(1.0), []
    with nv.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    seen += [decorate(lambda: x * 2)().requires_grad for decorate in (nv.no_grad, nv.no_grad())]
    assert seen == [True, False, False, False]
    assert is_grad_enabled()


def test_freezing_between_forward_and_backward():
    x = leaf(1.0)
    y = x * 2
    x.requires_grad_(False)
    y.backward(retain_graph=True)
    assert x.grad is None
    x.requires_grad_()
    y.backward()
    assert x.grad.item() == 2


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_gradient_is_copied_only_if_something_else_can_reach_it(size):
    a, b = (nv.tensor(np.ones(size), requires_grad=True) for _ in range(2))
    upstream = nv.dense.relu(np.ones(size))
    (a + b.reshape(1, size).reshape(size)).backward(upstream)
    arrays = [upstream, a.grad.numpy(), b.grad.numpy()]
    arrays += [g.numpy() for g in nv.grad(nv.dense.relu(a + b), [a, a, b], upstream)]
    assert not any(np.shares_memory(x, y) for x, y in itertools.combinations(arrays, 2))

    y = nv.dense.relu(a)
    with mock.patch.object(nv.Tensor, "clone", side_effect=AssertionError("copied")):
        assert nv.grad(y, a, upstream)[0].sum().item() == size
