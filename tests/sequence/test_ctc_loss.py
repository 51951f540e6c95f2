import re
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from scipy.special import log_softmax

import nervure as nv
import nervure.torch.nn
from nervure.errors import ArgumentError, NervureError
from nervure.sequence import ctc_loss
from tests.sequence.ctc_oracles import both_dtypes, log, paths_by_label, ragged, scores, speech, tiny, total

both_inputs = pytest.mark.parametrize("from_logits", [False, True])
TWO_FRAMES = log([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]])
ITS_GRADIENT = np.array([[-4, -3, 0], [-1, -6, 0]]) / 7


def differentiate(x, *labels, upstream=None, **options):
    leaf = nv.tensor(x, requires_grad=True)
    loss = ctc_loss(leaf, *labels, **{"reduction": "sum", **options})
    return loss.detach().numpy(), nv.grad(loss, leaf, upstream)[0].numpy()


def by_torch(x, targets, *lengths, upstream=None, **options):
    """In float64. PyTorch gives the gradient for logits whatever it is passed."""
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    arrays = map(torch.tensor, (np.maximum(targets, 0), *lengths))
    loss = F.ctc_loss(leaf.log_softmax(2), *arrays, **{"reduction": "sum", **options})
    gradient = torch.autograd.grad(loss, leaf, None if upstream is None else torch.tensor(upstream))[0]
    return loss.detach().numpy(), gradient.numpy()


def test_the_gradient_belongs_to_the_input_that_was_passed():
    loss, gradient = differentiate(TWO_FRAMES, [[1]], [2], [1])
    assert loss == pytest.approx(0.8266785732, abs=1e-10)
    np.testing.assert_allclose(gradient[:, 0], ITS_GRADIENT, atol=1e-15)
    loss, gradient = differentiate(TWO_FRAMES + 3, [[1]], [2], [1], from_logits=True)
    assert loss == pytest.approx(0.8266785732, abs=1e-10)
    np.testing.assert_allclose(
        gradient[:, 0], [[-1 / 14, -5 / 28, 1 / 4], [3 / 28, -5 / 14, 1 / 4]], atol=1e-15
    )


def test_a_class_of_probability_zero_is_legal():
    loss, gradient = differentiate(log([[0.5, 0.5, 0], [0.25, 0.75, 0]]), [[1]], [2], [1])
    assert loss == pytest.approx(0.1335313926, abs=1e-10)
    np.testing.assert_allclose(gradient[:, 0], np.array([[-3, -4, 0], [-1, -6, 0]]) / 7, atol=1e-15)


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("second", [0.0, 1.0])
def test_a_label_that_cannot_fit_spoils_only_its_sample(zero_infinity, second):
    loss, gradient = differentiate(
        TWO_FRAMES.repeat(2, 1), [[1, 0], [1, 1]], [2, 2], [1, 2],
        reduction="none", zero_infinity=zero_infinity, upstream=np.array([1, second]),
    )  # fmt: skip
    np.testing.assert_allclose(loss, [0.8266785732, 0 if zero_infinity else np.inf], atol=1e-10)
    np.testing.assert_allclose(gradient[:, 0], ITS_GRADIENT, atol=1e-15)
    assert not gradient[:, 1].any()


@both_dtypes
@both_inputs
@settings(max_examples=60)
@given(tiny())
def test_equals_the_sum_over_every_path(dtype, from_logits, case):
    x, label, blank = case
    x = x.astype(dtype)
    exact = log_softmax(x.astype(float), 1) if from_logits and len(x) else x
    paths, expected = paths_by_label(exact, blank)[label], np.zeros(x.shape)
    for path, score in paths.items():
        expected[range(len(x)), path] -= np.exp(score - total(paths))
    if from_logits and paths:
        expected += np.exp(exact)

    loss, gradient = differentiate(x, label, len(x), len(label), blank=blank, from_logits=from_logits)

    error = 100 * np.finfo(dtype).eps  # scores reach -50, and each is rounded when its peak is taken off
    assert loss.shape == ()
    assert loss.dtype == gradient.dtype == dtype
    np.testing.assert_allclose(loss, -total(paths), rtol=error, atol=error)
    np.testing.assert_allclose(gradient, expected, atol=error)


