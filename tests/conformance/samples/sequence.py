import numpy as np

from nervure import sequence
from tests.conformance.sample import Sample, normal

SCORES = normal(6, 2, 4) - 2
TARGETS, FRAMES, LENGTHS = np.array([[1, 2, 2], [3, 1, 0]]), np.array([6, 4]), np.array([3, 2])
STEPS, STATE = normal(6, 2, 3), normal(2, 5)


def weights(gates):
    return [normal(5 * gates, 3) / 2, normal(5 * gates, 5) / 2, normal(5 * gates), normal(5 * gates, seed=1)]


def running_sum(x, state):
    return state * x, state + x


SAMPLES = [
    Sample(
        "sequence.ctc_loss",
        lambda *xs: sequence.ctc_loss(*xs, from_logits=True),
        [SCORES],
        [TARGETS, FRAMES, LENGTHS],
        twice=False,
    ),
    Sample("sequence.ctc_greedy", lambda *xs: sequence.ctc_greedy(*xs), [], [SCORES, FRAMES]),
    Sample(
        "sequence.ctc_beam_search",
        lambda *xs: sequence.ctc_beam_search(*xs, beam_width=4),
        [],
        [SCORES, FRAMES],
    ),
    Sample("sequence.ctc_align", lambda *xs: sequence.ctc_align(*xs), [], [SCORES, TARGETS, FRAMES, LENGTHS]),
    Sample(
        "sequence.lstm",
        lambda x, h, c, *rest: sequence.lstm(x, (h, c), *rest[:4], lengths=rest[4], gate_order="ifog"),
        [STEPS, STATE, normal(2, 5, seed=1), *weights(4)],
        [FRAMES],
    ),
    Sample(
        "sequence.lstm projected",
        lambda x, w, u, projection: sequence.lstm(x, None, w, u, weight_hr=projection),
        [STEPS[:3], normal(20, 3), normal(20, 4) / 2, normal(4, 5) / 2],
    ),
    Sample("sequence.gru", lambda x, *rest: sequence.gru(x, None, *rest, reverse=True), [STEPS, *weights(3)]),
    Sample("sequence.rnn", lambda *xs: sequence.rnn(*xs, recompute=True), [STEPS, STATE, *weights(1)]),
    Sample(
        "sequence.scan",
        lambda x, state, lengths: sequence.scan(running_sum, x, state, lengths=lengths),
        [STEPS, normal(2, 3)],
        [FRAMES],
        refused={"tf.function": "number of steps"},
    ),
]
