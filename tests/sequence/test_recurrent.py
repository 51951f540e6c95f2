import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from tests.sequence.recurrent_oracle import (
    ACTIVATIONS,
    CELLS,
    WEIGHTS,
    assert_close,
    assert_matches_plain,
    evaluate,
    operands,
    ours,
    plain,
)

RAGGED = [3, 0, 5, 1, 5, 2]
every_cell = pytest.mark.parametrize("cell", CELLS)
both_engines = pytest.mark.parametrize("engine", [nv, torch], ids=["builtin", "torch"])


def peak_of_arrays(function):
    """The result, and the most bytes in use, less the small objects that Python goes on holding for reuse."""
    gc.disable()
    tracemalloc.start()
    try:
        result = function()
        peak, traces = tracemalloc.get_traced_memory()[1], tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
        gc.enable()
    return result, peak - sum(trace.size for trace in traces if trace.domain != np.lib.tracemalloc_domain)


def assert_same_bits(found, expected):
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, err_msg=name)


@every_cell
@given(
    steps=st.integers(0, 5),
    batch=st.integers(0, 10),
    inputs=st.sampled_from([1, 3, 0]),
    hidden=st.sampled_from([1, 3, 8, 13, 25, 0]),
    switches=st.tuples(*[st.booleans()] * 6),
    data=st.data(),
)
def test_values_and_gradients_match_a_plain_loop(cell, steps, batch, inputs, hidden, switches, data):
    reverse, recompute, ragged, bias, attention, builtin = switches
    arrays = operands(cell, steps, batch, inputs, hidden, attention=attention and "gru" in cell)
    if not bias:
        del arrays["bias_ih"], arrays["bias_hh"]
    lengths = data.draw(st.lists(st.integers(0, steps), min_size=batch, max_size=batch)) if ragged else None
    engine = nv if builtin else torch
    assert_matches_plain(cell, arrays, engine, lengths=lengths, reverse=reverse, recompute=recompute)


@every_cell
@pytest.mark.parametrize("steps", [1, 3])
def test_float32_with_more_units_than_one_pass_holds(cell, steps):
    arrays = operands(cell, steps, 5, 7, 261, np.float32, attention="gru" in cell)
    assert_matches_plain(cell, arrays, lengths=[steps, 0, 1, steps, 1])


@both_engines
@pytest.mark.parametrize("reset_after", [True, False])
def test_a_sequence_may_have_no_steps(engine, reset_after):
    x, h0, w, u = (
        engine.tensor(np.full(shape, value), requires_grad=True)
        for shape, value in (((2, 3, 1), 1.0), ((3, 1), 0.25), ((3, 1), 0.5), ((3, 1), 0.5))
    )
    grad = nv.grad if engine is nv else torch.autograd.grad
    output, h = nv.sequence.gru(x, h0, w, u, lengths=[2, 0, 1], reset_after=reset_after)
    close = partial(np.testing.assert_allclose, rtol=0, atol=1e-10)
    close(output.detach()[..., 0].T, [[0.3454228777, 0.4135961777], [0, 0], [0.3454228777, 0]])
    close(h.detach()[:, 0], [0.4135961777, 0.25, 0.3454228777])
    close(grad(h.sum(), [h0], retain_graph=True)[0][:, 0], [0.5102704886, 1, 0.7062740675])
    assert not any(g.numpy().any() for g in grad(h[1].sum() + output[:, 1].sum(), [x, w, u]))


@every_cell
@pytest.mark.parametrize("activation", ["tanh", lambda x: x.tanh()], ids=["fused", "composed"])
def test_padding_is_never_read(cell, activation):
    arrays = operands(cell, 5, 6, 3, 5, attention="gru" in cell)
    run = partial(ours, cell, lengths=RAGGED, reverse=True, activation=activation)
    expected = evaluate(run, arrays)
    for name in {"input", "attention"} & arrays.keys():
        arrays[name][np.arange(5)[:, None] >= RAGGED] = np.nan
    assert_same_bits(evaluate(run, arrays), expected)


