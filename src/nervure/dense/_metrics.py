"""Scores of a classifier. None has a gradient."""

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import FLOAT64, INT64, Array, Cost, Op, Spec, op
from nervure._runtime.precision import is_float
from nervure.dense._checks import as_label, check_given, check_labels, check_mask, check_whole
from nervure.dense._cpu.selection import extreme
from nervure.errors import ArgumentError, DTypeError

_MOST_CLASSES = {"iou": 1 << 24, "confusion_matrix": 1 << 14}


def _check(caller: str, input: Spec, target: Spec, mask: Spec | None) -> None:
    if not is_float(input.dtype):
        samples = input.shape
    elif input.ndim >= 2 and input.shape[1] > 0:
        samples = (input.shape[0], *input.shape[2:])
    else:
        raise ArgumentError(
            f"{caller}: input must be scores (N, C, ...) or integer labels, "
            f"got {input.dtype} of shape {input.shape}."
        )
    for name, array in (("input", input), ("target", target)):
        if array.dtype.kind not in "biu" and not is_float(array.dtype):
            raise DTypeError(f"{caller}: {name} must hold real numbers, got {array.dtype}.")
    soft = is_float(target.dtype)
    if target.shape != (input.shape if soft else samples) or (soft and not is_float(input.dtype)):
        raise ArgumentError(
            f"{caller}: for an input of shape {input.shape}, target must be integer labels "
            f"of shape {samples}, got {target.dtype} of shape {target.shape}."
        )
    check_mask(caller, mask, samples)


def _best(scores: np.ndarray) -> np.ndarray:
    classes = np.empty((len(scores), *scores.shape[2:]), INT64)
    extreme(classes, scores, caller="argmax", axis=1)
    return classes


def _pairs(
    caller: str,
    input: np.ndarray,
    target: np.ndarray,
    mask: np.ndarray | None,
    ignored: int,
    classes: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the true label of each sample that is kept."""
    predicted, true = (_best(x) if is_float(x.dtype) else x for x in (input, target))
    kept = true != ignored if mask is None else (true != ignored) & mask
    if classes is not None:
        check_labels(caller, "target", true, kept, classes)
        if not is_float(input.dtype):
            check_labels(caller, "input", predicted, kept, classes)
    return predicted[kept].astype(np.int64, copy=False), true[kept].astype(np.int64, copy=False)


def _accuracy_cpu(
    out: np.ndarray,
    input: np.ndarray,
    target: np.ndarray,
    mask: np.ndarray | None,
    *,
    ignore_index: int,
    mean: bool,
) -> None:
    classes = input.shape[1] if is_float(input.dtype) else None
    predicted, true = _pairs("accuracy", input, target, mask, ignore_index, classes)
    hits = np.count_nonzero(predicted == true)
    out[()] = hits if not mean else hits / true.size if true.size else np.nan


@op(cpu=_accuracy_cpu, gpu="metrics.label_hits", strided=True, half=("input",))
def label_hits(input: Spec, target: Spec, mask: Spec | None, *, ignore_index: int, mean: bool) -> Spec:
    _check("accuracy", input, target, mask)
    return Spec((), FLOAT64 if mean else INT64)


def _tally_cpu(
    out: np.ndarray, input: np.ndarray, target: np.ndarray, mask: np.ndarray | None,
    *, caller: str, ignore_index: int, classes: int,
) -> None:  # fmt: skip
    predicted, true = _pairs(caller, input, target, mask, ignore_index, len(out))
    if caller == "confusion_matrix":
        out.fill(0)
        np.add.at(out.reshape(-1), true * len(out) + predicted, 1)
        return
    both, *each = (np.bincount(x, minlength=len(out)) for x in (true[predicted == true], true, predicted))
    with np.errstate(invalid="ignore"):
        np.divide(both, sum(each) - both, out)


@op(cpu=_tally_cpu, gpu="metrics.label_tally", strided=True, half=("input",))
def label_tally(
    input: Spec, target: Spec, mask: Spec | None, *, caller: str, ignore_index: int, classes: int
) -> Spec:
    """`classes` is -1 if it is to come from the scores."""
    _check(caller, input, target, mask)
    if is_float(input.dtype):
        if classes not in (-1, input.shape[1]):
            raise ArgumentError(
                f"{caller}: num_classes is {classes}, but input has scores for {input.shape[1]}."
            )
        classes = input.shape[1]
    if not 1 <= classes <= _MOST_CLASSES[caller]:
        given = None if classes == -1 else classes
        raise ArgumentError(f"{caller}: num_classes must be from 1 to {_MOST_CLASSES[caller]}, got {given}.")
    return Spec((classes,), FLOAT64) if caller == "iou" else Spec((classes, classes), INT64)


@label_hits.cost
@label_tally.cost
def _(input: np.ndarray) -> Cost:
    return Cost(input.size)


def _run(caller: str, declared: Op, input: Array, target: Array, mask: Array | None, options: dict) -> Array:
    check_given(caller, input, target)
    bridge = bridge_of(caller, input=input, target=target, mask=mask)
    return bridge.run(declared, (bridge.detach(input), bridge.detach(target), mask), options)


@hosted
def accuracy(
    input: Array,
    target: Array,
    *,
    ignore_index: int = -100,
    mask: Array | None = None,
    reduction: str = "mean",
) -> Array:
    """The share of samples whose predicted class is their label, as a float64 scalar. NaN if none is kept.

    Args:
        input: Scores (N, C, ...), of which `argmax` is the prediction, or predicted integer labels (N, ...).
        target: Integer labels (N, ...), or one-hot rows or probabilities in the shape of the scores.
        ignore_index: Samples with this label are left out.
        mask: Booleans (N, ...). Samples where it is false are left out.
        reduction: "sum" gives the number of right predictions instead, as an int64 scalar.
    """
    if reduction not in ("mean", "sum"):
        raise ArgumentError(f"accuracy: reduction must be 'mean' or 'sum', got {reduction!r}.")
    ignore_index = as_label("accuracy", "ignore_index", ignore_index)
    options = {"ignore_index": ignore_index, "mean": reduction == "mean"}
    return _run("accuracy", label_hits, input, target, mask, options)


def _tally(
    caller: str, input: Array, target: Array, classes: int | None, ignored: int, mask: Array | None
) -> Array:
    if classes is not None:
        check_whole(caller, "num_classes", classes)
    ignored = as_label(caller, "ignore_index", ignored)
    options = {"caller": caller, "ignore_index": ignored, "classes": -1 if classes is None else classes}
    return _run(caller, label_tally, input, target, mask, options)


@hosted
def confusion_matrix(
    input: Array,
    target: Array,
    num_classes: int | None = None,
    *,
    ignore_index: int = -100,
    mask: Array | None = None,
) -> Array:
    """Counts (C, C) in int64: row i, column j is the number of samples with label i and prediction j.

    The arguments are those of `accuracy`. `num_classes`, at most 16,384, is needed if `input` holds labels.
    """
    return _tally("confusion_matrix", input, target, num_classes, ignore_index, mask)


@hosted
def iou(
    input: Array,
    target: Array,
    num_classes: int | None = None,
    *,
    ignore_index: int = -100,
    mask: Array | None = None,
) -> Array:
    """Each class's intersection over union, (C,) in float64. NaN for a class that is in neither argument.

    The arguments are those of `accuracy`. `num_classes` is needed if `input` holds labels.
    """
    return _tally("iou", input, target, num_classes, ignore_index, mask)
