"""Half-precision recurrences against float64 on the same rounded operands."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch

import nervure as nv
from nervure._runtime.precision import BFLOAT16, FLOAT16
from nervure.errors import DTypeError
from tests.blas.whole_numbers import HALVES
from tests.sequence.recurrent_oracle import operands, ours, plain

LENGTHS = [40, 0, 17, 1, 40]
CELLS = ["lstm", "gru", *[pytest.param(cell, marks=pytest.mark.slow) for cell in ("rnn", "gru_before")]]


def derivatives(function, arrays, create_graph=False):
    leaves = {name: array.detach().requires_grad_() for name, array in arrays.items()}
    results, rng = function(leaves), np.random.default_rng(1)
    upstream = [torch.tensor(rng.integers(-2, 3, y.shape)).to(y.dtype) for y in results]
    return *results, *torch.autograd.grad(results, [*leaves.values()], upstream, create_graph=create_graph)


def check(cell, dtype, steps=40, wide=(), recompute=False, create_graph=False, **options):
    low, arrays = getattr(torch, dtype.name), operands(cell, steps, 5, 7, 13, attention="gru" in cell)
    given = {name: torch.tensor(x).to(torch.float32 if name in wide else low) for name, x in arrays.items()}
    found = derivatives(partial(ours, cell, recompute=recompute, **options), given, create_graph)
    expected = derivatives(partial(plain, cell, **options), {name: x.double() for name, x in given.items()})
    results = ["input", "h0", "c0"][: 2 + (cell == "lstm")]
    for name, got, want in zip([*results, *given], found, expected, strict=True):
        assert got.dtype == given[name].dtype
        # One rounding of the result, beside float32's own error. A state rounded at each step would fail.
        rounding = 0 if name in wide else float(ml_dtypes.finfo(dtype).eps) / 2
        torch.testing.assert_close(got.double(), want, rtol=rounding, atol=1e-5 * want.abs().max().item())


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "options",
    [{}, {"lengths": LENGTHS, "reverse": True, "recompute": True}, {"wide": ("c0", "bias_ih", "attention")}],
    ids=["plain", "ragged", "partly float32"],
)
def test_results_and_gradients_are_rounded_once(cell, dtype, options):
    check(cell, dtype, **options)


@pytest.mark.parametrize("cell", CELLS)
def test_gradients_that_can_be_differentiated_again(cell):
    check(cell, BFLOAT16, steps=9, wide=("c0",), create_graph=True)


def test_a_function_as_an_activation():
    check("lstm", BFLOAT16, activation=torch.tanh, lengths=LENGTHS)


def test_chunks_under_a_memory_limit():
    with nv.memory_limit(110_000):
        check("lstm", BFLOAT16, steps=60)


def counting(dtype):
    """An LSTM cell of one unit that adds 1 to its cell state at each step."""
    return np.zeros((4, 1), dtype), np.zeros((4, 1), dtype), np.full(4, 30, dtype)


def test_the_cell_state_counts_past_what_bfloat16_can():
    _, (_, c) = nv.sequence.lstm(np.zeros((1000, 1, 1), BFLOAT16), None, *counting(BFLOAT16))
    assert (c.dtype, c.item()) == (BFLOAT16, 1000)


def test_a_float32_state_passes_through_a_cell_and_scan_unrounded():
    cell = nv.nn.LSTMCell(1, 1).to(BFLOAT16)
    names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
    cell.load_state_dict(dict(zip(names, (*counting(BFLOAT16), np.zeros(4, BFLOAT16)), strict=True)))

    def step(x, state):
        state = cell(x, state)
        return state[0], state

    start = np.zeros((2, 1), BFLOAT16), np.zeros((2, 1), np.float32)
    output, (_, c) = nv.sequence.scan(step, np.zeros((301, 2, 1), BFLOAT16), start, lengths=[301, 3])
    assert output.dtype == BFLOAT16
    assert c.tolist() == [[301], [3]]


def test_no_steps_and_nan():
    x = np.zeros((3, 2, 1), BFLOAT16)
    x[1, 0] = np.nan
    assert nv.sequence.lstm(x[:0], None, *counting(BFLOAT16))[0].shape == (0, 2, 1)
    output, _ = nv.sequence.lstm(x, None, *counting(BFLOAT16))
    assert np.isnan(output[..., 0]).tolist() == [[False, False], [True, False], [True, False]]


def test_a_stack_under_autocast():
    layer, x = nv.nn.LSTM(7, 13, 2, bidirectional=True), np.random.default_rng(0).normal(size=(6, 3, 7))
    with nv.autocast(BFLOAT16):
        output, _ = layer(x.astype(np.float32))
    output.sum().backward()
    assert output.dtype == BFLOAT16
    assert layer.weight_hh_l0.grad.dtype == np.float32
    # Outputs are within 1, and each of two layers rounds its operands and its result to 8 bits.
    np.testing.assert_allclose(output.float().tolist(), layer(x.astype(np.float32))[0].tolist(), atol=2**-7)


def test_mixed_halves_are_named():
    with pytest.raises(DTypeError, match="input is float16, weight_ih is bfloat16"):
        nv.sequence.lstm(np.zeros((1, 1, 1), FLOAT16), None, *counting(BFLOAT16))
