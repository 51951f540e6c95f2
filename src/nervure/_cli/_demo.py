"""`nervure demo`."""

from typing import Any

import numpy as np

from nervure._cli._settings import Settings
from nervure._cli._train import train
from nervure.errors import ArgumentError, MissingExtraError
from nervure.io._graph_data import GraphData

_NEIGHBOURS = 8


def demo(settings: Settings, out: str | None, **options: Any) -> None:
    """Train on scikit-learn's 8 × 8 digits, each joined to those that look most like it."""
    if settings.kind != "graphs":
        raise ArgumentError(f"the demo is a graph, and {settings.model} is a model for {settings.kind}")
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise MissingExtraError(
            "the demo's data comes with scikit-learn: pip install 'nervure[demo]'"
        ) from None
    pixels, digit = load_digits(return_X_y=True)
    # The pixels are small integers, so the distances are exact, and ties fall the same way on any machine.
    distance = (pixels**2).sum(axis=1) - 2 * pixels @ pixels.T
    nearest = np.argsort(distance, axis=1, kind="stable")[:, 1 : _NEIGHBOURS + 1]
    ids = np.arange(len(digit))
    pairs = np.stack([nearest.ravel(), ids.repeat(_NEIGHBOURS)])
    src, dst = np.unique(np.hstack([pairs, pairs[::-1]]), axis=1)
    data = GraphData(src, dst, {"id": ids, "feat": pixels.astype(np.float32)})
    data.set_labels(digit.astype(np.int64), list("0123456789"))
    train("handwritten digits", data, {}, settings, out, **options)
