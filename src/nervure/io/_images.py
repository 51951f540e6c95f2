"""What every image reader returns, and the check of its labels."""

from typing import NamedTuple

import numpy as np

from nervure.io._files import File
from nervure.io._table import first


class Images(NamedTuple):
    """Images (N, C, H, W) as stored, their int64 labels (N,) or None, and the class names by label."""

    images: np.ndarray
    labels: np.ndarray | None
    class_names: list[str]


def checked_labels(file: File, labels: np.ndarray, classes: int, advice: str) -> np.ndarray:
    """`labels` (N,) as int64, all in [0, classes)."""
    if (outside := (labels < 0) | (labels >= classes)).any():
        at = first(outside)
        raise file.error(f"the label of image {at} is {labels[at]}, outside 0 to {classes - 1}; {advice}")
    return labels.astype(np.int64)
