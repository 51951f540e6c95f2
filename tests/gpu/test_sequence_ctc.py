import numpy as np
import pytest
import torch

from nervure import sequence
from nervure._device import faults
from nervure.errors import ArgumentError, HostFallbackWarning
from nervure.sequence._gpu import ctc_batch, ctc_loss, ctc_paths
from tests.conformance.sample import normal
from tests.gpu.device import HALVES, assert_close, compare, there

# Repeats that need a blank between them, no label, and a label that cannot fit.
SCORES, TARGETS = normal(6, 3, 5) - 2, np.array([[2, 2, 1, -7], [9, 9, 9, 9], [3, 3, 3, 4]])
FRAMES, LENGTHS = np.array([6, 2, 5]), np.array([3, 0, 4])


def loss(**options):
    return lambda *arrays: sequence.ctc_loss(*arrays, **options)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {"reduction": "none"}),
        (torch.float64, {"reduction": "sum", "from_logits": True, "zero_infinity": True}),
        *[(half, {"from_logits": True, "zero_infinity": True}) for half in HALVES],
    ],
    ids=str,
)
def test_padded_targets(dtype, options):
    scores = SCORES.copy()
    scores[2:, 1], scores[1, 0, 2], scores[3, 0, 4] = np.nan, -np.inf, -np.inf
    compare(loss(**options), [scores], [TARGETS, FRAMES, LENGTHS], dtype=dtype)


def test_lengths_on_the_host_and_a_transposed_input():
    def function(x, targets):
        return sequence.ctc_loss(x.transpose(0, 1), targets, [3, 0, 0], torch.tensor([2, 0, 1]), 4, "none")

    compare(function, [normal(3, 3, 5)], [np.int32([0, 3, 1])])


def test_concatenated_labels_in_several_strips_and_tiles(monkeypatch):
    for module, name in [(ctc_paths, "_LEAST_PAIRS"), (ctc_paths, "_MOST_PAIRS"), (ctc_batch, "_BLOCK")]:
        monkeypatch.setattr(module, name, 2)
    monkeypatch.setattr(ctc_loss, "_PAIRS", 2)
    monkeypatch.setattr(ctc_loss, "_MOST_CLASSES", 32)
    targets = np.array([1, 33, 33, 1, 7, 7, 2])
    compare(loss(), [normal(7, 2, 34)], [targets, np.array([7, 3]), np.array([5, 2])])


def test_the_widest_program_without_a_gradient():
    targets = np.ones((1, 300), int)
    compare(loss(), [], [normal(300, 1, 2), targets, np.array([2]), np.array([1])])


def test_tiny_probabilities_keep_their_precision():
    """Logarithms in float32 would be near -10,000, and err by a thousandth."""
    scores = np.round(normal(6, 1, 5))
    exact, x = torch.tensor(scores, dtype=torch.float64), there(scores - 1500)
    for each in (exact, x):
        sequence.ctc_loss(each.requires_grad_(), TARGETS[:1], FRAMES[:1], LENGTHS[:1]).backward()
    assert_close(x.grad, exact.grad.float(), 3e-5)


def test_nan_spoils_only_its_own_sample():
    scores = SCORES[:3, :2].copy()
    scores[1, 0, 2] = np.nan
    compare(loss(reduction="none"), [scores], [np.array([[2], [1]]), np.array([2, 3]), np.array([1, 1])])


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 1, 1)], ids=str)
def test_empty(shape):
    none = np.zeros(shape[1], int)
    compare(loss(from_logits=True), [normal(*shape)], [none[:0], none + shape[0], none])


@pytest.mark.parametrize(
    ("targets", "frames", "lengths", "message"),
    [
        ([[1, 2], [1, 5]], [2, 2], [2, 2], "sample 1 is 5, but must be from 0 to 4"),
        ([[1, 0], [1, 1]], [2, 2], [2, 1], "sample 0 is 0, .* not the blank"),
        ([[1], [1]], [2, 2**40], [1, 1], f"input_lengths is {2**40} for sample 1"),
        ([[1], [1]], [2, 2], [-1, 1], "target_lengths is -1 for sample 0"),
        ([1, 1], [2, 2], [2, 2], "add up to 4, but the concatenated targets hold 2"),
    ],
)
def test_bad_counts_are_reported_from_either_side(targets, frames, lengths, message):
    x, counts = there(SCORES[:2, :2]), [np.array(each) for each in (targets, frames, lengths)]
    with pytest.raises(ArgumentError, match=message):
        sequence.ctc_loss(x, *counts)
    with pytest.raises(ArgumentError, match=message):  # noqa: PT012
        sequence.ctc_loss(x, *map(there, counts))
        faults.settle()


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES], ids=str)
def test_greedy_decoding_with_ties_and_padding(dtype):
    scores = np.round(normal(9, 3, 3))
    scores[4:, 1], scores[0, 0] = np.nan, -np.inf
    lengths = np.array([9, 4, 0])
    compare(lambda x, n: sequence.ctc_greedy(x.to(dtype), n, blank=1), [], [scores, lengths])
    compare(lambda x: sequence.ctc_greedy(x.to(dtype), lengths), [], [scores])
    compare(lambda x: sequence.ctc_greedy(x.to(dtype)), [], [scores[:0]])
    with pytest.raises(ArgumentError, match=r"NaN or \+inf in sample 1"):  # noqa: PT012
        sequence.ctc_greedy(there(scores).to(dtype))
        faults.settle()


def test_beam_search_says_that_it_uses_the_host():
    with pytest.warns(HostFallbackWarning, match="prefix_search"):
        compare(lambda x: sequence.ctc_beam_search(x, beam_width=2), [], [SCORES], most_waits=None)
