"""`nervure train`."""

import hashlib
import json
import time
import zlib
from contextlib import nullcontext
from typing import Any

import numpy as np

import nervure
from nervure._cli import _folder
from nervure._cli._output import result, say
from nervure._cli._plot import learning_curve
from nervure._cli._settings import Settings
from nervure._cli._task import Task, kind_of
from nervure._training import History, fit
from nervure._training._batches import evaluate
from nervure._training._engine import Engine
from nervure.errors import ArgumentError, FileError
from nervure.io._files import File
from nervure.io._read_images import holds_images


def train_file(path: str, reading: dict[str, Any], settings: Settings, out: str, **options: Any) -> None:
    if "test" in reading and settings.kind != "points":
        raise ArgumentError(f"--test does not apply to --model {settings.model}; its data holds the split")
    try:
        data = kind_of(settings.kind).read(path, reading)
    except FileError:
        if settings.kind == "graphs" and holds_images(File.at(path)):
            raise ArgumentError(f"{path} holds images; choose a model for images, such as lenet") from None
        if settings.kind != "points" and File.at(path).suffix in (".las", ".laz", ".ply", ".pcd"):
            raise ArgumentError(f"{path} is a point cloud; choose --model unet or pointnet2") from None
        raise
    train(path, data, reading, settings, out, **options)


def train(
    source: str,
    data: Any,
    reading: dict[str, Any],
    settings: Settings,
    out: str | None,
    *,
    max_seconds: float | None = None,
    as_json: bool,
    began: float,
) -> None:
    nervure.manual_seed(settings.seed)
    task = kind_of(settings.kind).prepare(source, data, settings)
    folder = None if out is None else _folder.Folder(out)
    with nullcontext() if folder is None else folder.claimed():
        for note in task.notes:
            say(note)
        checkpoint = _checkpoint_name(task, settings)
        path = None if folder is None else folder.file(checkpoint).shown
        if folder is not None and folder.has(checkpoint):
            say(f"Going on from {path}.")
        try:
            history = run(task, settings, path, max_seconds)
        except KeyboardInterrupt:
            if folder is not None and folder.has(checkpoint):
                say("The same command goes on from the last checkpoint.")
            raise
        test = _tested(task)
        title = f"{settings.model}: test accuracy {test['accuracy']:.4f}"
        title += f", mean IoU {test['miou']:.4f}" if "miou" in test else ""
        plot = None if folder is None else learning_curve(history, title)
        report = _report(source, settings, task, history, test, time.monotonic() - began)
        if folder is not None:
            metrics = {**report, "history": dict(history)}
            folder.write({**task.recipe, "reading": reading}, task.model, metrics, plot)
            if history.stopped == "max_seconds":
                say(f"Stopped at --max-seconds, after {history.steps:,} steps. The same command goes on.")
            else:
                folder.remove(checkpoint)
            say(f"Wrote the model{', the plot' if plot else ''} and the metrics to {out}.")
    if as_json:
        result(json.dumps(report))
    else:
        kept = "" if history.best_epoch is None else f", keeping epoch {history.best_epoch + 1}"
        result(f"{title} after {history.epochs} epochs{kept}, in {report['seconds']:.1f} s")


def run(task: Task, settings: Settings, checkpoint: str | None, max_seconds: float | None) -> History:
    return fit(
        task.model,
        task.train,
        validation=task.validation,
        loss=task.loss,
        metrics=task.metrics,
        epochs=settings.epochs,
        max_seconds=max_seconds,
        checkpoint=checkpoint,
        checkpoint_seconds=None if checkpoint is None else _interval(task.model),
        **task.fitting,
    )


def _tested(task: Task) -> dict[str, Any]:
    if callable(task.test):
        return task.test()
    test = evaluate(Engine("fit", task.model), task.test, {"loss": task.loss, **task.metrics})
    return {name: value if np.isfinite(value) else None for name, value in test.items()}


def _interval(model: Any) -> float:
    """The seconds between checkpoints. A larger model takes longer to write, so it is written less often."""
    return 2 + sum(parameter.numel() for parameter in model.parameters()) / 1e6


def _checkpoint_name(task: Task, settings: Settings) -> str:
    """A name that only the same training has, so that no other continues or overwrites it."""
    arrays = [*task.arrays, *(value.numpy() for value in task.model.state_dict().values())]
    sums = [(array.shape, zlib.crc32(np.ascontiguousarray(array).data)) for array in arrays]
    digest = hashlib.sha256(repr((_folder.VERSION, settings, sums)).encode()).hexdigest()
    return f"checkpoint-{digest[:12]}.safetensors"


def _report(
    source: str, settings: Settings, task: Task, history: History, test: dict[str, Any], seconds: float
) -> dict[str, Any]:
    kept = history.epochs - 1 if history.best_epoch is None else history.best_epoch
    return {
        "version": _folder.VERSION,
        "nervure": nervure.__version__,
        "model": settings.model,
        "data": source,
        **{f"test_{name}": value for name, value in test.items()},
        **{f"val_{name}": history[f"val_{name}"][kept] for name in ("loss", *task.metrics)},
        "seconds": round(seconds, 3),
        "epochs": history.epochs,
        "kept_epoch": kept + 1,
        "stopped": history.stopped,
        "split": task.split,
        "settings": {name: value for name, value in task.recipe["settings"].items() if value is not None},
    }
