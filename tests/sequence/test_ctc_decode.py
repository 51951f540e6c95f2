from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError
from nervure.sequence import ctc_align, ctc_beam_search, ctc_greedy, ctc_loss
from tests.sequence.ctc_oracles import (
    both_dtypes,
    collapse,
    log,
    paths_by_label,
    ragged,
    scores,
    speech,
    spelt,
    tiny,
    total,
)


def hypotheses(x, **options):
    """The possible labels found in `x` (T, C), with their log-probabilities, best first."""
    labels, lengths, log_probs = (part[0] for part in ctc_beam_search(x[:, None], **options))
    assert (labels[np.arange(len(x)) >= lengths[:, None]] == options.get("blank", 0)).all()
    assert (log_probs[:-1] >= log_probs[1:]).all()
    assert not lengths[log_probs == -np.inf].any()
    found = [pair for pair in zip(spelt(labels, lengths), log_probs, strict=True) if pair[1] > -np.inf]
    assert len(dict(found)) == len(found)
    return dict(found)


def plain_search(x, width, blank, beam_threshold=None, token_threshold=None):
    """The last beam of a search that forms every candidate."""
    beam = {(): np.array([0, -np.inf])}
    for frame in x:
        if token_threshold is not None:
            frame = np.where(frame < frame.max() - token_threshold, -np.inf, frame)
        ways = defaultdict(lambda: ([-np.inf], [-np.inf]))
        for prefix, (silent, spoken) in beam.items():
            ways[prefix][0].append(np.logaddexp(silent, spoken) + frame[blank])
            for c in set(range(len(frame))) - {blank}:
                if prefix[-1:] == (c,):
                    ways[prefix][1].append(spoken + frame[c])
                    ways[*prefix, c][1].append(silent + frame[c])
                else:
                    ways[*prefix, c][1].append(np.logaddexp(silent, spoken) + frame[c])
        sums = {prefix: [np.logaddexp.reduce(way) for way in both] for prefix, both in ways.items()}
        totals = {prefix: np.logaddexp(*both) for prefix, both in sums.items()}
        floor = max(totals.values()) - (np.inf if beam_threshold is None else beam_threshold)
        best = sorted(totals, key=totals.get, reverse=True)[:width]
        beam = {
            prefix: sums[prefix] for prefix in best if totals[prefix] >= floor and totals[prefix] > -np.inf
        }
    return {prefix: np.logaddexp(*both) for prefix, both in beam.items()}


def exact(x, label, blank=0):
    return -ctc_loss(x.astype(np.float64), label, len(x), len(label), blank, "sum")


@pytest.mark.parametrize("width", [3, 4, 50])
def test_beam_search_ranks_labels_and_not_paths(width):
    found = hypotheses(log([[0.7, 0.3]] * 3)[:, 0], beam_width=width, top_paths=width)
    assert list(found) == [(1,), (), (1, 1)]
    np.testing.assert_allclose(list(found.values()), [-0.52087596, -1.07002483, -2.76462055], atol=1e-8)


@both_dtypes
@settings(max_examples=60)
@given(tiny())
def test_a_wide_beam_equals_the_sums_over_every_path(dtype, case):
    x, _, blank = case
    x = x.astype(dtype)
    expected = {label: total(paths) for label, paths in paths_by_label(x, blank).items()}
    error = 100 * float(np.finfo(dtype).eps)
    found = hypotheses(x, beam_width=1100, top_paths=1100, blank=blank)
    assert found == pytest.approx(expected, rel=error, abs=error)


@settings(max_examples=80)
@given(
    frames=st.sampled_from([3, 12, 45]),
    classes=st.sampled_from([2, 3, 9, 33]),
    width=st.sampled_from([1, 2, 5, 16]),
    spread=st.sampled_from([0.1, 1, 6]),
    beam_threshold=st.sampled_from([None, None, 0, 2.5]),
    token_threshold=st.sampled_from([None, None, 0, 1.5]),
    seed=st.integers(0, 1000),
)
def test_a_narrow_beam_keeps_what_a_plain_search_keeps(frames, classes, width, spread, seed, **thresholds):
    x, blank = scores(frames, 1, classes, seed, spread)[:, 0], seed % classes
    expected = plain_search(x, width, blank, **thresholds)
    found = hypotheses(x, beam_width=width, top_paths=width, blank=blank, **thresholds)
    assert found.keys() == expected.keys()
    for label, score in found.items():
        # Twelve frames are within the second pass's reach from anywhere, so it misses no path.
        lowest = exact(x, label, blank) if frames <= 12 else expected[label]
        assert lowest - 1e-10 <= score <= exact(x, label, blank) + 1e-10


def test_the_second_pass_puts_the_last_beam_in_its_true_order():
    reordered = 0
    for seed in range(20):
        x = scores(12, 1, 4, seed)[:, 0]
        beam = plain_search(x, 6, 0)
        (best,) = hypotheses(x, beam_width=6)
        assert best == max(beam, key=lambda label: exact(x, label))
        reordered += best != max(beam, key=beam.get)
    assert reordered


@pytest.mark.parametrize("width", [1, 7, 40])
def test_equal_scores_fill_the_beam_with_different_labels(width):
    assert len(hypotheses(np.full((9, 20), -np.log(20)), beam_width=width, top_paths=width)) == width


