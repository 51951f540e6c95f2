"""The models that the command trains, with their default settings."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from nervure._cli._output import flag
from nervure.errors import ArgumentError


@dataclass(frozen=True)
class Settings:
    """All that decides a run, beside its data. None marks what does not apply to a model."""

    model: str
    kind: str
    epochs: int
    lr: float
    weight_decay: float  # -1 leaves it to the amount of training data
    dropout: float | None = None
    hidden: int | None = None  # 0 leaves it to the number of classes
    layers: int | None = None
    patience: int | None = None  # 0 leaves it to the steps in an epoch
    directed: bool | None = None
    batch_size: int | None = None
    augment: bool | None = None
    weights: str | None = None
    voxel_size: float | None = None  # 0: from the spacing of the points
    task: str | None = None  # "" leaves it to the data
    fanouts: tuple[int, ...] | None = None  # (): the whole graph in every step
    folds: int | None = None  # 0: one split
    seed: int = 0
    precision: str = field(default="float32", repr=False)  # the repr names checkpoints, older ones too


def _graph(model: str, epochs: int, lr: float, dropout: float, patience: int) -> Settings:
    whole: dict[str, Any] = {"directed": False, "batch_size": 0, "task": "", "fanouts": (), "folds": 0}
    return Settings(model, "graphs", epochs, lr, 5e-4, dropout, 0, 2, patience, **whole)


def _image(model: str, lr: float, **others: Any) -> Settings:
    return Settings(model, "images", 10, lr, 0.05, batch_size=128, augment=True, **others)


def _points(model: str, epochs: int, hidden: int, batch_size: int) -> Settings:
    sizes: dict[str, Any] = {"hidden": hidden, "layers": 4, "batch_size": batch_size, "voxel_size": 0.0}
    return Settings(model, "points", epochs, 0.01, 0.05, augment=True, **sizes)


MODELS = {
    settings.model: settings
    for settings in (
        _graph("gcn", 100, 0.03, 0.5, 50),
        _graph("sage", 100, 0.03, 0.5, 50),
        _graph("gat", 150, 0.02, 0.6, 50),
        _graph("gatv2", 150, 0.02, 0.6, 50),
        _graph("gin", 100, 0.01, 0.5, 50),
        _graph("rgcn", 100, 0.01, 0.5, 50),
        _image("mlp", 3e-3, dropout=0.1, hidden=256, layers=3),
        _image("lenet", 5e-3),
        _image("alexnet", 1e-3, dropout=0.5),
        *(_image(f"vgg{depth}", 1e-3, dropout=0.5) for depth in (11, 13, 16, 19)),
        *(_image(f"resnet{depth}", 3e-3, weights="") for depth in (18, 34, 50, 101, 152)),
        _points("unet", 100, 16, 4),
        _points("pointnet2", 40, 32, 4),
    )
}


PRECISIONS = ("float32", "bfloat16", "float16")
TASKS = {"node": "graphs", "graph": "graph_sets", "link": "links"}  # with the module of each
_BY_TASK: dict[str, dict[str, Any]] = {
    "graph": {"epochs": 100, "lr": 0.003, "weight_decay": 0.0, "dropout": 0.5, "layers": 3, "batch_size": 32},
    "link": {"epochs": 200, "lr": 0.01, "weight_decay": 0.0, "dropout": 0.2},
}
_SAMPLED = {"epochs": 200, "lr": 0.01, "weight_decay": -1, "patience": 0, "batch_size": 1024}


def choose(model: str, **flags: Any) -> Settings:
    """The defaults of `model`, changed by the flags that are not None."""
    name = model.lower().replace("-", "").replace("_", "")
    name = {"graphsage": "sage", "vgg": "vgg11", "resnet": "resnet18"}.get(name, name)
    if name not in MODELS:
        raise ArgumentError(f"unknown model {model!r}; --model is one of {', '.join(MODELS)}")
    given = {key: value for key, value in flags.items() if value is not None}
    if (precision := given.get("precision", "float32")) not in PRECISIONS:
        raise ArgumentError(f"unknown precision {precision!r}; --precision is one of {', '.join(PRECISIONS)}")
    for key in given:
        if getattr(MODELS[name], key) is None:
            raise ArgumentError(f"{flag(key)} does not apply to --model {name}")
    return replace(MODELS[name], **(_for_graphs(given) if MODELS[name].kind == "graphs" else given))


def _for_graphs(given: dict[str, Any]) -> dict[str, Any]:
    """The flags over the defaults of their task. What depends on an unknown task is left for a later call."""
    task, fanouts = given.get("task", "graph" if "folds" in given else ""), given.get("fanouts")
    if task and task not in TASKS:
        raise ArgumentError(f"unknown task {task!r}; --task is one of {', '.join(TASKS)}")
    if "folds" in given and task != "graph":
        raise ArgumentError(f"--folds divides a set of graphs, so it does not apply to --task {task}")
    if fanouts and task == "graph":
        raise ArgumentError("--fanouts samples one large graph; a set of graphs is batched by --batch-size")
    if "batch_size" in given and not fanouts and task in ("node", "link"):
        raise ArgumentError(
            "--batch-size needs --fanouts, such as 10,10; without it a step is the whole graph"
        )
    if fanouts and given.get("layers", len(fanouts)) != len(fanouts):
        raise ArgumentError(
            f"--fanouts has a number for each layer, so {len(fanouts)} do not fit --layers {given['layers']}"
        )
    sampled = {**_SAMPLED, "layers": len(fanouts)} if fanouts else {}
    return {**sampled, **_BY_TASK.get(task, {}), **given, "task": task}


def for_examples(settings: Settings, count: int) -> Settings:
    """Sampling serves 60 training examples and millions, and no one decay or patience suits both."""
    steps = -(-count // (settings.batch_size or count))
    decay = 0.12 / count if settings.weight_decay < 0 else settings.weight_decay
    return replace(settings, weight_decay=decay, patience=settings.patience or max(5, 50 // steps))


def fanouts_in(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) > 256 or not all(re.fullmatch("-1|[1-9][0-9]{0,8}", part) for part in parts):
        raise ArgumentError(
            f"--fanouts takes the neighbours to draw for each layer, such as 10,10 (-1 is all); got {text!r}"
        )
    return tuple(map(int, parts))
