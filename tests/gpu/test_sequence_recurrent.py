import weakref

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import nervure.torch as nt
from nervure import sequence
from nervure._device import faults
from nervure.errors import ArgumentError
from nervure.sequence._gpu import cudnn
from tests.conformance.sample import normal, uniform
from tests.gpu.device import DEVICE, HALVES, assert_close, compare, there

STEPS, STATE, LENGTHS = normal(4, 3, 2), normal(3, 5), np.array([2, 0, 4])
PADDED = np.where(np.arange(4)[:, None, None] < LENGTHS[:, None], STEPS, np.float32("nan"))


def weights(gates):
    return [normal(5 * gates, 2) / 2, normal(5 * gates, 5) / 2, normal(5 * gates), normal(5 * gates, seed=1)]


def lstm(x, h, c, *rest, **options):
    return sequence.lstm(x, (h, c), *rest, **options)


def relu(*arrays, **options):
    return sequence.rnn(*arrays, activation="relu", **options)


STANDARD = {
    "lstm": (lstm, [STATE, normal(3, 5, seed=1), *weights(4)]),
    "gru": (sequence.gru, [STATE, *weights(3)]),
    "tanh": (sequence.rnn, [STATE, *weights(1)[:2]]),
    "relu": (relu, [STATE, *weights(1)]),
}


@pytest.fixture
def runs(monkeypatch):
    """A weak reference to the output of each call of cuDNN."""
    found, run = [], cudnn.run

    def spy(*arguments):
        results = run(*arguments)
        found.append(weakref.ref(results[0]))
        return results

    monkeypatch.setattr(cudnn, "run", spy)
    return found


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", STANDARD)
def test_standard_forms_run_cudnn_once_a_step(name, reverse, runs):
    function, arrays = STANDARD[name]
    compare(lambda *xs: function(*xs, reverse=reverse), [STEPS, *arrays])
    compare(lambda *xs: function(*xs[:-1], lengths=xs[-1], reverse=reverse), [PADDED, *arrays], [LENGTHS])
    assert len(runs) == 2


@pytest.mark.parametrize("dtype", [torch.float64, *HALVES], ids=str)
def test_other_dtypes_with_lengths_on_the_host(dtype):
    compare(lambda *xs: lstm(*xs, lengths=LENGTHS), [PADDED, *STANDARD["lstm"][1]], dtype=dtype)


def test_a_state_that_would_overflow_after_the_last_step():
    arrays = [np.ones((9, 1, 1)), np.ones((1, 1)), np.full((1, 1), 1e6)]
    compare(lambda x, *w: relu(x, None, *w, lengths=[1]), arrays)


def test_the_tape_lasts_as_long_as_the_graph(runs):
    arrays = [there(x).requires_grad_() for x in (STEPS, *STANDARD["gru"][1])]
    total = sequence.gru(*arrays)[0].mul_(2).sum()
    assert runs[0]() is not None
    first = torch.autograd.grad(total, arrays, retain_graph=True)
    assert runs[0]() is None
    assert_close(torch.autograd.grad(total, arrays), [x.cpu() for x in first])
    sequence.gru(*arrays)
    assert runs[2]() is None
    total = sequence.gru(*arrays, recompute=True)[0].sum() * 2
    assert runs[3]() is None
    assert_close(torch.autograd.grad(total, arrays), [x.cpu() for x in first])


def test_as_a_registered_operator():
    def function(*arrays):
        with FlopCounterMode(display=False):
            output = sequence.gru(*arrays)[0]
            return torch.autograd.grad(output.sum(), arrays)

    arrays = [STEPS, *STANDARD["gru"][1]]
    expected = function(*[torch.tensor(x, requires_grad=True) for x in arrays])
    assert_close(function(*[there(x).requires_grad_() for x in arrays]), expected)


def test_the_forms_that_cudnn_lacks_stay_on_the_device(runs):
    def augru(x, attention, *w):
        return sequence.gru(x, None, *w, attention=attention, reset_after=False, lengths=[2, 0, 4])

    compare(augru, [PADDED, uniform(4, 3), *weights(3)])
    w = weights(4)[:2]
    compare(
        lambda x: sequence.lstm(x, None, *w, recurrent_activation="hardsigmoid", gate_order="ifog"), [STEPS]
    )
    compare(lambda x: sequence.lstm(x, None, *w, activation=torch.sin, lengths=[2, 0, 4]), [PADDED])
    compare(lstm, [STEPS[:0], *STANDARD["lstm"][1]])
    assert not runs


def test_bad_lengths():
    arrays = [there(x) for x in (STEPS, *STANDARD["gru"][1])]
    with pytest.raises(ArgumentError, match="lengths is 5 for sample 1"):
        sequence.gru(*arrays, lengths=[1, 5, 1])
    with pytest.raises(ArgumentError, match="lengths of sample 1"):  # noqa: PT012
        sequence.gru(*arrays, lengths=there(np.array([1, 5, 1])), reverse=True)
        faults.settle()


@pytest.mark.parametrize("packed", [False, True])
def test_a_stack_matches_pytorchs(packed):
    theirs = torch.nn.LSTM(2, 3, 2, bidirectional=True)
    ours = nt.nn.LSTM(2, 3, 2, bidirectional=True)
    ours.load_state_dict(theirs.state_dict())
    x = torch.tensor(STEPS)
    x = torch.nn.utils.rnn.pack_padded_sequence(x, [2, 1, 4], enforce_sorted=False) if packed else x
    (got, state), (expected, expected_state) = ours.to(DEVICE)(x.to(DEVICE)), theirs(x)
    assert_close((got.data, state), (expected.data, expected_state))
