"""CTC workloads: the loss against PyTorch, and beam search against flashlight-text and pyctcdecode."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from benchmarks.dense import Engine
from benchmarks.workload import OURS, Arrays, Case, Command, Source, Workload, generator, normal

BEAM = 50
GOOD_ENOUGH = -7.026  # the mean log-probability that the peers' labels reach

Labels = Sequence[Sequence[int]]


def _random_batch(frames: int, batch: int, classes: int, length: int, source: Source) -> Arrays:
    batch = source.size(batch)
    targets = generator("targets").randint(1, classes, (batch, length))
    return {"x": normal("x", frames, batch, classes), "targets": targets}


def _loss(name: str, arrays: Arrays) -> Case:
    engine, (batch, length) = Engine(name), arrays["targets"].shape
    x = engine.tensor(arrays["x"], requires_grad=True)
    labels = engine.tensor(arrays["targets"]), [len(x)] * batch, [length] * batch

    def run() -> dict[str, object]:
        if name == OURS:
            loss = engine.root.sequence.ctc_loss(x, *labels, reduction="sum", from_logits=True)
        else:
            loss = engine.functional.ctc_loss(x.log_softmax(2), *labels, reduction="sum")
        return {"loss": loss, "gradient": engine.grad(loss, [x])[0]}

    return Case(run, dict)


def loss(frames: int, batch: int, classes: int, length: int, speedup: float) -> Workload:
    """Forward and backward from logits, since PyTorch's gradient is right only through its log-softmax."""
    inputs = partial(_random_batch, frames, batch, classes, length)
    libraries = {name: partial(_loss, name) for name in (OURS, "torch")}
    # PyTorch's float32 logarithms reach the thousands, which leaves its gradient three digits.
    return Workload(f"ctc_loss_{classes}_classes", inputs, libraries, speedup=speedup, tolerance=3e-3)


def _speech(source: Source) -> Arrays:
    with np.load(source.path("speech/emissions.npz")) as file:
        batch = source.size(len(file["log_probs"]))
        return {"x": file["log_probs"][:batch], "lengths": file["input_lengths"][:batch]}


def _utterances(arrays: Arrays) -> list[np.ndarray]:
    return [x[:length] for x, length in zip(arrays["x"], arrays["lengths"], strict=True)]


def _log_probability(frames: np.ndarray, label: Sequence[int]) -> float:
    """Of every path that spells `label`. The blank is class 0."""
    states = np.append(np.column_stack((np.zeros(len(label), int), label)), 0).astype(int)
    may_skip = np.append((0, 0), states)[:-2] != states
    reach = np.where(np.arange(-2, len(states)) == 0, 0.0, -np.inf)
    for scores in frames[:, states]:
        ways = reach[2:], reach[1:-1], np.where(may_skip, reach[:-2], -np.inf)
        reach[2:] = np.logaddexp.reduce(ways) + scores
    return np.logaddexp(*reach[-2:])


def _decoding(arrays: Arrays, decode: Callable[[], Labels]) -> Case:
    """Decoders settle close calls differently, so each must only find labels that are good enough."""

    def collect(labels: Labels) -> dict[str, float]:
        mean = np.mean(list(map(_log_probability, _utterances(arrays), labels)))
        return {f"mean log-probability up to {GOOD_ENOUGH}": min(mean, GOOD_ENOUGH)}

    return Case(decode, collect)


def _our_search(arrays: Arrays) -> Case:
    import nervure as nv

    nv.set_num_threads(1)  # as the peers have

    def decode() -> Labels:
        found = nv.sequence.ctc_beam_search(arrays["x"].swapaxes(0, 1), arrays["lengths"], beam_width=BEAM)
        return [labels[0, : lengths[0]].tolist() for labels, lengths, _ in zip(*found, strict=True)]

    return _decoding(arrays, decode)


def _flashlight(threshold: float, arrays: Arrays) -> Case:
    from flashlight.lib.text import decoder as flashlight

    options = flashlight.LexiconFreeDecoderOptions(
        beam_size=BEAM,
        beam_size_token=arrays["x"].shape[2],
        beam_threshold=threshold,
        lm_weight=0,
        sil_score=0,
        log_add=True,
        criterion_type=flashlight.CriterionType.CTC,
    )
    model, utterances = flashlight.ZeroLM(), _utterances(arrays)
    decoder = flashlight.LexiconFreeDecoder(options, model, 0, 0, [])  # the blank is its silence too

    def best(x: np.ndarray) -> list[int]:
        path = max(decoder.decode(x.ctypes.data, *x.shape), key=lambda found: found.score).tokens
        return [token for token, _ in groupby(path) if token]

    return _decoding(arrays, lambda: list(map(best, utterances)))


def _pyctcdecode(arrays: Arrays) -> Case:
    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    from pyctcdecode import build_ctcdecoder

    # It returns text and tidies the spaces in it, so each class is given a letter that is not a space.
    letters = ["", *(chr(ord("一") + c) for c in range(1, arrays["x"].shape[2]))]
    decoder, utterances = build_ctcdecoder(letters), _utterances(arrays)
    return _decoding(
        arrays, lambda: [list(map(letters.index, decoder.decode(x, beam_width=BEAM))) for x in utterances]
    )


def _nothing(source: Source) -> Arrays:
    return {}


def _digit_strips(arrays: Arrays) -> Command:
    return Command(["examples/digit_strips.py"], cold=True)


DECODERS = {
    OURS: _our_search,
    "flashlight": partial(_flashlight, 50),
    "flashlight/threshold_10": partial(_flashlight, 10),
    "pyctcdecode": _pyctcdecode,
}

WORKLOADS = [
    loss(800, 32, 32, 150, speedup=5),
    loss(200, 16, 5000, 40, speedup=2),
    Workload("ctc_beam_search", _speech, DECODERS, speedup=10, tolerance=1e-9),
    Workload("ctc_digit_strips_example", _nothing, {OURS: _digit_strips}, seconds=120),
]
