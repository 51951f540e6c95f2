import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.torch import nn

LENGTHS = [2, 5, 1]
both_engines = pytest.mark.parametrize("engine", [nv, torch], ids=["builtin", "torch"])


def pair(engine, kind, *arguments, **options):
    """Our layer and PyTorch's, with the same weights."""
    theirs = getattr(torch.nn, kind)(*arguments, **options).double()
    layer = getattr(nv.nn if engine is nv else nn, kind)(*arguments, **options).double()
    layer.load_state_dict(theirs.state_dict())
    assert [*layer.state_dict()] == [*theirs.state_dict()]
    return layer, theirs


def flat(tree):
    return [leaf for item in tree for leaf in flat(item)] if isinstance(tree, tuple) else [tree]


def evaluate(engine, layer, run, arrays):
    leaves = [engine.tensor(array, requires_grad=True) for array in arrays]
    results = flat(
        run(leaves[0], None if len(leaves) == 1 else leaves[1] if len(leaves) == 2 else leaves[1:])
    )
    sum((y * y).sum() for y in results).backward()
    return [y.detach().numpy() for y in (*results, *(x.grad for x in (*leaves, *layer.parameters())))]


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-11, atol=1e-12, strict=True)


def random_like(state):
    return [np.random.default_rng(k).standard_normal(tuple(x.shape)) for k, x in enumerate(flat(state))]


@both_engines
@pytest.mark.parametrize("batched", [True, False], ids=["batch", "single"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {}),
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("LSTM", {"num_layers": 2, "bidirectional": True, "proj_size": 2}),
        ("GRU", {"num_layers": 3, "bias": False}),
        ("GRU", {"bidirectional": True, "batch_first": True}),
        ("RNN", {"num_layers": 2, "bidirectional": True}),
        ("RNN", {"nonlinearity": "relu"}),
    ],
    ids=str,
)
def test_stacks_match_torch(engine, batched, kind, options):
    layer, theirs = pair(engine, kind, 4, 6, **options)
    x = torch.randn(5, 3, 4, dtype=torch.float64)[slice(None) if batched else 0]
    for arrays in ([x.numpy()], [x.numpy(), *random_like(theirs(x)[1])]):
        assert_close(evaluate(engine, layer, layer, arrays), evaluate(torch, theirs, theirs, arrays))


@both_engines
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_lengths_match_a_packed_sequence(engine, kind):
    layer, theirs = pair(engine, kind, 4, 6, 2, bidirectional=True, batch_first=True)

    def packed(module):
        def run(x, hx):
            output, state = module(pack_padded_sequence(x, LENGTHS, True, enforce_sorted=False), hx)
            return pad_packed_sequence(output, True)[0], state

        return run

    x = torch.randn(3, 5, 4, dtype=torch.float64)
    arrays = [x.numpy(), *random_like(theirs(x)[1])]
    expected = evaluate(torch, theirs, packed(theirs), arrays)
    assert_close(evaluate(engine, layer, lambda x, hx: layer(x, hx, lengths=LENGTHS), arrays), expected)
    if engine is torch:
        layer.zero_grad()
        assert_close(evaluate(torch, layer, packed(layer), arrays), expected)


@both_engines
@pytest.mark.parametrize("shape", [(3, 4), (4,)])
@pytest.mark.parametrize(("kind", "bias"), [("LSTMCell", True), ("GRUCell", True), ("RNNCell", False)])
def test_cells_match_torch(engine, shape, kind, bias):
    layer, theirs = pair(engine, kind, 4, 6, bias)
    x = torch.randn(shape, dtype=torch.float64)
    for arrays in ([x.numpy()], [x.numpy(), *random_like(theirs(x))]):
        assert_close(evaluate(engine, layer, layer, arrays), evaluate(torch, theirs, theirs, arrays))


