"""What a run has done so far, and which of its epochs was best."""

import math
from typing import Any

from nervure.errors import ArgumentError
from nervure.io._checkpoint import to_host

_DIRECTIONS = {"loss": "min", "accuracy": "max", "iou": "max"}


class History(dict[str, list[float]]):
    """A list for each figure, with a value an epoch: "loss", each metric, their "val_" twins and "lr".

    Attributes:
        steps: The optimiser steps taken.
        skipped: How many of those changed nothing, because their float16 gradients overflowed.
        seconds: The time taken, over all resumed runs.
        best_epoch: The place in the lists of the epoch with the best monitored figure, or None.
        stopped: Why the run ended: "epochs", "patience", "callback", "max_steps" or "max_seconds".
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0
        self.skipped = 0
        self.seconds = 0.0
        self.best_epoch: int | None = None
        self.stopped: str | None = None

    @property
    def epochs(self) -> int:
        """The length of each list."""
        return len(self.get("loss", ()))


class Best:
    """Early stopping: the best value of one figure, and a copy of the weights that gave it."""

    def __init__(self, monitor: str, mode: str | None, min_delta: float) -> None:
        mode = mode or _DIRECTIONS.get(monitor.removeprefix("val_"))
        if mode not in ("min", "max"):
            raise ArgumentError(
                f"fit: say which way {monitor!r} improves with mode='min' or 'max', got {mode!r}."
            )
        self.monitor, self.sign, self.min_delta = monitor, 1 if mode == "max" else -1, min_delta
        self.score = -math.inf
        self.weights: dict[str, Any] | None = None

    def observe(self, history: History, model: Any) -> None:
        score = self.sign * history[self.monitor][-1]
        if score > self.score + self.min_delta:
            self.score, history.best_epoch = score, history.epochs - 1
            self.weights = {name: to_host(value).copy() for name, value in model.state_dict().items()}
