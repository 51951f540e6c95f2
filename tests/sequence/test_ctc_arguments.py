import numpy as np
import pytest

from nervure.errors import ArgumentError, DTypeError
from nervure.sequence import ctc_align, ctc_beam_search, ctc_greedy, ctc_loss

X = np.full((2, 2, 3), np.log(1 / 3))
GOOD = {"log_probs": X, "targets": [[1, 2], [2, 1]], "input_lengths": [2, 2], "target_lengths": [1, 2]}
with_labels = pytest.mark.parametrize("function", [ctc_loss, ctc_align])

SCORES = [
    ({"log_probs": X.astype(np.int64)}, DTypeError, "log_probs must be float16, .* or float64, got int64"),
    ({"log_probs": X.tolist()}, DTypeError, "log_probs must be a NumPy array"),
    ({"log_probs": None}, DTypeError, "log_probs must be an array, got None"),
    ({"log_probs": X[None]}, ArgumentError, r"\(T, N, C\).* got \(1, 2, 2, 3\)"),
    ({"log_probs": X[..., :0]}, ArgumentError, r"C from 1 .* got \(2, 2, 0\)"),
    ({"input_lengths": [2, 3]}, ArgumentError, "input_lengths is 3 for sample 1, but must be from 0 to 2"),
    ({"input_lengths": [-1, 2]}, ArgumentError, "input_lengths is -1 for sample 0"),
    ({"input_lengths": np.array([1, 2**63], np.uint64)}, ArgumentError, f"is {2**63} for sample 1"),
    ({"input_lengths": [2, 2, 2]}, ArgumentError, "each of the 2 samples.* time first"),
    ({"input_lengths": [2.0, 2.0]}, DTypeError, "input_lengths must hold integers, got float64"),
    ({"blank": 3}, ArgumentError, "blank must be a class, 0 to 2, got 3"),
    ({"blank": -1}, ArgumentError, "blank must be a class, 0 to 2, got -1"),
    ({"blank": 0.0}, DTypeError, "blank must be an integer, got 0.0"),
]
LABELS = [
    ({"target_lengths": [1, 3]}, ArgumentError, "target_lengths is 3 for sample 1, but must be from 0 to 2"),
    ({"target_lengths": [-1, 1]}, ArgumentError, "target_lengths is -1 for sample 0"),
    ({"target_lengths": [1]}, ArgumentError, "target_lengths must have one entry for each of the 2"),
    ({"target_lengths": None}, DTypeError, "target_lengths must be an array, got None"),
    ({"targets": [1, 2, 1, 2]}, ArgumentError, "add up to 3, but the concatenated targets hold 4"),
    ({"targets": [[1], [2, 1]]}, ArgumentError, "the rows of targets differ in length"),
    ({"targets": [[1, 2]]}, ArgumentError, r"targets must be padded, \(2, S\).* got shape \(1, 2\)"),
    ({"targets": np.ones((2, 2))}, DTypeError, "targets must hold integers, got float64"),
    ({"targets": "ab"}, DTypeError, "targets must be a NumPy array"),
]


@with_labels
@pytest.mark.parametrize("label", [3, -1, 0, 2**32 + 1])
def test_a_label_outside_the_alphabet_is_named(function, label):
    for targets in ([[1, 1], [2, label]], [1, 2, label]):
        with pytest.raises(ArgumentError, match=f"label 1 of sample 1 is {label}, but must be from 0 to 2"):
            function(**{**GOOD, "targets": targets})
    np.testing.assert_equal(function(**{**GOOD, "targets": [[1, label], [2, 1]]}), function(**GOOD))


@with_labels
@pytest.mark.parametrize(("change", "error", "message"), SCORES + LABELS)
def test_bad_arguments(function, change, error, message):
    with pytest.raises(error, match=f"^{function.__name__}: .*{message}"):
        function(**{**GOOD, **change})


@pytest.mark.parametrize(("function", "options"), [(ctc_greedy, {}), (ctc_beam_search, {"beam_width": 2})])
@pytest.mark.parametrize(("change", "error", "message"), SCORES)
def test_bad_arguments_of_decoders(function, options, change, error, message):
    with pytest.raises(error, match=f"^{function.__name__}: .*{message}"):
        function(**{"log_probs": X, **options, **change})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"beam_width": 0}, ArgumentError, "beam_width must be from 1 to 1000000 for 2 frames, got 0"),
        ({"beam_width": 10**30}, ArgumentError, "beam_width must be from 1 to 1000000"),
        ({"beam_width": 2.5}, DTypeError, "beam_width must be an integer, got 2.5"),
        ({"top_paths": 0}, ArgumentError, "top_paths must be from 1 to beam_width, 2, got 0"),
        ({"top_paths": 3}, ArgumentError, "top_paths must be from 1 to beam_width, 2, got 3"),
        ({"beam_threshold": -5}, ArgumentError, "beam_threshold must be 0 or more, or None, got -5"),
        ({"token_threshold": np.nan}, ArgumentError, "token_threshold must be 0 or more"),
        ({"token_threshold": "5"}, DTypeError, "token_threshold must be a number or None"),
    ],
)
def test_bad_options_of_the_search(options, error, message):
    with pytest.raises(error, match=message):
        ctc_beam_search(X, **{"beam_width": 2, **options})


def test_an_unknown_reduction():
    with pytest.raises(ArgumentError, match="reduction must be 'mean', 'sum' or 'none', got 'batchmean'"):
        ctc_loss(**GOOD, reduction="batchmean")