def test_options_reach_the_op_from_the_stack_and_the_cell():
    options = {"reset_after": False, "attention_on": "candidate", "gate_order": "zrn"}
    layer, cell = (
        nv.nn.GRU(4, 6, batch_first=True, **options).double(),
        nv.nn.GRUCell(4, 6, **options).double(),
    )
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in layer.state_dict().items()})
    x, attention = np.random.default_rng(0).random((3, 5, 4)), np.random.default_rng(1).random((3, 5))
    expected = nv.sequence.gru(x.swapaxes(0, 1), None, *layer.parameters(), attention=attention.T, **options)[
        0
    ]
    h = None
    for t in range(5):
        h = cell(x[:, t], h, attention=attention[:, t])
    found = layer(x, attention=attention)[0].transpose(0, 1), layer(x[1], attention=attention[1])[0], h
    assert_close(
        [y.detach().numpy() for y in found],
        [y.detach().numpy() for y in (expected, expected[:, 1], expected[-1])],
    )
    assert repr(cell) == "GRUCell(4, 6, reset_after=False, attention_on='candidate', gate_order='zrn')"


def test_dropout_acts_between_layers_and_only_in_training():
    layer, theirs = pair(torch, "GRU", 4, 6, 2, dropout=1.0)
    x = torch.randn(5, 3, 4, dtype=torch.float64)
    for training in (True, False):
        torch.testing.assert_close(layer.train(training)(x), theirs.train(training)(x))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"])
def test_twins_start_copy_and_print_like_torch(kind):
    made = []
    for home in (nn, torch.nn):
        torch.manual_seed(0)
        made.append(getattr(home, kind)(4, 6, bias=False, dtype=torch.float64))
    (layer, theirs), x = made, torch.randn(3, 4, dtype=torch.float64)
    assert repr(layer) == repr(theirs)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), layer.to("cpu")):
        torch.testing.assert_close(twin(x), theirs(x))


def test_a_compiled_model_with_a_recurrent_layer():
    layer, x = nn.LSTM(4, 6, bidirectional=True).double(), torch.randn(5, 3, 4, dtype=torch.float64)

    def run(x):
        layer.flatten_parameters()
        return layer(2 * x, lengths=LENGTHS)[0].sum(0)

    torch.testing.assert_close(torch.compile(run, backend="aot_eager")(x), run(x))


X = np.ones((5, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nv.nn.LSTM(4, 0), ArgumentError, "hidden_size must be at least 1, got 0"),
        (lambda: nv.nn.LSTM(4, 6.0), DTypeError, "hidden_size must be an integer"),
        (lambda: nv.nn.GRU(4, 6, 0), ArgumentError, "num_layers must be at least 1"),
        (lambda: nv.nn.GRU(4, 6, dropout=2), ArgumentError, "dropout must be between 0 and 1"),
        (lambda: nv.nn.GRU(4, 6, dropout=None), ArgumentError, "GRU: dropout must be .* got None"),
        (lambda: nv.nn.RNN(4, 6, nonlinearity="Tanh"), ArgumentError, "RNN: nonlinearity must be"),
        (lambda: nv.nn.LSTMCell(4, 6, gate_order="ifco"), ArgumentError, "letters of 'ifgo'"),
        (
            lambda: nv.nn.LSTM(3, 6)(X),
            ArgumentError,
            r"shape \(T, N, 3\), with or without N, got \(5, 3, 4\)",
        ),
        (lambda: nv.nn.LSTM(4, 6)(X.tolist()), DTypeError, "input must be a NumPy array"),
        (lambda: nv.nn.LSTM(4, 6)(X, X), DTypeError, r"a pair \(h, c\)"),
        (lambda: nv.nn.GRU(4, 6)(X, X), ArgumentError, r"hx must have shape \(1, 3, 6\), got \(5, 3, 4\)"),
        (lambda: nv.nn.GRU(4, 6)(X, lengths=[1, 2, 6]), ArgumentError, "lengths is 6 for sample 2"),
        (lambda: nv.nn.GRU(4, 6)(X, attention=X), ArgumentError, r"attention must have shape \(5, 3\)"),
        (lambda: nv.nn.GRU(4, 6)(torch.tensor(X)), DTypeError, "Use one framework"),
        (lambda: nv.nn.GRUCell(4, 6)(X), ArgumentError, r"shape \(N, 4\)"),
        (lambda: nv.nn.GRUCell(4, 6)(X[0], attention=X), ArgumentError, r"attention must have shape \(3,\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
