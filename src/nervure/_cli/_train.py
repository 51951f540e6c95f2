"""`nervure train`."""

import hashlib
import json
import math
import os
import time
import zlib
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np

import nervure
from nervure import _ranks
from nervure._cli import _folder
from nervure._cli._features import runs
from nervure._cli._output import result, say
from nervure._cli._plot import learning_curve
from nervure._cli._settings import Settings, choose
from nervure._cli._task import Task, kind_of
from nervure._training import History, fit
from nervure._training._engine import Engine
from nervure._training._evaluation import evaluate
from nervure.errors import ArgumentError, FileError
from nervure.io._files import File
from nervure.io._read_images import holds_images


def train_file(
    path: str,
    reading: dict[str, Any],
    model: str | None,
    flags: dict[str, Any],
    out: str | None,
    **options: Any,
) -> None:
    """Without a `model`, the data must be a graph. Its content decides the task, unless the flags do."""
    settings = choose(model or "gcn", **flags)
    if "test" in reading and settings.kind != "points":
        raise ArgumentError(f"--test does not apply to --model {settings.model}; its data holds the split")
    try:
        data = kind_of(settings.model).read(path, reading)
    except FileError:
        if settings.kind == "graphs" and holds_images(File.at(path)):
            raise ArgumentError(f"{path} holds images; choose a model for images, such as lenet") from None
        if settings.kind != "points" and File.at(path).suffix in (".las", ".laz", ".ply", ".pcd"):
            raise ArgumentError(f"{path} is a point cloud; choose --model unet or pointnet2") from None
        raise
    if settings.kind == "graphs":
        from nervure._cli._graph_data import suited

        task, default = suited(data, settings)
        settings = choose(model or default, **{**flags, "task": task})
    if out is None:
        task = "-link" if settings.task == "link" else ""
        out = os.path.join("runs", f"{File.at(path).stem}-{settings.model}{task}")
    train(path, data, reading, settings, out, **options)


def train(
    source: str,
    data: Any,
    reading: dict[str, Any],
    settings: Settings,
    out: str | None,
    *,
    gpu: Any = None,
    max_seconds: float | None = None,
    as_json: bool,
    began: float,
) -> None:
    nervure.manual_seed(settings.seed)
    first = kind_of(settings.model, settings.task).prepare(source, data, settings)
    folder = None if out is None else _folder.Folder(out)
    written = None if _ranks.rank() else folder  # the other ranks' hosts need not see it
    with nullcontext() if written is None else written.claimed():
        for note in first.notes:
            say(note)
        deadline = None if max_seconds is None else time.monotonic() + max_seconds
        checkpoints, reports = [], []
        for task in chain([first], first.folds):
            # The checkpoint of a finished fold stays until the end, so that no fold is trained twice.
            checkpoints.append(_checkpoint_name(task, settings))
            task.move_to(gpu)
            history = _resumed(task, settings, folder, checkpoints[-1], deadline)
            reports.append(_report(source, settings, task, history, _tested(task)))
            if settings.folds:
                say(f"Fold {len(reports)} of {settings.folds}: {_figures(reports[-1])}")
            if history.stopped == "max_seconds":
                break
        title = f"{settings.model}: {_figures(reports[-1])}"
        plot = None if written is None else learning_curve(history, title, next(iter(task.metrics)))
        report = _over_folds(reports) if settings.folds else reports[0]
        report["seconds"] = round(time.monotonic() - began, 3)
        # Gathering a sharded model takes every rank.
        whole = folder is not None and hasattr(task.model, "whole_state")
        weights = task.model.whole_state() if whole else task.model
        if written is not None:
            metrics = {**report, "history": dict(history)}
            written.write({**task.recipe, "reading": reading}, weights, metrics, plot)
            if history.stopped == "max_seconds":
                say(f"Stopped at --max-seconds, after {history.steps:,} steps. The same command goes on.")
            else:
                for checkpoint in checkpoints:
                    written.remove(checkpoint)
            say(f"Wrote the model{', the plot' if plot else ''} and the metrics to {out}.")
    if as_json:
        result(json.dumps(report))
    elif settings.folds:
        spread = f"± {report['test_accuracy_std']:.4f} over {len(reports)} of {settings.folds} folds"
        result(f"{settings.model}: {_figures(report)} {spread}, in {report['seconds']:.1f} s")
    else:
        kept = "" if history.best_epoch is None else f", keeping epoch {history.best_epoch + 1}"
        result(f"{title} after {history.epochs} epochs{kept}, in {report['seconds']:.1f} s")


