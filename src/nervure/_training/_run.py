"""The training loop and its state."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nervure._training._batches import Figure, Means, means_of, measure, number, run_batch
from nervure._training._checkpoint import Checkpoint
from nervure._training._draws import Draws
from nervure._training._engine import Engine
from nervure._training._epochs import after
from nervure._training._history import Best, History
from nervure._training._progress import Bar
from nervure._training._scaling import LossScale
from nervure.errors import ArgumentError, NervureError
from nervure.io._checkpoint import to_host


def is_a(scheduler: Any, name: str) -> bool:
    """Whether `scheduler` is of the class `name`, ours or PyTorch's."""
    return any(kind.__name__ == name for kind in type(scheduler).__mro__)


@dataclass
class Run:
    """A run in one process. `JointRun` overrides what several ranks must do together."""

    engine: Engine
    batches: Any
    length: int | None
    validation: Any
    loss: Figure
    metrics: dict[str, Figure]
    names: list[str]
    optimizer: Any
    scheduler: Any
    scheduler_interval: str
    monitor: str
    best: Best | None
    clip_norm: float | None
    scale: LossScale | None
    callbacks: Sequence[Callable[[History], Any]]
    checkpoint_steps: int | None
    checkpoint_seconds: float | None
    epochs: float
    patience: float
    max_steps: float
    deadline: float

    history: History = field(default_factory=History)
    means: Means = field(default_factory=Means)  # of the epoch under way
    position: int = 0  # its batches that have been used
    stepped: bool = False  # in this call
    rate: float = 0.0  # of the latest step
    clock: float = field(default_factory=time.monotonic)
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        self.draws = Draws(self.engine.torch)

    @property
    def ranks(self) -> int:
        return 1

    @property
    def sharded(self) -> bool:
        """Whether each rank has data or weights that no other number of ranks could go on with."""
        return False

    def parameters(self) -> list[Any]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def start(self, path: Any, progress: bool) -> History:
        """Train, from the checkpoint at `path` if there is one."""
        if path is not None:
            self.checkpoint = Checkpoint(path, self)
            self.checkpoint.resume()
        try:
            return self._train(
                Bar(progress, int(self.epochs) if self.epochs < math.inf else None, self.length)
            )
        finally:
            self.checkpoint = None  # it points back here, and a cycle would keep the model's memory

    def _train(self, bar: Bar) -> History:
        history, checkpoint = self.history, self.checkpoint
        with bar, self.engine.mode(True):
            reason = self._finished() or self._spent()
            while reason is None:
                if self._epoch(bar):
                    self._end_epoch(bar)
                    answers = [callback(history) for callback in self.callbacks]
                    asked = self._anyone(any(answer is True for answer in answers))
                    reason = "callback" if asked else self._finished() or self._spent()
                else:
                    reason = self._spent()
                if checkpoint and (reason or self.checkpoint_seconds is None or self._due()):
                    checkpoint.write()
            self._wind_up(bar)
        if self.best is not None and self.best.weights is not None:
            self.engine.model.load_state_dict(self.engine.tensors(self.best.weights))
        self.tick()
        history.stopped = reason
        return history

    def _wind_up(self, bar: Bar) -> None:
        self.check_weights()
        if self.means.count:  # part of an epoch is reported, but the checkpoint goes on from inside it
            self._record(bar)

    def _anyone(self, wish: bool) -> bool:
        return wish

    def _everywhere(self, finite: bool) -> bool:
        return finite

    def tick(self) -> None:
        """Bring `history.seconds` up to date."""
        before, self.clock = self.clock, time.monotonic()
        self.history.seconds += self.clock - before

    def _finished(self) -> str | None:
        done, best = self.history.epochs, self.history.best_epoch
        if done - (0 if best is None else best + 1) >= self.patience:
            return "patience"
        return "epochs" if done >= self.epochs else None

    def _spent(self) -> str | None:
        if self.history.steps >= self.max_steps:
            return "max_steps"
        # Every call takes a step, so that runs that are cut short again and again still get to the end.
        return "max_seconds" if self.stepped and self._late() else None

    def _late(self) -> bool:
        return time.monotonic() >= self.deadline

    def _overdue(self) -> bool:
        store, seconds = self.checkpoint, self.checkpoint_seconds
        return store is not None and seconds is not None and time.monotonic() - store.written >= seconds

    def _due(self) -> bool:
        steps = self.checkpoint_steps
        return (steps is not None and self.history.steps % steps == 0) or self._overdue()

    def remaining(self) -> Iterator[Any]:
        """The batches that this epoch has yet to use."""
        return after(self.batches, self.position)

    def _epoch(self, bar: Bar) -> bool:
        """Train to the end of the epoch or to a limit, and say whether it was the end."""
        checkpoint = self.checkpoint
        for batch in self.remaining() if checkpoint is None else checkpoint.start_epoch():
            stepped = self._step(batch, bar)
            self.position += 1
            if not stepped or self.position == self.length:
                continue
            if self._spent():
                return False
            if checkpoint and self._due():
                checkpoint.write()
        if not self.means.count:
            raise ArgumentError(
                f"fit: batches gave no samples in epoch {self.history.epochs + 1}. Is it empty or used up?"
            )
        return True

    def _step(self, batch: Any, bar: Bar) -> bool:
        self.optimizer.zero_grad()
        output, target, count = run_batch(self.engine, batch)
        if not count:
            return False
        loss = self.loss(output, target)
        if not math.isfinite(value := number("loss", loss)):
            raise self._diverged(f"the loss is {value}", self.history.steps + 1)
        self._check_gradient(loss)
        with self.engine.no_grad():
            figures = {"loss": value, **measure(self.metrics, output, target)}
        del output
        (loss if self.scale is None else loss * self.scale.factor).backward()
        self._update(figures, count, bar)
        return True

    def _check_gradient(self, loss: Any) -> None:
        if not getattr(loss, "requires_grad", False):
            raise ArgumentError(
                "fit: the loss has no gradient. Compute it from the output, outside no_grad()."
            )

    def _update(self, figures: dict[str, float], count: int, bar: Bar) -> None:
        self._temper_gradients()
        self.means.add(figures, count)
        self.rate = float(self.optimizer.param_groups[0]["lr"])
        self.optimizer.step()
        if self.scheduler is not None and self.scheduler_interval == "step":
            self.scheduler.step()
        self.history.steps += 1
        self.stepped = True
        bar.show(self.history.epochs, self.position + 1, figures)

    def _temper_gradients(self) -> None:
        parameters = self.parameters()
        if self.scale is not None and not self.scale.unscale(parameters, self._everywhere):
            if self.scale.exhausted:
                raise self._diverged("the gradients are not finite at any loss scale", self.history.steps + 1)
            self.optimizer.zero_grad()  # a parameter with no gradient is left alone, and so is its state
            self.history.skipped += 1
        elif self.clip_norm is not None:
            self._clip(parameters, self.clip_norm)

    def _clip(self, parameters: list[Any], limit: float) -> None:
        self.engine.clip(parameters, limit)

    def _validated(self) -> dict[str, float]:
        return means_of(self.engine, self.validation, {"loss": self.loss, **self.metrics}).result()

    def _record(self, bar: Bar) -> None:
        row = {**self.means.result(), "lr": self.rate}
        if self.validation is not None:
            found = self._validated()
            if not found:
                raise ArgumentError("fit: validation gave no samples. Is it empty or used up?")
            if not math.isfinite(found["loss"]):
                raise self._diverged(f"the validation loss is {found['loss']}", self.history.steps)
            row.update({f"val_{name}": value for name, value in found.items()})
        for name, value in row.items():
            self.history.setdefault(name, []).append(value)
        if self.best is not None:
            self.best.observe(self.history, self.engine.model)
        self.means, self.position = Means(), 0
        bar.show(self.history.epochs, 0, row)

    def _end_epoch(self, bar: Bar) -> None:
        self._record(bar)
        if is_a(self.scheduler, "ReduceLROnPlateau"):
            self.scheduler.step(self.history[self.monitor][-1])
        elif self.scheduler is not None and self.scheduler_interval == "epoch":
            self.scheduler.step()

    def check_weights(self) -> None:
        """A finite loss can have a gradient that is not, and the next loss would show it too late."""
        for name, parameter in self.engine.model.named_parameters():
            if parameter.requires_grad and not np.isfinite(to_host(parameter)).all():
                raise self._diverged(f"the parameter {name!r} is not finite", self.history.steps)

    def _diverged(self, what: str, step: int) -> NervureError:
        epoch = self.history.epochs + (step > self.history.steps or self.position > 0)
        narrow = "" if self.scale is None else " float16 overflows above 65504, and bfloat16 does not."
        return NervureError(
            f"fit: {what} at epoch {epoch}, step {step}. Look for NaN in the data, lower the learning rate "
            f"or set clip_norm.{narrow}"
        )