@every_cell
def test_nan_stays_in_its_sample_and_huge_inputs_saturate(cell):
    arrays = operands(cell, 4, 3, 2, 5)
    arrays["input"][2, 0, 0], arrays["input"][1, 1, 0], arrays["input"][2, 2] = np.nan, np.inf, 1e300
    output = ours(cell, arrays)[0]
    assert np.isnan(output[2:, 0]).all()
    assert np.isnan(output).sum() == 2 * 5
    expected = plain(cell, {name: torch.tensor(array) for name, array in arrays.items()})[0]
    np.testing.assert_allclose(output, expected, atol=1e-13)


@pytest.mark.parametrize("cell", ["gru", "gru_before"])
@pytest.mark.parametrize("order", [1, 2])
def test_attention_on_the_candidate(cell, order):
    arrays = operands(cell, 5, 6, 2, 9, attention=True)
    assert_matches_plain(cell, arrays, order=order, lengths=RAGGED, attention_on="candidate")
    arrays["attention"][...] = 0
    np.testing.assert_array_equal(ours(cell, arrays, attention_on="candidate")[1], arrays["h0"])


@pytest.mark.parametrize(
    ("cell", "activation", "gate"),
    [
        ("lstm", "softsign", "hardsigmoid_0.2"),
        ("gru", "relu", "hardsigmoid"),
        ("gru_before", "identity", "softsign"),
        *(pytest.param("lstm", name, name, marks=pytest.mark.slow) for name in ACTIVATIONS),
    ],
)
@pytest.mark.parametrize("order", [1, 2])
def test_named_activations(cell, activation, gate, order):
    arrays = operands(cell, 3, 4, 6, 9)
    assert_matches_plain(cell, arrays, order=order, activation=activation, recurrent_activation=gate)


@every_cell
def test_a_function_as_the_activation(cell):
    arrays = operands(cell, 5, 6, 2, 3)
    assert_matches_plain(cell, arrays, lengths=RAGGED, activation=torch.nn.functional.silu)
    for found, fused in zip(
        ours(cell, arrays, lengths=RAGGED, activation=np.tanh),
        ours(cell, arrays, lengths=RAGGED),
        strict=True,
    ):
        np.testing.assert_allclose(found, fused, atol=1e-14)


@pytest.mark.parametrize(
    ("cell", "order", "blocks"), [("lstm", "figo", [1, 0, 2, 3]), ("gru", "nrz", [2, 0, 1])]
)
def test_gate_order(cell, order, blocks):
    def shuffled(leaves):
        moved = {name: leaves[name].unflatten(0, (-1, 5))[blocks].flatten(0, 1) for name in WEIGHTS}
        return ours(cell, leaves | moved, gate_order=order)

    arrays = operands(cell, 3, 2, 2, 5)
    assert_close(evaluate(shuffled, arrays), evaluate(partial(plain, cell), arrays))


@every_cell
@both_engines
def test_second_derivatives(cell, engine):
    arrays = operands(cell, 5, 6, 2, 3, attention="gru" in cell)
    assert_matches_plain(cell, arrays, engine, order=2, lengths=RAGGED, reverse=True)


@every_cell
@pytest.mark.parametrize("result", [0, -1], ids=["outputs", "final"])
@pytest.mark.parametrize("order", [1, 2])
def test_one_result_and_one_operand_at_a_time(cell, result, order):
    arrays = operands(cell, 3, 2, 2, 3)
    del arrays["h0"]
    arrays.pop("c0", None)
    for name in arrays:
        found = []
        for run in (ours, plain):
            leaves = {key: torch.tensor(array, requires_grad=key == name) for key, array in arrays.items()}
            loss = run(cell, leaves, lengths=[2, 3])[result]
            for _ in range(order):
                (loss,) = torch.autograd.grad(loss.square().sum(), leaves[name], create_graph=order == 2)
            found.append(loss)
        torch.testing.assert_close(*found)