@pytest.mark.parametrize("spread", [0.01, 3, 1000])
def test_a_long_search_neither_underflows_nor_overflows(spread):
    x = scores(5000, 1, 6, spread=spread)[:, 0]
    ((label, score),) = hypotheses(x, beam_width=8).items()
    assert ctc_greedy(x[:, None]).log_probs[0] - 1e-8 <= score <= exact(x, label) + 1e-8


def test_a_frame_with_no_possible_class_leaves_no_label():
    x = scores(5, 1, 3)[:, 0]
    x[2] = -np.inf
    assert hypotheses(x, beam_width=4, top_paths=2) == {}
    assert ctc_greedy(x[:, None]).log_probs == -np.inf


@both_dtypes
@pytest.mark.parametrize("classes", [1, 2, 8, 17, 70, 300])
def test_greedy_collapses_the_first_best_class_of_each_frame(dtype, classes):
    x, lengths, blank = scores(30, 4, classes, dtype=dtype).round(), [30, 0, 1, 17], classes // 2
    found = ctc_greedy(x, lengths, blank=blank)
    assert spelt(*found[:2]) == [collapse(x[:t, n].argmax(1), blank) for n, t in enumerate(lengths)]
    assert found.log_probs.tolist() == [x[:t, n].max(1).sum() for n, t in enumerate(lengths)]
    assert (found.labels[np.arange(30) >= found.lengths[:, None]] == blank).all()


def search(x, lengths):
    return ctc_beam_search(x, lengths, beam_width=9, top_paths=3)


both_decoders = pytest.mark.parametrize("decode", [ctc_greedy, search])


@both_decoders
def test_samples_are_independent_of_their_batch_its_layout_and_the_threads(decode):
    x, (_, lengths, _) = scores(400, 7, 40, spread=3), ragged(400, 7, 40, 0)
    x[np.arange(400)[:, None] >= lengths] = np.nan
    alone = [decode(x[:, n : n + 1], lengths[n : n + 1]) for n in range(7)]
    expected = [np.concatenate(parts) for parts in zip(*alone, strict=True)]
    for threads, array in enumerate((x, x.swapaxes(0, 1).copy().swapaxes(0, 1), np.asfortranarray(x)), 1):
        nv.set_num_threads(threads)
        np.testing.assert_equal(list(decode(array, lengths)), expected)


@both_decoders
def test_logits_give_the_same_labels(decode):
    x = scores(30, 2, 6)
    np.testing.assert_equal(decode(x + 1000 * scores(30, 2, 2)[..., :1], None)[:2], decode(x, None)[:2])


@both_decoders
@pytest.mark.parametrize("engine", [nv, torch])
def test_results_are_of_the_inputs_framework_and_carry_no_gradient(decode, engine):
    x = scores(8, 2, 4)
    found = decode(engine.tensor(x, requires_grad=True), [8, 5])
    assert all(isinstance(part, engine.Tensor) and not part.requires_grad for part in found)
    np.testing.assert_equal([part.numpy() for part in found], list(decode(x, [8, 5])))


@both_decoders
def test_empty_inputs(decode):
    assert decode(np.zeros((4, 0, 3)), []).labels.shape[-1] == 4
    found = decode(np.zeros((0, 2, 3)), None)
    assert not found.lengths.any()
    assert found.log_probs.reshape(2, -1)[:, 0].tolist() == [0, 0]


@both_decoders
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 33, 69])
def test_a_score_with_no_rank_is_refused(decode, value, place):
    x = scores(6, 3, 70)
    x[4, 1, place] = value
    with pytest.raises(ArgumentError, match=r"NaN or \+inf in frame 4 of sample 1"):
        decode(x, None)


def test_traces_as_one_graph():
    def decode(x, lengths):
        best = ctc_greedy(x, lengths)
        return *search(x, lengths), *best, *ctc_align(x, best.labels, lengths, best.lengths)

    arrays = torch.tensor(scores(10, 2, 4)), torch.tensor([10, 6])
    compiled = torch.compile(decode, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*arrays), decode(*arrays)))


def test_a_memory_limit_binds_the_search():
    x = scores(100, 1, 5)
    assert nv.plan(search, x, None).scratch > 20_000
    with nv.memory_limit(20_000), pytest.raises(ArgumentError, match="the limit is 20000"):
        search(x, None)


def test_recorded_speech(shared):
    data = speech(shared)
    x, lengths = data["x"], data["input_lengths"]

    def likelihood(labels, label_lengths):
        return -ctc_loss(x.astype(np.float64), labels, lengths, label_lengths, reduction="none")

    greedy = ctc_greedy(x, lengths)
    texts = ["".join(data["vocab"][list(label)]) for label in spelt(*greedy[:2])]
    assert texts == data["greedy"].tolist()
    np.testing.assert_allclose(likelihood(*greedy[:2]), data["greedy_log_prob"], atol=1e-9)

    found = ctc_beam_search(x, lengths, beam_width=50)
    best = likelihood(found.labels[:, 0], found.lengths[:, 0])
    assert best.mean() >= -7.026
    assert (found.log_probs[:, 0] <= best + 1e-5).all()