# Labels end around the edges of vectors, frames around those of blocks, and classes around those of tiles.
SIZES = [(1, 1, 2, 1), (32, 5, 3, 7), (33, 4, 31, 8), (64, 3, 64, 15), (65, 3, 65, 16), (150, 6, 131, 49)]


@both_dtypes
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("frames", "batch", "classes", "longest"), SIZES)
def test_matches_pytorch_on_ragged_batches(dtype, reduction, frames, batch, classes, longest):
    blank = frames % classes
    x, labels = (
        3 * scores(frames, batch, classes, dtype=dtype) + 7,
        ragged(frames, batch, classes, longest, 1, blank),
    )
    upstream = np.linspace(-1, 2, batch) if reduction == "none" else np.array(1.5)
    options = {"blank": blank, "reduction": reduction, "upstream": upstream}
    expected = by_torch(x, *labels, **options)

    fused = differentiate(x, *labels, from_logits=True, **options)
    leaf = torch.tensor(x, requires_grad=True)
    loss = ctc_loss(leaf.log_softmax(2), *labels, blank, reduction)
    apart = loss.detach(), torch.autograd.grad(loss, leaf, torch.tensor(upstream).to(loss.dtype))[0]

    error = 1e-5 if dtype is np.float32 else 1e-11
    for got in (fused, apart):
        np.testing.assert_allclose(got[0], expected[0], rtol=error)
        np.testing.assert_allclose(got[1], expected[1], atol=error)


@both_inputs
def test_gradient_matches_finite_differences(from_logits):
    x, labels = torch.randn(9, 3, 4, dtype=torch.float64, requires_grad=True), ragged(9, 3, 4, 3)
    assert torch.autograd.gradcheck(
        lambda x: ctc_loss(x, *labels, reduction="none", from_logits=from_logits), x
    )


def test_a_second_derivative_is_refused():
    x = torch.tensor(TWO_FRAMES, requires_grad=True)
    (gradient,) = torch.autograd.grad(ctc_loss(x, [[1]], [2], [1]), x, create_graph=True)
    with pytest.raises(NervureError, match="no derivative"):
        gradient.square().sum().backward()


@both_inputs
def test_every_form_of_the_arguments_gives_the_same_bits(from_logits):
    x, (targets, frames, lengths) = scores(40, 4, 6), ragged(40, 4, 6, 9)
    joined = targets[targets >= 0]
    forms = [
        (x, targets, frames, lengths),
        (x, joined.astype(np.uint8), frames.astype(np.int32), lengths.astype(np.uint64)),
        (x, joined.tolist(), frames.tolist(), tuple(lengths)),
        (x, *map(torch.tensor, (targets, frames, lengths))),
        (x.swapaxes(0, 1).copy().swapaxes(0, 1), np.asfortranarray(targets), frames, lengths),
        (x.repeat(2, 2)[..., ::2], targets, frames.repeat(2)[::2], lengths),
    ]
    results = []
    for array, *labels in forms:
        leaf = torch.from_numpy(array).requires_grad_()
        loss = ctc_loss(leaf, *labels, from_logits=from_logits)
        results.append((loss.item(), torch.autograd.grad(loss, leaf)[0].tolist()))
    assert all(result == results[0] for result in results)
    assert ctc_loss(x, targets, frames, lengths, from_logits=from_logits) == results[0][0]


@both_inputs
def test_frames_past_the_length_are_never_read(from_logits):
    x, labels = scores(40, 4, 6), ragged(40, 4, 6, 9)
    padding = np.arange(40)[:, None] >= labels[1]
    clean = differentiate(x, *labels, from_logits=from_logits)
    x[padding] = np.nan
    np.testing.assert_equal(differentiate(x, *labels, from_logits=from_logits), clean)
    assert padding.any()
    assert not clean[1][padding].any()