@every_cell
@pytest.mark.parametrize(("batch", "hidden"), [(70, 40), (3, 520)], ids=["by samples", "by columns"])
def test_same_bits_on_any_number_of_threads(cell, batch, hidden):
    arrays = operands(cell, 6, batch, 5, hidden, attention="gru" in cell)
    run = partial(ours, cell, lengths=np.arange(batch) * 5 % 7)
    nv.set_num_threads(1)
    expected = evaluate(run, arrays, nv)
    for count in (2, 3):
        nv.set_num_threads(count)
        assert_same_bits(evaluate(run, arrays, nv), expected)


def test_strided_and_read_only_operands():
    arrays = operands("lstm", 4, 3, 5, 6)
    awkward = {name: np.asfortranarray(np.repeat(array, 2, -1))[..., ::2] for name, array in arrays.items()}
    for array in awkward.values():
        array.flags.writeable = False
    lengths = np.array([4, 9, 0, 9, 2], np.uint8)[::2]
    for found, expected in zip(
        ours("lstm", awkward, lengths=lengths), ours("lstm", arrays, lengths=[4, 0, 2]), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("lengths", [None, [4, 0, 2]])
def test_gradients_through_strided_and_broadcast_arrays(lengths):
    found = []
    for run in (ours, plain):
        arrays = operands("gru", 4, 3, 5, 6, attention=True)
        leaves = {name: torch.from_numpy(np.asfortranarray(x)).requires_grad_() for name, x in arrays.items()}
        output, h = run("gru", leaves, lengths=lengths)
        found.append(torch.autograd.grad(output.sum() + h.sum(), [*leaves.values()]))
    torch.testing.assert_close(*found)


def test_the_output_may_be_changed_in_place():
    arrays = operands("gru", 3, 2, 2, 3)
    found = evaluate(lambda leaves: [ours("gru", leaves)[0].relu_()], arrays)
    assert_close(found, evaluate(lambda leaves: [plain("gru", leaves)[0].relu()], arrays))


@pytest.mark.parametrize(
    "cell", ["lstm", "gru", *(pytest.param(c, marks=pytest.mark.slow) for c in CELLS[::3])]
)
@pytest.mark.parametrize(("ragged", "dtype"), [(False, np.float32), (True, np.float64)])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_memory_limit_is_kept_and_changes_only_rounding(cell, ragged, dtype, layout):
    arrays, limit = operands(cell, 300, 12, 40, 32, dtype, attention="gru" in cell), 400_000
    run = partial(ours, cell, lengths=np.arange(12) * 27 if ragged else None, reverse=ragged)
    expected = evaluate(run, arrays, nv)
    with nv.memory_limit(limit):
        assert_close(evaluate(run, arrays, nv), expected)

    leaves = {name: torch.from_numpy(layout(array)).requires_grad_() for name, array in arrays.items()}
    upstream, kept = torch.from_numpy(layout(expected["result 0"])), []

    def step():
        kept.extend(run(leaves))
        kept.extend(torch.autograd.grad(kept[0], [*leaves.values()], upstream))

    nv.set_num_threads(1)  # a plan counts the scratch of one thread
    nv.plan(step, memory_limit=limit)  # whatever a first call compiles or loads is not scratch
    kept.clear()
    nv.empty_cache()
    plan, peak = peak_of_arrays(partial(nv.plan, step, memory_limit=limit))
    assert plan.scratch <= limit
    assert "recomputed" in plan.steps[-1].split
    checkpoints = (
        -(-300 // int(plan.steps[-1].split.split()[1])) * 12 * 32 * dtype().itemsize * (1 + (cell == "lstm"))
    )
    assert peak <= sum(x.detach().numpy().nbytes for x in kept) + checkpoints + plan.scratch
    with pytest.raises(ArgumentError, match=r"scratch memory, but the limit is 1000\b"):
        nv.plan(step, memory_limit=1000)


def test_recomputing_keeps_a_small_part_of_the_memory():
    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in operands("lstm", 400, 8, 1, 8).items()}
    kept = {False: [], True: []}
    for recompute, sizes in kept.items():
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, sizes=sizes: sizes.append(x.numel()), lambda _: None
        ):
            ours("lstm", leaves, recompute=recompute)
    assert sum(kept[True]) < sum(kept[False]) / 20


