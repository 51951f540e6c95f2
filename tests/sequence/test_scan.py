from collections import namedtuple

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from tests.sequence.recurrent_oracle import assert_close, evaluate, operands, plain

Totals = namedtuple("Totals", "sum count")
X = np.arange(1.0, 7.0).reshape(3, 2)


def add(x, total):
    return total + x, total + x


def test_running_sums_in_both_directions():
    for reverse, lengths, outputs, final in (
        (False, None, [[1, 2], [4, 6], [9, 12]], [9, 12]),
        (True, None, [[9, 12], [8, 10], [5, 6]], [9, 12]),
        (False, [2, 0], [[1, 0], [4, 0], [0, 0]], [4, 0]),
        (True, [2, 3], [[4, 12], [3, 10], [0, 6]], [4, 12]),
    ):
        found = nv.sequence.scan(add, X, np.zeros(2), lengths=lengths, reverse=reverse)
        assert [array.tolist() for array in found] == [outputs, final]


def test_nested_inputs_states_and_outputs_of_any_dtype():
    def cell(step, state):
        state = Totals(state.sum + step[0] * step[1], state.count + 1)
        return [state.count, None], state

    start = Totals(np.zeros(2), np.zeros(2, np.int32))
    (counts, nothing), final = nv.sequence.scan(cell, (X, X > 2), start, lengths=[3, 2])
    assert (counts.tolist(), counts.dtype, nothing) == ([[1, 1], [2, 2], [3, 0]], np.int32, None)
    assert (final.sum.tolist(), final.count.tolist()) == ([8, 4], [3, 2])


@pytest.mark.parametrize("convert", [np.asarray, nv.tensor, torch.tensor])
def test_no_steps(convert):
    outputs, state = nv.sequence.scan(add, convert(X[:0]), convert(X[0]), lengths=[0, 0])
    assert (tuple(outputs.shape), state.tolist()) == ((0, 2), [1, 2])


@pytest.mark.parametrize("engine", [nv, torch], ids=["builtin", "torch"])
@pytest.mark.parametrize("reverse", [False, True])
def test_gradients_of_a_cell_with_its_own_weights(engine, reverse):
    def run(p):
        def cell(x, h):
            h = (x @ p["weight_ih"].T + h @ p["weight_hh"].T + p["bias_ih"] + p["bias_hh"]).tanh()
            return h, h

        return nv.sequence.scan(cell, p["input"], p["h0"], lengths=[4, 0, 2], reverse=reverse)

    arrays = operands("rnn", 4, 3, 2, 5)
    arrays["input"][2:, 2] = np.nan
    expected = evaluate(lambda p: plain("rnn", p, [4, 0, 2], reverse), arrays)
    assert_close(evaluate(run, arrays, engine), expected)


def test_numpy_inputs_to_a_cell_with_parameters():
    layer = nv.nn.Linear(1, 1).double()
    outputs, total = nv.sequence.scan(
        lambda x, s: add(layer(x), s), X[..., None], np.zeros((2, 1)), lengths=[3, 1]
    )
    total.sum().backward()
    assert (outputs.shape, layer.weight.grad.item(), layer.bias.grad.item()) == ((3, 2, 1), 11, 4)


@pytest.mark.parametrize(
    ("cell", "inputs", "state", "lengths", "error", "message"),
    [
        (None, X, X[0], None, DTypeError, "cell must be callable"),
        (add, None, X[0], None, DTypeError, "inputs must be an array"),
        (add, X, 0.0, None, DTypeError, "state must be a NumPy array"),
        (add, (X, X[:2]), X[0], None, ArgumentError, r"inputs\[1\] must begin with \(T,\) = \(3,\)"),
        (add, X[0], X[0], [1], ArgumentError, r"begin with \(T, N\)"),
        (add, X, X, [1, 1], ArgumentError, r"state must begin with \(N,\) = \(2,\)"),
        (add, X, X[0], [1, 4], ArgumentError, "lengths is 4 for sample 1"),
        (add, X, X[0, :1], None, ArgumentError, r"\(1,\)} became {'state': \(2,\)"),
        (lambda x, s: s, X, X[0], None, DTypeError, r"must return \(output, state\)"),
        (lambda x, s: (x[x > 3], s), X, X[0], None, ArgumentError, "must not change between steps"),
    ],
)
def test_bad_arguments(cell, inputs, state, lengths, error, message):
    with pytest.raises(error, match=message):
        nv.sequence.scan(cell, inputs, state, lengths=lengths)
