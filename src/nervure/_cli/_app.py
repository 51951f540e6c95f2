"""The sub-commands and their flags."""

import math
import time
from typing import Annotated, Any

import typer
from typer import Argument, Option

import nervure
from nervure._cli._output import flag, result
from nervure._cli._settings import MODELS, choose, fanouts_in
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
Device = Annotated[str, Option(metavar="cpu|cuda|cuda:N", help="Where the model runs.")]

Precision = Annotated[
    str | None, Option(metavar="float32|bfloat16|float16", help="Of the activations. By default, float32.")
]

Header = Annotated[bool | None, Option(help="Whether the edge table starts with column names.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The edges' weight column, or 'none'.")]
StringIds = Annotated[bool, Option("--string-ids", help="Take every node id as a name.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The label column; for CIFAR-100, 'fine' or 'coarse'.")
]
Features = Annotated[str | None, Option(metavar="A,B,...", help="Feature columns, or attributes of points.")]
Unlabelled = Annotated[str | None, Option(metavar="TEXT", help="A label that means none.")]
Triples = Annotated[bool | None, Option(help="Whether a table's rows are head, relation and tail.")]
Mmap = Annotated[bool, Option("--mmap", help="Graphs: leave the features on disk, and read rows as needed.")]
TaskName = Annotated[
    str | None, Option(metavar="node|graph|link", help="Graphs: what to predict. By default, by the data.")
]
Fanouts = Annotated[
    str | None, Option(metavar="N,N,...", help="Graphs: train on so many sampled neighbours in each layer.")
]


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


def _gpu(device: str) -> Any:
    from nervure import _device, _ranks

    if device != "cpu":
        _ranks.init()  # which gives each rank of a host its own GPU
    return _device.resolve("--device", device)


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
    model: Annotated[
        str | None, Option(metavar="NAME", help=f"One of {', '.join(MODELS)}. Graphs have a default.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="For the model, metrics and plot; by default, under runs/.")
    ] = None,
    task: TaskName = None,
    fanouts: Fanouts = None,
    folds: Annotated[
        int | None, Option(min=3, max=1000, metavar="K", help="Sets of graphs: cross-validate over K folds.")
    ] = None,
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
    batch_size: Annotated[
        int | None, Option(min=2, help="Nodes, edges, graphs, images or blocks of points in a step.")
    ] = None,
    augment: Annotated[bool | None, Option(help="Shift images, or turn points, at random.")] = None,
    weights: Annotated[str | None, Option(metavar="DIR", help="ResNet: weights to start from.")] = None,
    voxel_size: Annotated[float | None, Option(min=0, help="Points: by default, from their spacing.")] = None,
    max_seconds: Annotated[
        float | None, Option(min=0, help="Stop after so long. The same command then goes on.")
    ] = None,
    precision: Precision = None,
    device: Device = "cpu",
    threads: Threads = None,
    header: Header = None,
    weight: Weight = None,
    string_ids: StringIds = False,
    label: Label = None,
    features: Features = None,
    unlabelled: Unlabelled = None,
    triples: Triples = None,
    mmap: Mmap = False,
    num_classes: Annotated[int | None, Option(min=2, metavar="N", help="The classes in IDX labels.")] = None,
) -> None:
    """Train a model to classify nodes, graphs, images or the points of clouds, or to predict edges.

    If a run is stopped, the same command goes on from its checkpoint.
    """
    began = time.monotonic()
    _check_finite(
        lr=lr, weight_decay=weight_decay, dropout=dropout, max_seconds=max_seconds, voxel_size=voxel_size
    )
    flags = {
        "epochs": epochs,
        "seed": seed,
        "lr": lr,
        "weight_decay": weight_decay,
        "dropout": dropout,
        "hidden": hidden,
        "layers": layers,
        "patience": patience,
        "directed": directed or None,
        "batch_size": batch_size,
        "augment": augment,
        "weights": weights,
        "voxel_size": voxel_size,
        "task": task,
        "fanouts": None if fanouts is None else fanouts_in(fanouts),
        "folds": folds,
        "precision": precision,
    }
    for name in ("augment", "weights", "voxel_size"):
        if model is None and flags[name] is not None:
            raise ArgumentError(f"{flag(name)} does not apply to graphs; for other data, give --model")
    if choose(model or "gcn", **flags).kind == "graphs" and mmap and fanouts is None:
        raise ArgumentError(
            "--mmap needs --fanouts, such as 10,10, on one large graph; other training reads every feature"
        )
    _use_threads(threads)
    from nervure._cli import _train

    others = {"num_classes": num_classes, "test": test, "triples": triples, "mmap": mmap or None}
    reading = _reading(header, weight, string_ids, label, features, unlabelled, **others)
    options = {"gpu": _gpu(device), "max_seconds": max_seconds, "as_json": json, "began": began}
    _train.train_file(data, reading, model, flags, out, **options)


