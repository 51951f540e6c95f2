"""What a loss divides by, so that the ranks' means can be joined into the mean of the whole batch."""

from functools import partial
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure.io._checkpoint import to_host

_OF_CLASSES = ("cross_entropy", "nll_loss", "CrossEntropyLoss", "NLLLoss")


def divisor(loss: Any, target: Any, count: int) -> float:
    """The `count` of samples, but for a class loss the weight of the labels that it does not ignore."""
    function = loss.func if isinstance(loss, partial) else loss
    named = function if hasattr(function, "__name__") else type(function)
    known = named.__name__ in _OF_CLASSES and named.__module__.split(".")[0] in ("nervure", "torch")
    if not known or owner(target) is None or (labels := to_host(target)).dtype.kind not in "iu":
        return count
    given = loss.keywords if isinstance(loss, partial) else {}
    weight = given.get("weight", getattr(function, "weight", None))
    kept = labels[labels != given.get("ignore_index", getattr(function, "ignore_index", -100))]
    # A label that is out of range is for the loss to report.
    return (
        kept.size if weight is None else float(to_host(weight).take(kept, mode="clip").sum(dtype=np.float64))
    )
