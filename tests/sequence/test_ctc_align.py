from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings

import nervure as nv
from nervure.errors import ArgumentError
from nervure.sequence import ctc_align, ctc_greedy
from tests.sequence.ctc_oracles import (
    both_dtypes,
    collapse,
    log,
    paths_by_label,
    ragged,
    scores,
    speech,
    tiny,
)


def tokens_of(path, x, blank):
    """The starts, ends and mean scores of a path's tokens."""
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    spans = [(a, b) for a, b in pairwise(edges) if path[a] != blank]
    return [a for a, _ in spans], [b for _, b in spans], [x[a:b, path[a]].mean() for a, b in spans]


def best_score(x, label):
    states = np.insert(label, range(len(label) + 1), 0)
    skip = np.where(np.append((0, 0), states)[:-2] != states, 0, -np.inf)
    best = np.where(np.arange(-2, len(states)) == 0, 0.0, -np.inf)
    for frame in x:
        best[2:] = np.max([best[2:], best[1:-1], best[:-2] + skip], 0) + frame[states]
    return best[-2:].max()


def test_a_worked_case():
    x = log([[0.8, 0.1, 0.1], [0.1, 0.5, 0.4], [0.1, 0.8, 0.1], [0.3, 0.6, 0.1], [0.1, 0.2, 0.7]])
    found = ctc_align(x, [[1, 1, 9]], None, [2])
    assert found.path.tolist() == [[0, 1, 1, 0, 1]]
    assert (found.starts.tolist(), found.ends.tolist()) == ([[1, 4, -1]], [[3, 5, -1]])
    np.testing.assert_allclose(found.scores, [[np.log(0.5 * 0.8) / 2, np.log(0.2), -np.inf]])
    np.testing.assert_allclose(found.log_probs, np.log([0.8 * 0.5 * 0.8 * 0.3 * 0.2]))


@both_dtypes
@settings(max_examples=100)
@given(tiny())
def test_finds_the_best_of_every_path(dtype, case):
    x, label, blank = case
    x = x.astype(dtype)
    paths = paths_by_label(x, blank)[label]
    found = ctc_align(x[:, None], label, [len(x)], [len(label)], blank=blank)
    if paths:
        best = max(paths, key=paths.get)
        expected = [best], *tokens_of(np.array(best, int), x, blank), [paths[best]]
    else:
        expected = [[-1] * len(x)], [-1] * len(label), [-1] * len(label), [-np.inf] * len(label), [-np.inf]
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(("frames", "longest"), [(20, 7), (24, 16), (90, 33), (400, 150)])
def test_ragged_batches_match_a_plain_recursion(frames, longest):
    x, (targets, counts, lengths) = scores(frames, 5, 7, spread=2), ragged(frames, 5, 7, longest)
    x[np.arange(frames)[:, None] >= counts] = np.nan
    found = ctc_align(x, targets, counts, lengths)
    for n, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        path, label = found.path[n, :count], targets[n, :length]
        assert collapse(path) == tuple(label)
        assert (found.path[n, count:] == -1).all()
        assert found.log_probs[n] == pytest.approx(best_score(x[:count, n], label))
        assert found.log_probs[n] == pytest.approx(x[range(count), n, path].sum())
        np.testing.assert_allclose([part[n, :length] for part in found[1:4]], tokens_of(path, x[:, n], 0))
    joined = ctc_align(x, targets[targets >= 0], counts, lengths)
    np.testing.assert_equal(joined[1:4], tuple(part[targets >= 0] for part in found[1:4]))


def test_a_label_with_no_frame_to_spare():
    label = np.arange(100) // 2 % 3 + 1  # 50 repeats, each of which needs a blank
    found = ctc_align(scores(150, 3, 4), [label] * 3, [150, 149, 60], [100] * 3)
    assert collapse(found.path[0]) == tuple(label)
    assert (found.path[1:] == -1).all()
    assert (found.log_probs[1:] == -np.inf).all()


@pytest.mark.parametrize("longest", [10, 300, 800])
def test_blocks_and_threads_change_no_bit(longest):
    x, labels, results = scores(1024, 6, 9, dtype=np.float32), ragged(1024, 6, 9, longest), []
    whole = nv.plan(lambda: results.append(ctc_align(x, *labels)))
    for threads in (1, 3):
        nv.set_num_threads(threads)
        blocked = nv.plan(lambda: results.append(ctc_align(x, *labels)), memory_limit=whole.scratch // 3)
    assert [plan.steps[0].tiles for plan in (whole, blocked)] == [
        "blocks of 1024 frames",
        "blocks of 128 frames",
    ]
    np.testing.assert_equal(results[1:], results[:2])


def test_a_long_input_takes_little_memory():
    x, results = scores(20_000, 1, 32, spread=3, dtype=np.float32), []
    path = np.where(np.arange(20_000) % 6, 0, x[:, 0].argmax(1))
    x[range(20_000), 0, path] = 1
    label = collapse(path)
    plan = nv.plan(lambda: results.append(ctc_align(x, label, None, [len(label)])))
    np.testing.assert_equal(results[0].path[0], path)
    assert plan.scratch < 20_000 * len(label) / 10


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("token", [0, 2])
def test_a_score_with_no_rank_is_refused(value, token):
    x = scores(6, 2, 3)
    x[3, 1, token] = value
    with pytest.raises(ArgumentError, match=r"NaN or \+inf in frame 3 of sample 1"):
        ctc_align(x, [[1, 2]] * 2, None, [2, 2])


def test_recorded_speech(shared):
    data = speech(shared)
    x, lengths = data["x"], data["input_lengths"]
    found = ctc_align(x, data["targets"], lengths, data["target_lengths"])
    assert (found.log_probs <= -data["ctc_loss"]).all()
    assert (found.log_probs > -np.inf).all()
    greedy = ctc_greedy(x, lengths)
    path = ctc_align(x, greedy.labels, lengths, greedy.lengths).path
    np.testing.assert_equal(path, np.where(np.arange(len(x)) < lengths[:, None], x.argmax(2).T, -1))
