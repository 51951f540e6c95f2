"""`fit`: its arguments and their checks."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

from nervure import _ranks
from nervure._training._batches import Figure, check_batches
from nervure._training._engine import Engine
from nervure._training._history import Best, History
from nervure._training._joint_run import JointRun
from nervure._training._run import Run, is_a
from nervure._training._scaling import LossScale
from nervure.errors import ArgumentError, DTypeError


def fit(
    model: Any,
    batches: Iterable[Any],
    *,
    loss: Figure,
    optimizer: Any,
    epochs: int | None = None,
    validation: Iterable[Any] | None = None,
    metrics: Mapping[str, Figure] | Sequence[Figure] | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    mode: str | None = None,
    min_delta: float = 0.0,
    scheduler: Any = None,
    scheduler_interval: str | None = None,
    clip_norm: float | None = None,
    precision: str = "float32",
    callbacks: Sequence[Callable[[History], Any]] = (),
    max_steps: int | None = None,
    max_seconds: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_steps: int | None = None,
    checkpoint_seconds: float | None = None,
    progress: bool = True,
    distributed: bool = True,
    sync_batch_norm: bool = True,
) -> History:
    """Train a built-in model with `nervure.optim`, or a PyTorch one with `torch.optim`.

    Args:
        model: Trained in place. A loss that is NaN or infinite raises at once. If it is on a GPU, batches
            that are not are copied there at each step.
        batches: Yields `(inputs, target)` or `(inputs, target, mask)` afresh for each epoch. `inputs` is the
            model's argument, or a tuple of them. `mask`, booleans (N,) or ids, picks the rows of the output
            (N, ...) and of the target (N, ...) that count.
        loss: `loss(output, target)` gives the mean over the batch. Several ranks weigh theirs by their rows,
            or by their labels if it is `cross_entropy`, `nll_loss`, their layer or a `partial` of them.
        optimizer: Holds the model's parameters.
        epochs: The epochs in all, resumed ones included. By default 1, or no limit beside `max_steps` or
            `max_seconds`.
        validation: Batches that are measured after each epoch, in eval mode.
        metrics: Functions like `loss`, in a dict by name or in a list.
        patience: Stop after this many epochs in which `monitor` has not improved by over `min_delta`.
        monitor: A key of the history; by default "val_loss", or "loss" without validation. With `monitor` or
            `patience`, the model ends with the weights of the best epoch.
        mode: "min" or "max": which way `monitor` improves. It is known for "loss", "accuracy" and "iou".
        min_delta: See `patience`.
        scheduler: A learning-rate schedule. `ReduceLROnPlateau` is given `monitor`.
        scheduler_interval: "step" or "epoch". By default "step" for a cyclic schedule, and otherwise "epoch".
        clip_norm: The largest joint norm of the gradients.
        precision: "bfloat16" or "float16" runs the model under autocast. Its parameters stay float32, and the
            loss and the metrics are given float32. "float16" also scales the loss, and skips the update of a
            step whose gradients overflow.
        callbacks: Each is called with the history after every epoch, and returns True to stop.
        max_steps: The most optimiser steps in all, resumed ones included.
        max_seconds: Stop after the step during which this call has run so long.
        checkpoint: A file that is written after every epoch and at a limit. If it exists, the run continues
            from it, to the same bits as an unbroken run.
        checkpoint_steps: Also write the checkpoint after every so many steps.
        checkpoint_seconds: Write the checkpoint every so many seconds and at the end, not after every epoch.
        progress: Show a bar if standard error is a terminal.
        distributed: Under `torchrun`, every rank makes this call and they train one model together: each
            batch is cut among them, unless its source has the attribute `sharded = True`. With False, this
            process trains alone.
        sync_batch_norm: On several ranks, batch norms use the statistics of the whole batch, as in one
            process. With False each uses its rank's samples, which saves two exchanges a layer and step.
    """
    began = time.monotonic()
    engine = Engine("fit", model, precision)
    engine.check_optimizer(optimizer)
    engine.check_master_weights()
    _check_numbers(Integral, 0, epochs=epochs, max_steps=max_steps)
    _check_numbers(Integral, 1, patience=patience, checkpoint_steps=checkpoint_steps)
    _check_numbers(Real, 0, min_delta=min_delta, clip_norm=clip_norm, max_seconds=max_seconds)
    _check_numbers(Real, 0, checkpoint_seconds=checkpoint_seconds)
    for name, value in (("checkpoint_steps", checkpoint_steps), ("checkpoint_seconds", checkpoint_seconds)):
        if value is not None and checkpoint is None:
            raise ArgumentError(f"fit: {name} needs a checkpoint path.")
    if epochs is None and max_steps is None and max_seconds is None:
        epochs = 1
    for name, source in (("batches", batches), ("validation", [] if validation is None else validation)):
        check_batches(name, source)
        if isinstance(source, Iterator) and (epochs or 0) > 1:
            raise ArgumentError(
                f"fit: {name} is an iterator, which one epoch uses up. Pass a list or a loader."
            )
    named = _named(metrics)
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    for name, function in (("loss", loss), *named.items(), *(("a callback", f) for f in callbacks)):
        if not callable(function) or isinstance(function, type):
            raise DTypeError(f"fit: {name} must be a function, got {function!r}.")

    names = ["loss", *named]
    names += [] if validation is None else [f"val_{name}" for name in names]
    watched = monitor or ("loss" if validation is None else "val_loss")
    if watched not in names:
        raise ArgumentError(f"fit: monitor must be one of {', '.join(names)}; got {watched!r}.")
    joint = distributed and _ranks.world_size() > 1
    make: Callable[..., Run] = partial(JointRun, sync_batch_norm=sync_batch_norm) if joint else Run
    run = make(
        engine=engine,
        batches=batches,
        length=_length(batches),
        validation=validation,
        loss=loss,
        metrics=named,
        names=names,
        optimizer=optimizer,
        scheduler=scheduler,
        scheduler_interval=_interval(scheduler, scheduler_interval, optimizer),
        monitor=watched,
        best=Best(watched, mode, min_delta) if monitor or patience else None,
        clip_norm=clip_norm,
        scale=LossScale() if precision == "float16" else None,
        callbacks=callbacks,
        checkpoint_steps=checkpoint_steps,
        checkpoint_seconds=checkpoint_seconds,
        epochs=_limit(epochs),
        patience=_limit(patience),
        max_steps=_limit(max_steps),
        deadline=began + _limit(max_seconds),
    )
    return run.start(checkpoint, progress)


def _limit(value: float | None) -> float:
    return math.inf if value is None else value


def _check_numbers(kind: type, least: int, **values: Any) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, kind) and least <= value):  # type: ignore[operator]
            noun = "an integer" if kind is Integral else "a number"
            raise ArgumentError(f"fit: {name} must be {noun} of {least} or more, got {value!r}.")


def _length(batches: Any) -> int | None:
    try:
        return len(batches)
    except TypeError:  # PyTorch's loader has __len__ even over a stream
        return None


def _named(metrics: Any) -> dict[str, Figure]:
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        functions = [metrics] if callable(metrics) or isinstance(metrics, str) else metrics or ()
        pairs = [(getattr(function, "__name__", "a metric"), function) for function in functions]
    names = [name for name, _ in pairs]
    for name in names:
        if (
            not isinstance(name, str)
            or name in ("loss", "lr")
            or name.startswith("val_")
            or names.count(name) > 1
        ):
            raise ArgumentError(
                f"fit: {name!r} is taken or cannot name a metric. Pass metrics as a dict by name."
            )
    return dict(pairs)


def _interval(scheduler: Any, interval: str | None, optimizer: Any) -> str:
    if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
        raise ArgumentError(
            f"fit: scheduler must be a schedule of this optimizer, got {type(scheduler).__name__}."
        )
    allowed = ("epoch",) if is_a(scheduler, "ReduceLROnPlateau") else ("step", "epoch")
    if interval not in (None, *allowed):
        raise ArgumentError(
            f"fit: scheduler_interval must be {' or '.join(map(repr, allowed))}, got {interval!r}."
        )
    return interval or ("step" if is_a(scheduler, "OneCycleLR") or is_a(scheduler, "CyclicLR") else "epoch")