@pytest.mark.parametrize("recompute", [False, True])
def test_torch_compile(recompute):
    if recompute and torch.__version__ < "2.13":
        pytest.skip("needs a newer PyTorch: see docs/frameworks.md")
    arrays = operands("gru", 5, 6, 2, 3, attention=True)
    lengths = torch.tensor(RAGGED)

    def run(leaves):
        weights = [leaves[name] for name in WEIGHTS]
        options = {"lengths": lengths, "attention": leaves["attention"], "recompute": recompute}
        return nv.sequence.gru(leaves["input"], leaves["h0"], *weights, **options)

    expected = evaluate(run, arrays)
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_bits(evaluate(compiled, arrays), expected)


@pytest.mark.parametrize(
    ("changes", "options", "error", "message"),
    [
        ({}, {"lengths": [1, 4]}, ArgumentError, "lengths is 4 for sample 1, but must be from 0 to 3"),
        ({}, {"lengths": [-1, 0]}, ArgumentError, "lengths is -1 for sample 0"),
        ({}, {"lengths": [1, 4], "activation": np.tanh}, ArgumentError, "gru: lengths is 4 for sample 1"),
        ({}, {"lengths": [1]}, ArgumentError, "one entry for each of the 2 samples"),
        ({}, {"lengths": [1.0, 2.0]}, DTypeError, "lengths must hold integers"),
        ({}, {"gate_order": "rzz"}, ArgumentError, "letters of 'rzn'"),
        ({}, {"activation": "gelu"}, ArgumentError, "a function or one of tanh"),
        ({}, {"attention_on": "update"}, ArgumentError, "'state' or 'candidate'"),
        ({"input": np.ones((3, 4))}, {}, ArgumentError, r"\(T, N, I\), time first, got \(3, 4\)"),
        ({"input": np.ones((3, 2, 4), np.float32)}, {}, DTypeError, "one dtype"),
        ({"input": [[[1.0]]]}, {}, DTypeError, "input must be a NumPy array"),
        ({"weight_ih": None}, {}, DTypeError, "weight_ih must be an array"),
        ({"weight_ih": np.ones((4, 15))}, {}, ArgumentError, r"weight_ih must have shape \(15, 4\)"),
        ({"weight_hh": np.ones((5, 15))}, {}, ArgumentError, r"weight_hh must have shape \(3 \* H, H\)"),
        ({"bias_hh": np.ones(5)}, {}, ArgumentError, r"bias_hh must have shape \(15,\)"),
        ({"h0": np.ones((1, 2, 5))}, {}, ArgumentError, r"hidden state must have shape \(2, 5\)"),
        ({"attention": np.ones((2, 3))}, {}, ArgumentError, r"attention must have shape \(3, 2\)"),
    ],
)
def test_bad_arguments(changes, options, error, message):
    with pytest.raises(error, match=message):
        ours("gru", operands("gru", 3, 2, 4, 5) | changes, **options)


def test_lstm_state_must_be_a_pair():
    arrays = operands("lstm", 1, 2, 1, 1)
    with pytest.raises(DTypeError, match=r"a pair \(h, c\)"):
        nv.sequence.lstm(arrays["input"], arrays["h0"], arrays["weight_ih"], arrays["weight_hh"])