@app.command()
def predict(
    run: Annotated[str, Argument(metavar="DIR", help="A folder that train wrote.")],
    data: Data,
    out: Annotated[str, Option(metavar="FILE", help="A CSV of the predictions, or a point cloud.")],
    split: Annotated[str | None, Option(metavar="train|test", help="Images: by default, test.")] = None,
    pairs: Annotated[str | None, Option(metavar="FILE", help="Links: the edges or triples to score.")] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Links: the best new edges of each node. By default, 10.")
    ] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Nodes, graphs or images at a time.")] = None,
    device: Device = "cpu",
    threads: Threads = None,
    header: Header = None,
    weight: Weight = None,
    string_ids: StringIds = False,
    label: Label = None,
    features: Features = None,
    unlabelled: Unlabelled = None,
    triples: Triples = None,
    mmap: Mmap = False,
) -> None:
    """Write a trained model's class for every node, graph, image or point, or its scores for edges."""
    if pairs is not None and top is not None:
        raise ArgumentError("--pairs scores given edges and --top looks for new ones; choose one")
    if pairs == "":
        raise ArgumentError("--pairs is empty; give the name of a file of edges or triples")
    _use_threads(threads)
    from nervure._cli import _predict

    others = {"split": split, "triples": triples, "mmap": mmap or None}
    reading = _reading(header, weight, string_ids, label, features, unlabelled, **others)
    _predict.predict_file(run, data, reading, out, batch_size, _gpu(device), pairs=pairs, top=top)


@app.command()
def partition(
    data: Annotated[str, Argument(metavar="DATA", help="A graph: a file, folder or URL.")],
    parts: Annotated[int, Option(min=1, max=4096, metavar="K", help="One for each rank that will train.")],
    out: Annotated[str, Option(metavar="DIR", help="A folder or URL for the shards.")],
    seed: Annotated[
        int, Option(min=0, max=2**63 - 1, metavar="S", help="Decides a split that the data lacks.")
    ] = 0,
    json: Json = False,
    threads: Threads = None,
    header: Header = None,
    weight: Weight = None,
    string_ids: StringIds = False,
    label: Label = None,
    features: Features = None,
    unlabelled: Unlabelled = None,
    triples: Triples = None,
    mmap: Mmap = False,
) -> None:
    """Cut a graph into balanced parts, to train on with one rank for each.

    Then run: torchrun --nproc-per-node K -m nervure train DIR
    """
    began = time.monotonic()
    _use_threads(threads)
    from nervure import _ranks
    from nervure._cli import _partition

    reading = _reading(
        header, weight, string_ids, label, features, unlabelled, triples=triples, mmap=mmap or None
    )
    if _ranks.rank() == 0:
        _partition.partition_file(data, reading, parts, out, seed, as_json=json, began=began)


@app.command(options_metavar="[-m]")
def run(
    script: Annotated[str, Argument(metavar="SCRIPT", help="A Python file, or after -m a module.")],
    arguments: Annotated[list[str] | None, Argument(metavar="ARGS", help="Passed on untouched.")] = None,
    module: Annotated[bool, Option("-m", help="Run a module, as python -m does.")] = False,
) -> None:
    """Run a program written for DGL or Open3D's ML ops, unchanged, on nervure."""
    from nervure._cli import _run

    raise typer.Exit(_run.run(["-m" if module else "--", script, *(arguments or ())]))


@app.command()
def demo(
    model: Annotated[str, Option(metavar="NAME", help="gcn, sage, gat, gatv2 or gin.")] = "sage",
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
    task: Annotated[str | None, Option(metavar="node|graph|link", help="Graphs: by default, node.")] = None,
    fanouts: Fanouts = None,
    precision: Precision = None,
    jobs: Annotated[
        int | None, Option(min=1, max=1024, metavar="N", help="Processes. By default, one for each CPU.")
    ] = None,
) -> None:
    """Compile kernels now, so that training starts at once."""
    names = model or [name for name, settings in MODELS.items() if settings.kind == "graphs"]
    flags = {"epochs": 1, "task": task, "fanouts": None if fanouts is None else fanouts_in(fanouts)}
    chosen = [choose(name, precision=precision, **flags) for name in names]
    if not (model or task or fanouts):  # and what train picks for sets, for links and with sampling
        usual = [
            ("gin", "graph", None),
            ("gcn", "link", None),
            ("rgcn", "link", None),
            ("sage", "node", (10, 10)),
        ]
        chosen += [
            choose(name, epochs=1, task=job, fanouts=drawn, precision=precision) for name, job, drawn in usual
        ]
    from nervure._cli import _warmup

    _warmup.warmup(chosen, jobs or nervure.get_num_threads())
