"""Samples a second of `fit` on two ranks of one thread against one, at a fixed batch for each rank."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import options, report
from benchmarks.graph_inputs import power_law
from benchmarks.runner import environment
from benchmarks.workload import Source

ROOT = Path(__file__).parents[1]
_RANKS, _EPOCHS = 2, 3  # and one more, to warm up
_ROUNDS = 3  # of one rank and of several, in turns
_CLASSES = 10


def _resnet18(count: int, batch: int) -> tuple[Any, Any]:
    import nervure as nv

    x = np.random.default_rng(0).standard_normal((count, 3, 32, 32), np.float32)
    batches = nv.data.DataLoader((x, np.arange(count) % _CLASSES), batch, shuffle=True)
    return nv.models.ResNet(18, _CLASSES, small_images=True), batches


def _sampled_sage(count: int, batch: int) -> tuple[Any, Any]:
    import nervure as nv

    edges, rng = power_law(Source(ROOT)), np.random.default_rng(0)
    g = nv.graph.graph((edges["src"], edges["dst"]), num_nodes=int(edges["nodes"]))
    x = rng.standard_normal((g.num_nodes(), 128), np.float32)
    sampler = nv.graph.dataloading.NeighborSampler([10, 10])

    def sampled(seeds: np.ndarray) -> Any:
        sources, _, blocks = sampler.sample(g, seeds)
        return (blocks, x[sources]), seeds % _CLASSES

    batches = nv.data.DataLoader(rng.permutation(g.num_nodes())[:count], batch, True, transform=sampled)
    return nv.models.GraphSAGE(128, 256, _CLASSES), batches


@dataclass(frozen=True)
class Training:
    name: str
    build: Callable[[int, int], tuple[Any, Any]]  # the model and its batches, given the sizes of both
    batch: int  # for each rank
    steps: int  # in an epoch
    target: float | None
    sync_batch_norm: bool = True


TRAININGS = [
    Training("resnet18", _resnet18, 128, 1, 1.7),  # the command's batch
    Training("resnet18_small_batch", _resnet18, 32, 2, 1.7),
    Training("resnet18_small_batch_local_norms", _resnet18, 32, 2, None, sync_batch_norm=False),
    Training("sage_sampled", _sampled_sage, 1024, 20, 1.5),
]


def _measured(training: Training) -> dict[str, float]:
    """The medians over whole epochs, so what the ranks do between two of them counts."""
    import nervure as nv

    nv.manual_seed(0)
    batch, marks = training.batch * nv.distributed.world_size(), []
    model, batches = training.build(batch * training.steps, batch)
    nv.fit(
        model,
        batches,
        loss=nv.dense.cross_entropy,
        optimizer=nv.optim.Adam(model.parameters()),
        epochs=1 + _EPOCHS,
        sync_batch_norm=training.sync_batch_norm,
        callbacks=[
            lambda _: marks.append((time.perf_counter(), time.process_time(), nv.distributed.bytes_sent()))
        ],
        progress=False,
    )
    seconds, cpu, sent = map(statistics.median, np.diff(marks, axis=0).T / training.steps)
    return {"rate": batch / seconds, "cpu": cpu, "sent": sent}


def _job(ranks: int, trainings: list[Training]) -> dict[str, dict[str, float]]:
    launcher = [
        *("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"),
        *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]
    work = ["-m", "benchmarks.distributed", "--worker", *(training.name for training in trainings)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    command = [sys.executable, *(launcher if ranks > 1 else ()), *work]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment(1) | loopback))


def _row(training: Training, one: dict[str, float], several: dict[str, float]) -> list[str]:
    ratio, target = several["rate"] / one["rate"], training.target
    return [
        training.name,
        str(training.batch),
        *(f"{found['rate']:,.1f}" for found in (one, several)),
        f"{ratio:.2f}×",
        " to ".join(report.duration(found["cpu"]) for found in (one, several)),
        f"{several['sent'] / 1e6:.2f} MB",
        "" if target is None else f"{target}×: {'met' if ratio >= target else 'MISSED'}",
    ]


def main(arguments: list[str]) -> int:
    """Return 1 if a target was missed."""
    if arguments[:1] == ["--worker"]:
        found = {training.name: _measured(training) for training in TRAININGS if training.name in arguments}
        if os.environ.get("RANK", "0") == "0":
            print(json.dumps(found))
        return 0
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("-k", nargs="+", metavar="SUBSTRING", help="run the names that hold any of these")
    trainings = options.select(TRAININGS, parser.parse_args(arguments).k, parser)
    # One process has only its own statistics, so trainings that differ in no more share a baseline.
    baselines = {(training.build, training.batch): training for training in trainings}
    rounds = [(_job(1, list(baselines.values())), _job(_RANKS, trainings)) for _ in range(_ROUNDS)]
    rows = []
    for t in trainings:
        pairs = [(one[baselines[t.build, t.batch].name], several[t.name]) for one, several in rounds]
        rows.append(_row(t, *sorted(pairs, key=lambda pair: pair[1]["rate"] / pair[0]["rate"])[_ROUNDS // 2]))
    header = ["Training", "Batch a rank", "Samples/s, 1 rank", f"{_RANKS} ranks", "Ratio"]
    print(f"## {report.heading(1)}\n")
    print(report.table([*header, "A rank's CPU time a step", "Sent a step", "Target"], rows))
    return int(any("MISSED" in row[-1] for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