@both_dtypes
@both_inputs
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 0), (3, 2), (5, 1)], ids=str)
def test_a_bad_score_gives_nan_in_its_own_sample(dtype, from_logits, value, place):
    x, labels = scores(6, 2, 3, dtype=dtype), ([[1, 2]] * 2, [6, 6], [2, 2])
    options = {"reduction": "none", "upstream": np.ones(2), "from_logits": from_logits, "zero_infinity": True}
    clean = differentiate(x, *labels, **options)
    x[place[0], 0, place[1]] = value
    loss, gradient = differentiate(x, *labels, **options)
    assert np.isnan(loss[0])
    assert np.isnan(gradient[:, 0]).all()
    np.testing.assert_equal((loss[1], gradient[:, 1]), (clean[0][1], clean[1][:, 1]))


@both_dtypes
@both_inputs
@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, "lowest"])
def test_masking_by_a_large_number_acts_as_minus_infinity(dtype, from_logits, mask):
    x, labels = scores(40, 2, 5, dtype=dtype), ragged(40, 2, 5, 6)
    x[::3, :, 2] = -np.inf
    expected = differentiate(x, *labels, from_logits=from_logits)
    x[::3, :, 2] = np.finfo(dtype).min if mask == "lowest" else mask
    for got, want in zip(differentiate(x, *labels, from_logits=from_logits), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-7, equal_nan=False)


def test_float32_keeps_its_digits_where_every_path_is_very_unlikely():
    x, labels = scores(300, 3, 20, spread=200, dtype=np.float32), ragged(300, 3, 20, 100)
    loss, gradient = differentiate(x, *labels, from_logits=True)
    expected = by_torch(x, *labels)
    assert expected[0] > 50_000
    np.testing.assert_allclose(loss, expected[0], rtol=1e-6)
    np.testing.assert_allclose(gradient, expected[1], atol=1e-4)


def test_empty_inputs():
    assert ctc_loss(np.zeros((0, 2, 3)), [[1], [1]], [0, 0], [0, 1], reduction="none").tolist() == [0, np.inf]
    assert ctc_loss(np.full((4, 1, 1), -0.5), [], [4], [0]) == pytest.approx(2)
    loss, gradient = differentiate(np.zeros((4, 0, 3)), [], [], [])
    assert (loss, gradient.shape) == (0, (4, 0, 3))
    assert np.isnan(ctc_loss(np.zeros((4, 0, 3)), [], [], []))


def test_same_bits_at_any_thread_count():
    x, labels, results = scores(200, 9, 30, dtype=np.float32), ragged(200, 9, 30, 40), []
    for threads in (1, 2, 3):
        nv.set_num_threads(threads)
        results.append(differentiate(x, *labels, from_logits=True))
    np.testing.assert_equal(results[1:], results[:2])