def _resumed(
    task: Task, settings: Settings, folder: _folder.Folder | None, checkpoint: str, deadline: float | None
) -> History:
    path = None if folder is None else folder.file(checkpoint).shown
    folder = None if _ranks.rank() else folder
    if folder is not None and folder.has(checkpoint):
        say(f"Going on from {path}.")
    try:
        return run(task, settings, path, None if deadline is None else max(0.0, deadline - time.monotonic()))
    except KeyboardInterrupt:
        if folder is not None and folder.has(checkpoint):
            say("The same command goes on from the last checkpoint.")
        raise


def run(
    task: Task, settings: Settings, checkpoint: str | None, max_seconds: float | None, progress: bool = True
) -> History:
    return fit(
        task.model,
        task.train,
        validation=task.validation,
        loss=task.loss,
        metrics=task.metrics,
        epochs=settings.epochs,
        precision=settings.precision,
        max_seconds=max_seconds,
        checkpoint=checkpoint,
        checkpoint_seconds=None if checkpoint is None else _interval(task.model),
        progress=progress,
        **task.fitting,
    )


def _tested(task: Task) -> dict[str, Any]:
    if callable(task.test):
        test = task.test()
    else:
        test = evaluate(Engine("fit", task.model), task.test, {"loss": task.loss, **task.metrics})
    return {name: None if isinstance(x, float) and not np.isfinite(x) else x for name, x in test.items()}


def _interval(model: Any) -> float:
    """The seconds between checkpoints. A larger model takes longer to write, so it is written less often."""
    return 2 + sum(parameter.numel() for parameter in model.parameters()) / 1e6


def _checkpoint_name(task: Task, settings: Settings) -> str:
    """A name that only the same training has, so that no other continues or overwrites it."""
    arrays = [*task.arrays, *(value.numpy() for value in task.model.state_dict().values())]
    sums = [(array.shape, _checksum(np.atleast_1d(array))) for array in arrays]
    mixed = () if settings.precision == "float32" else (settings.precision,)
    digest = hashlib.sha256(repr((_folder.VERSION, settings, sums, *mixed)).encode()).hexdigest()
    if len(set(digests := _ranks.all_gather(digest))) > 1:  # each rank has a partition of the data
        digest = hashlib.sha256("".join(digests).encode()).hexdigest()
    return f"checkpoint-{digest[:12]}.safetensors"


def _checksum(array: np.ndarray) -> int:
    total = 0
    for rows in runs(len(array), math.prod(array.shape[1:])):
        total = zlib.crc32(np.ascontiguousarray(array[rows]).data, total)
    return total


def _figures(report: dict[str, Any]) -> str:
    titles = {"test_accuracy": "test accuracy", "test_auc": "test AUC", "test_miou": "mean IoU"}
    return ", ".join(f"{title} {report[name]:.4f}" for name, title in titles.items() if name in report)


def _over_folds(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """The last fold's report with the mean of each figure, and the figures of every fold."""
    names = [name for name in reports[0] if name.startswith(("test_", "val_"))]
    values = {name: [report[name] for report in reports] for name in names}
    return {
        **reports[-1],
        **{name: None if None in each else float(np.mean(each)) for name, each in values.items()},
        "test_accuracy_std": float(np.std(values["test_accuracy"])),
        "folds": [{name: report[name] for name in (*names, "epochs", "kept_epoch")} for report in reports],
    }


def _report(
    source: str, settings: Settings, task: Task, history: History, test: dict[str, Any]
) -> dict[str, Any]:
    kept = history.epochs - 1 if history.best_epoch is None else history.best_epoch
    return {
        "version": _folder.VERSION,
        "nervure": nervure.__version__,
        "model": settings.model,
        "data": source,
        **{f"test_{name}": value for name, value in test.items()},
        **{f"val_{name}": history[f"val_{name}"][kept] for name in ("loss", *task.metrics)},
        "epochs": history.epochs,
        "kept_epoch": kept + 1,
        "stopped": history.stopped,
        "split": task.split,
        "settings": {name: value for name, value in task.recipe["settings"].items() if value is not None},
    }
