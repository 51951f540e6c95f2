"""GraphSAGE on a partitioned graph: two ranks' speed, a rank's memory, and the bytes that it sends."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.partition_costs import Job
from benchmarks.runner import ROOT, environment

DEGREE, WIDTH, CLASSES, BATCH = 20, 128, 16, 1024
SPEEDUP, MEMORY, MODEL_ERROR = 1.5, 0.4, 0.15
_COMMUNITIES, _ASTRAY = 64, 0.1


def write_graph(folder: Path, edges: int, training: int) -> Path:
    """Undirected communities in no order. A tenth of the edges go anywhere."""
    rng, nodes = np.random.default_rng(0), edges // DEGREE // _COMMUNITIES * _COMMUNITIES
    src, dst = rng.integers(nodes, size=(2, edges // 2))
    dst = np.where(rng.random(len(dst)) < _ASTRAY, dst, dst - dst % _COMMUNITIES + src % _COMMUNITIES)
    names, x = rng.permutation(nodes), rng.standard_normal((nodes, WIDTH), np.float32)
    label = np.argsort(names) % CLASSES
    x[np.arange(nodes), label] += 1
    held, every = max(1, nodes // 200), np.arange(nodes)
    arrays = {
        "src": names[np.concatenate([src, dst])],
        "dst": names[np.concatenate([dst, src])],
        "x": x,
        "label": label,
        "train_mask": every < min(training, nodes // 2),
        "val_mask": every >= nodes - held,
        "test_mask": (every >= nodes - 2 * held) & (every < nodes - held),
    }
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def _python(*arguments: Any, ranks: int = 1) -> Any:
    """The JSON that a job of one-thread processes prints last."""
    print(*arguments[1:], f"on {ranks}", file=sys.stderr, flush=True)
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *(launcher if ranks > 1 else ()), *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(command, env=environment(1) | loopback, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr[-4000:])
    return json.loads(done.stdout.splitlines()[-1])


def _cut(data: Path, parts: int, out: Path) -> dict[str, Any]:
    return _python("-m", "nervure", "partition", data, "--parts", parts, "--out", out, "--json")


def _worker(job: str, data: Path, ranks: int = 1) -> Any:
    return _python("-m", "benchmarks.partitions", "--worker", job, data, ranks=ranks)


def _steps(data: str, sampled: bool, epochs: int) -> dict[str, float]:
    """The command's training steps, without its validation, after an epoch that loads the kernels."""
    import nervure as nv
    from nervure._cli import _graphs
    from nervure._cli._settings import choose

    ranks = nv.distributed.world_size()
    flags = {"fanouts": (10, 10), "batch_size": BATCH * ranks} if sampled else {}
    nv.manual_seed(0)
    task = _graphs.prepare(data, _graphs.read(data, {}), choose("sage", task="node", hidden=64, **flags))
    marks: list[tuple[float, int]] = []
    nv.fit(
        task.model,
        task.train,
        loss=task.loss,
        optimizer=task.fitting["optimizer"],
        epochs=1 + epochs,
        callbacks=lambda _: marks.append((time.perf_counter(), nv.distributed.bytes_sent())),
        progress=False,
    )
    seconds, sent = np.diff(marks, axis=0).T
    return {
        "rate": task.split["train"] / np.median(seconds),
        "batch": task.split["train"] / len(task.train) / ranks,
        "bytes": np.mean(nv.distributed.all_gather(sent.mean())) / len(task.train),
    }


def _work(job: str, data: str) -> None:
    import nervure as nv
    from nervure._cli import main as command

    found: Any
    if job == "memory":
        with tempfile.TemporaryDirectory() as here:
            out = nv.distributed.all_gather(here)[0]
            if command(
                ["train", data, *["--model", "sage", "--fanouts", "10,10", "--epochs", "1", "--out", out]]
            ):
                sys.exit(1)
            peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
            found = max(nv.distributed.all_gather(peak))
    elif job == "speed":
        found = _steps(data, True, 5)
    else:
        found = {"sampled": _steps(data, True, 2), "full": _steps(data, False, 1)}
    if nv.distributed.rank() == 0:
        print(json.dumps(found))


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def speed(folder: Path, scale: float) -> Iterator[list[str]]:
    data = write_graph(folder / "graph", int(4e6 * scale), 20 * BATCH - 1000)
    _cut(data, 2, folder / "parts")
    one, two = _worker("speed", data)["rate"], _worker("speed", folder / "parts", 2)["rate"]
    figure = f"{two / one:.2f}× ({two:,.0f} against {one:,.0f} a second)"
    yield ["Samples of two ranks against one", figure, f"≥ {SPEEDUP}×", _verdict(two / one >= SPEEDUP)]


def memory(folder: Path, scale: float) -> Iterator[list[str]]:
    data = write_graph(folder / "graph", int(20e6 * scale), 10 * BATCH)
    _cut(data, 4, folder / "parts")
    one, four = _worker("memory", data), _worker("memory", folder / "parts", 4)
    figure = f"{four / one:.0%} ({four / 1e6:,.0f} against {one / 1e6:,.0f} MB)"
    yield ["Peak resident memory of a rank of four", figure, f"< {MEMORY:.0%}", _verdict(four / one < MEMORY)]


def traffic(folder: Path, scale: float) -> Iterator[list[str]]:
    data = write_graph(folder / "graph", int(2e6 * scale), 8 * BATCH - 500)
    for parts in (2, 4):
        cut = _cut(data, parts, folder / "parts")
        share = cut["cut_edges"] / cut["edges"]
        for kind, found in _worker("bytes", folder / "parts", parts).items():
            job = Job(cut["nodes"], cut["edges"], WIDTH, CLASSES, parts, share, batch=round(found["batch"]))
            expected = job.sampled_bytes() if kind == "sampled" else job.full_bytes()
            met = abs(expected / found["bytes"] - 1) <= MODEL_ERROR
            yield [
                f"Sent by a rank in a {kind} step, {parts} parts, cut {share:.1%}",
                f"{found['bytes'] / 1e6:.2f} MB",
                f"the model's {expected / 1e6:.2f} MB ± {MODEL_ERROR:.0%}",
                _verdict(met),
            ]


def main(arguments: list[str] | None = None) -> int:
    """Return 1 if a target was missed."""
    measures = {measure.__name__: measure for measure in (speed, memory, traffic)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.partitions", description=__doc__)
    parser.add_argument("-k", nargs="+", choices=list(measures), default=list(measures))
    parser.add_argument("--scale", type=float, default=1, help="of the graphs; the targets are for 1")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    if given.worker:
        _work(*given.worker)
        return 0
    rows = []
    for name in given.k:
        with tempfile.TemporaryDirectory() as folder:
            rows += measures[name](Path(folder), given.scale)
    print(f"## {report.heading(1)}\n\n{report.table(['What', 'Measured', 'Target', 'Verdict'], rows)}")
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