def test_recorded_speech(shared):
    data = speech(shared)
    labels = data["targets"], data["input_lengths"], data["target_lengths"]
    exact = ctc_loss(data["x"].astype(np.float64), *labels, reduction="none")
    np.testing.assert_allclose(exact, data["ctc_loss"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(ctc_loss(data["x"], *labels, reduction="none"), exact, rtol=1e-6, atol=1e-5)


def peak_bytes(function):
    nv.empty_cache()
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_logits_leave_nothing_of_their_size_but_the_gradient():
    x, labels = torch.randn(100, 8, 2000, requires_grad=True), ragged(100, 8, 2000, 20)
    ctc_loss(x, *labels, from_logits=True).backward()
    x.grad = None
    loss, forward = peak_bytes(lambda: ctc_loss(x, *labels, from_logits=True))
    assert forward < x.nbytes / 20
    assert x.nbytes < peak_bytes(loss.backward)[1] < 1.5 * x.nbytes  # with room to align it to a huge page


def test_a_long_float32_input_under_a_100_mb_plan():
    x, labels = scores(20_000, 1, 32, spread=3, dtype=np.float32), ragged(20_000, 1, 32, 3000)
    differentiate(x[:5], [[1]], [5], [1])  # the compiler's memory must not count
    with nv.memory_limit(100 * 10**6):
        (loss, gradient), peak = peak_bytes(lambda: differentiate(x, *labels))
    exact = differentiate(x.astype(np.float64), *labels)
    assert peak < 100 * 10**6
    np.testing.assert_allclose(loss, exact[0], rtol=1e-6)
    np.testing.assert_allclose(gradient, exact[1], atol=1e-4)


@pytest.mark.slow
def test_a_long_float64_input_matches_pytorch():
    x, labels = scores(20_000, 1, 32, spread=3), ragged(20_000, 1, 32, 3000)
    expected = F.ctc_loss(*map(torch.tensor, (x, *labels)), reduction="sum")
    assert ctc_loss(x, *labels, reduction="sum") == pytest.approx(expected.item(), rel=1e-12)


@both_inputs
def test_a_lower_limit_costs_operations_and_changes_no_bit(from_logits):
    x, labels, results = scores(1500, 2, 8, dtype=np.float32), ragged(1500, 2, 8, 400), []

    def step():
        results.append(differentiate(x, *labels, from_logits=from_logits))

    limits = [600_000, 300_000, 170_000]
    plans = [nv.plan(step, memory_limit=limit) for limit in (None, *limits)]
    assert all(plan.scratch <= limit for plan, limit in zip(plans[1:], limits, strict=True))
    assert plans[0].operations < plans[1].operations < plans[2].operations < plans[3].operations
    np.testing.assert_equal(results[1:], results[:-1])


def test_a_limit_that_is_too_low_refuses_the_forward_pass_and_names_the_least_that_will_do():
    x, labels = nv.tensor(scores(1500, 2, 8), requires_grad=True), ragged(1500, 2, 8, 400)
    with nv.memory_limit(20_000), pytest.raises(ArgumentError, match="the limit is 20000") as refusal:
        ctc_loss(x, *labels)
    least = int(re.search(r"needs (\d+) bytes", str(refusal.value))[1])
    assert nv.plan(lambda: ctc_loss(x, *labels).backward(), memory_limit=least).scratch == least
    with nv.memory_limit(least - 1), pytest.raises(ArgumentError, match=f"needs {least} bytes"):
        ctc_loss(x, *labels)


@pytest.mark.parametrize("dynamic", [False, True])
def test_traces_as_one_graph(dynamic):
    def loss(x, targets, lengths):
        return ctc_loss(2 * x, targets, [len(x)] * len(targets), lengths, from_logits=True)

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for frames in (20, 70):
        x = torch.tensor(scores(frames, 3, 5), requires_grad=True)
        targets, _, lengths = map(torch.tensor, ragged(frames, 3, 5, 4))
        got, want = compiled(x, targets, lengths), loss(x, targets, lengths)
        assert got == want
        assert torch.equal(*(torch.autograd.grad(value, x)[0] for value in (got, want)))


@pytest.mark.parametrize("layers", [nv.nn, nervure.torch.nn], ids=["builtin", "torch"])
def test_layer_matches_pytorch(layers):
    x, labels = scores(12, 3, 5), ([[1, 2], [3, 3], [0, 0]], [12, 2, 7], [2, 2, 1])
    expected = torch.nn.CTCLoss(4, "none", True)(*map(torch.tensor, (x, *labels)))
    np.testing.assert_allclose(layers.CTCLoss(4, "none", True)(x, *labels), expected)
    fused = layers.CTCLoss(4, "none", True, from_logits=True)
    np.testing.assert_allclose(fused(x + 1, *labels), expected)
    assert repr(fused) == "CTCLoss(blank=4, reduction='none', zero_infinity=True, from_logits=True)"
