"""Train through the `nervure train` command with its default settings, and report the mean test figure."""

import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import options, report
from benchmarks.runner import environment, failure
from benchmarks.workload import MissingDataError, Source


@dataclass(frozen=True)
class Task:
    """A model on a data set, with the least mean accuracy or AUC and the most seconds that a run may take."""

    model: str
    data: str
    accuracy: float
    seeds: int = 5
    seconds: float | None = None
    test: str | None = None  # point clouds have their test data apart, and a least mean IoU
    miou: float | None = None
    mode: str = ""  # a key of MODES

    @property
    def name(self) -> str:
        return "_".join(filter(None, (self.model, Path(self.data).stem, self.mode)))


MODES = {"": "", "sampled": "--fanouts 10,10", "ten_folds": "--folds 10", "link_auc": "--task link"}


TASKS = [
    Task("gcn", "graphs/cora.npz", 0.805),
    Task("gcn", "graphs/citeseer.npz", 0.695),
    Task("gcn", "graphs/pubmed.npz", 0.78),
    Task("gat", "graphs/cora.npz", 0.815),
    Task("sage", "graphs/pubmed.npz", 0.76, mode="sampled"),
    Task("gin", "graphs/MUTAG", 0.80, mode="ten_folds"),
    Task("gcn", "graphs/cora.npz", 0.88, mode="link_auc"),
    Task("lenet", "images/mnist", 0.99, seeds=1, seconds=120),
    Task(
        "unet",
        "points/aerial_neighbours",
        0.94,
        seeds=1,
        seconds=900,
        test="points/aerial_small.laz",
        miou=0.71,
    ),
]


def _train(task: Task, source: Source, seed: int, threads: int) -> dict[str, Any]:
    print(f"{task.name}, seed {seed}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as out:
        flags = ["--model", task.model, "--out", f"{out}/run", "--seed", str(seed), "--json"]
        flags += MODES[task.mode].split()
        flags += ["--test", str(source.path(task.test))] if task.test else []
        command = [sys.executable, "-m", "nervure", "train", str(source.path(task.data)), *flags]
        process = subprocess.run(command, env=environment(threads), capture_output=True, text=True)
    if process.returncode:
        raise ChildProcessError(failure(process))
    return json.loads(process.stdout)


def _row(task: Task, source: Source, threads: int) -> list[str]:
    target = f"≥ {task.accuracy}" + (f", mean IoU ≥ {task.miou}" if task.miou else "")
    target += f" in {task.seconds:g} s" if task.seconds else ""
    try:
        runs = [_train(task, source, seed, threads) for seed in range(task.seeds)]
    except MissingDataError as error:
        return [task.name, "", "", "", target, f"skipped: {error}"]
    except ChildProcessError as error:
        return [task.name, "", "", "", target, f"FAILED: {error}"]
    accuracies = [run["test_auc" if task.mode == "link_auc" else "test_accuracy"] for run in runs]
    mean, seconds = statistics.mean(accuracies), statistics.median(run["seconds"] for run in runs)
    met = round(mean, 6) >= task.accuracy and (task.seconds is None or seconds <= task.seconds)
    each = " ".join(f"{accuracy:.3f}" for accuracy in accuracies)
    figure = f"{mean:.4f}"
    if task.miou:
        miou = statistics.mean(run["test_miou"] for run in runs)
        figure, met = f"{figure}, mean IoU {miou:.4f}", met and miou >= task.miou
    return [task.name, figure, each, report.duration(seconds), target, "met" if met else "MISSED"]


def main(arguments: list[str] | None = None) -> int:
    """Return 1 if a run failed or a target was missed."""
    parser = options.parser("benchmarks.accuracy", __doc__)
    given = parser.parse_args(arguments)
    rows = [_row(task, Source(given.data), given.threads) for task in options.select(TASKS, given.k, parser)]
    print(f"## {report.heading(given.threads)}\n")
    print(
        report.table(["Task", "Test accuracy", "By seed, from 0", "Median time", "Target", "Verdict"], rows)
    )
    return int(any(row[-1].startswith(("FAILED", "MISSED")) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
