"""The sub-commands and their flags."""

import math
import time
from typing import Annotated, Any

import typer
from typer import Argument, Option

import nervure
from nervure._cli._output import flag, result
from nervure._cli._settings import MODELS, choose
from nervure.errors import ArgumentError

app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)

Data = Annotated[
    str, Argument(metavar="DATA", help="A graph, images or point clouds: a file, folder or URL.")
]
Epochs = Annotated[int | None, Option(min=1, metavar="N", help="The most passes over the training data.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, metavar="S", help="Decides every random choice.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Threads = Annotated[int | None, Option(min=1, max=1024, metavar="N", help="By default, every CPU.")]

Header = Annotated[bool | None, Option(help="Whether the edge table starts with column names.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The edges' weight column, or 'none'.")]
StringIds = Annotated[bool, Option("--string-ids", help="Take every node id as a name.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The label column; for CIFAR-100, 'fine' or 'coarse'.")
]
Features = Annotated[str | None, Option(metavar="A,B,...", help="Feature columns, or attributes of points.")]
Unlabelled = Annotated[str | None, Option(metavar="TEXT", help="A label that means none.")]


def _reading(
    header: bool | None,
    weight: str | None,
    string_ids: bool,
    label: str | None,
    features: str | None,
    unlabelled: str | None,
    **others: Any,
) -> dict[str, Any]:
    """The reader's arguments, for the flags that were given."""
    options = {
        "header": header,
        "weight": False if weight == "none" else int(weight) if weight and weight.isdecimal() else weight,
        "string_ids": string_ids or None,
        "label": label,
        "features": None if features is None else [name.strip() for name in features.split(",")],
        "unlabelled": unlabelled,
        **others,
    }
    return {name: value for name, value in options.items() if value is not None}


def _check_finite(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and not math.isfinite(value):
            raise ArgumentError(f"{flag(name)} must be a finite number, got {value}")


def _use_threads(count: int | None) -> None:
    if count is not None:
        nervure.set_num_threads(count)


def _version(asked: bool) -> None:
    if asked:
        result(f"nervure {nervure.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Train and run networks on graphs, images and point clouds. Try: nervure demo"""


@app.command()
def train(
    data: Data,
    model: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(MODELS)}.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the model, its metrics and its plot.")],
    epochs: Epochs = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Points: the clouds to test on.")] = None,
    seed: Seed = 0,
    json: Json = False,
    lr: Annotated[
        float | None, Option(min=0, help="The learning rate; for images and points, its peak.")
    ] = None,
    weight_decay: Annotated[float | None, Option(min=0, help="How hard weights are pulled to 0.")] = None,
    dropout: Annotated[float | None, Option(min=0, max=0.99, help="The share of values dropped.")] = None,
    hidden: Annotated[int | None, Option(min=1, max=65536, help="The width of a layer or head.")] = None,
    layers: Annotated[int | None, Option(min=1, max=256, help="Layers, or for points levels.")] = None,
    patience: Annotated[int | None, Option(min=1, help="Graphs: epochs to wait for a better one.")] = None,
    directed: Annotated[bool, Option("--directed", help="Graphs: add no reverse edges.")] = False,
    batch_size: Annotated[int | None, Option(min=2, help="Images, or blocks of points, in a step.")] = None,
    augment: Annotated[bool | None, Option(help="Shift images, or turn points, at random.")] = None,
    weights: Annotated[str | None, Option(metavar="DIR", help="ResNet: weights to start from.")] = None,
    voxel_size: Annotated[float | None, Option(min=0, help="Points: by default, from their spacing.")] = None,
    max_seconds: Annotated[
        float | None, Option(min=0, help="Stop after so long. The same command then goes on.")
    ] = None,
    threads: Threads = None,
    header: Header = None,
    weight: Weight = None,
    string_ids: StringIds = False,
    label: Label = None,
    features: Features = None,
    unlabelled: Unlabelled = None,
    num_classes: Annotated[int | None, Option(min=2, metavar="N", help="The classes in IDX labels.")] = None,
) -> None:
    """Train a model to classify the nodes of a graph, images, or the points of clouds.

    If a run is stopped, the same command goes on from its checkpoint.
    """
    began = time.monotonic()
    _check_finite(
        lr=lr, weight_decay=weight_decay, dropout=dropout, max_seconds=max_seconds, voxel_size=voxel_size
    )
    settings = choose(
        model,
        epochs=epochs,
        seed=seed,
        lr=lr,
        weight_decay=weight_decay,
        dropout=dropout,
        hidden=hidden,
        layers=layers,
        patience=patience,
        directed=directed or None,
        batch_size=batch_size,
        augment=augment,
        weights=weights,
        voxel_size=voxel_size,
    )
    _use_threads(threads)
    from nervure._cli import _train

    reading = _reading(
        header, weight, string_ids, label, features, unlabelled, num_classes=num_classes, test=test
    )
    _train.train_file(data, reading, settings, out, max_seconds=max_seconds, as_json=json, began=began)


@app.command()
def predict(
    run: Annotated[str, Argument(metavar="DIR", help="A folder that train wrote.")],
    data: Data,
    out: Annotated[
        str, Option(metavar="FILE", help="A CSV of id, prediction and confidence, or a point cloud.")
    ],
    split: Annotated[str | None, Option(metavar="train|test", help="Images: by default, test.")] = None,
    threads: Threads = None,
    header: Header = None,
    weight: Weight = None,
    string_ids: StringIds = False,
    label: Label = None,
    features: Features = None,
    unlabelled: Unlabelled = None,
) -> None:
    """Write a trained model's class for every node, image or point."""
    _use_threads(threads)
    from nervure._cli import _predict

    reading = _reading(header, weight, string_ids, label, features, unlabelled, split=split)
    _predict.predict_file(run, data, reading, out)


@app.command(options_metavar="[-m]")
def run(
    script: Annotated[str, Argument(metavar="SCRIPT", help="A Python file, or after -m a module.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[ARGS]...", help="Passed on untouched.")] = None,
    module: Annotated[bool, Option("-m", help="Run a module, as python -m does.")] = False,
) -> None:
    """Run a program written for DGL or Open3D's ML ops, unchanged, on nervure."""
    from nervure._cli import _run

    raise typer.Exit(_run.run(["-m" if module else "--", script, *(arguments or ())]))


@app.command()
def demo(
    model: Annotated[str, Option(metavar="NAME", help="gcn, sage, gat or gatv2.")] = "sage",
    out: Annotated[str | None, Option(metavar="DIR", help="Keep the model, metrics and plot here.")] = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Train on a graph of handwritten digits, with no download."""
    began = time.monotonic()
    settings = choose(model, epochs=epochs, seed=seed)
    from nervure._cli import _demo

    _demo.demo(settings, out, as_json=json, began=began)


@app.command()
def info(
    bench: Annotated[bool, Option("--bench", help="Time every BLAS that is found.")] = False,
    json: Json = False,
) -> None:
    """Show the CPU, vector width, threads, BLAS and kernel cache."""
    from nervure._cli import _info

    _info.info(bench=bench, as_json=json)


@app.command()
def warmup(
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="May be repeated. By default the graph models.")
    ] = None,
) -> None:
    """Compile kernels now, so that training starts at once."""
    names = model or [name for name, settings in MODELS.items() if settings.kind == "graphs"]
    chosen = [choose(name, epochs=1) for name in names]
    from nervure._cli import _warmup

    _warmup.warmup(chosen)
