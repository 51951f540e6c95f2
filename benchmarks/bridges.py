"""Time the same calls through every framework, in one process and in alternating turns, against NumPy's."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks import options, report
from benchmarks.graph_inputs import power_law
from benchmarks.points import K, sweep
from benchmarks.runner import difference
from benchmarks.workload import MissingDataError, Source, generator, normal

TARGET, TURNS, TURN_SECONDS = 1.1, 9, 0.15


class Job(NamedTuple):
    function: Callable[..., Any]
    arrays: list[np.ndarray]
    backward: bool = False
    """Also take the first array's gradient. NumPy has none, so `Tensor` is the base."""


class Row(NamedTuple):
    name: str
    make: Callable[[Any, Source], Job]


def _graph(nv: Any, source: Source, **size: int) -> tuple[Any, int]:
    edges = power_law(source, **size)
    return nv.graph.graph((edges["src"], edges["dst"]), num_nodes=int(edges["nodes"])), int(edges["nodes"])


def _sum(nv: Any, source: Source, width: int = 128, backward: bool = False, **size: int) -> Job:
    g, nodes = _graph(nv, source, **size)
    return Job(lambda x: nv.graph.ops.copy_u_sum(g, x), [normal("x", nodes, width)], backward)


def _attention(nv: Any, source: Source, backward: bool = False) -> Job:
    g, nodes = _graph(nv, source)
    arrays = [normal("x", nodes, 8, 16), normal("left", 8, 16), normal("right", 8, 16)]
    return Job(lambda x, *vectors: nv.graph.ops.gat_attention(g, x, None, *vectors), arrays, backward)


def _knn(nv: Any, source: Source) -> Job:
    xyz = sweep(source)["xyz"]
    return Job(lambda x: nv.points.knn_search(x, x, K, size=len(xyz) * K).neighbors_index, [xyz])


def _convolution(nv: Any, source: Source, backward: bool = False) -> Job:
    arrays = [normal("x", source.size(32), 64, 56, 56), normal("weight", 64, 64, 3, 3)]
    return Job(lambda x, weight: nv.dense.conv2d(x, weight, padding=1), arrays, backward)


def _norm(nv: Any, source: Source) -> Job:
    return Job(lambda x: nv.dense.layer_norm(x, 768), [normal("x", source.size(8192), 768)])


def _ctc(nv: Any, source: Source) -> Job:
    batch = source.size(32)
    labels = generator("targets").randint(1, 32, (batch, 150)), [800] * batch, [150] * batch
    return Job(
        lambda x: nv.sequence.ctc_loss(x, *labels, from_logits=True), [normal("x", 800, batch, 32)], True
    )


ROWS = [
    Row("tiny_op", lambda nv, source: _sum(nv, Source(source.data), 16, nodes=30, edges=90)),
    Row("tiny_op_step", lambda nv, source: _sum(nv, Source(source.data), 16, True, nodes=30, edges=90)),
    Row("copy_u_sum", _sum),
    Row("copy_u_sum_step", lambda nv, source: _sum(nv, source, backward=True)),
    Row("gat_attention", _attention),
    Row("gat_attention_step", lambda nv, source: _attention(nv, source, True)),
    Row("knn_search", _knn),
    Row("conv2d", _convolution),
    Row("conv2d_step", lambda nv, source: _convolution(nv, source, True)),
    Row("layer_norm", _norm),
    Row("ctc_loss_step", _ctc),
]


def _calls(nv: Any, job: Job) -> dict[str, Callable[[], Any]]:
    """A call for each route. A step sends the result back as its own gradient, so that no loss is timed."""
    import jax
    import tensorflow as tf
    import torch

    from nervure._frameworks import named

    def taped(grad: Any, function: Any, first: Any, *rest: Any) -> Callable[[], Any]:
        if not job.backward:
            return lambda: function(first, *rest)
        first.requires_grad_()
        return lambda: grad(y := function(first, *rest), first, y.detach())[0].detach()

    def on_tensorflow(first: Any, *rest: Any) -> Any:
        if not job.backward:
            return job.function(first, *rest)
        with tf.GradientTape() as tape:
            tape.watch(first)
            y = job.function(first, *rest)
        return tape.gradient(y, first, y)

    def on_jax(first: Any, *rest: Any) -> Any:
        if not job.backward:
            return job.function(first, *rest)
        y, back = jax.vjp(lambda x: job.function(x, *rest), first)
        return back(y)[0]

    def given(framework: str) -> list[Any]:
        return [named(framework).from_numpy(x) for x in job.arrays]

    torch.compiler.reset()
    tensors, arrays = given("tensorflow"), given("jax")
    graph, jitted = tf.function(on_tensorflow, autograph=False), jax.jit(on_jax)
    return {
        **({} if job.backward else {"NumPy": lambda: job.function(*job.arrays)}),
        "Tensor": taped(nv.grad, job.function, *given("nervure")),
        "PyTorch": taped(torch.autograd.grad, job.function, *given("torch")),
        "torch.compile": taped(
            torch.autograd.grad, torch.compile(job.function, fullgraph=True), *given("torch")
        ),
        "TensorFlow": lambda: on_tensorflow(*tensors),
        "tf.function": lambda: graph(*tensors),
        "JAX": lambda: on_jax(*arrays).block_until_ready(),
        "jax.jit": lambda: jitted(*arrays).block_until_ready(),
    }


def _turn(call: Callable[[], Any]) -> float:
    call()  # the threads of the route before may still spin
    times, deadline = [], time.perf_counter() + TURN_SECONDS
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _aligned(array: np.ndarray) -> np.ndarray:
    """Every framework then reads the very same memory."""
    from nervure._runtime import memory

    copy = memory.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def measure(nv: Any, name: str, job: Job, turns: int) -> dict[str, str]:
    calls = _calls(nv, job._replace(arrays=[*map(_aligned, job.arrays)]))
    base, *others = calls
    for route in others:
        if (error := difference(np.asarray(calls[route]()), np.asarray(calls[base]()))) > 1e-6:
            sys.exit(f"{name}: the result on {route} differs from that on {base} by {error:.1e}")
    times = [{route: _turn(call) for route, call in calls.items()} for _ in range(turns)]
    cells = {base: report.duration(statistics.median(turn[base] for turn in times))}
    for route in others:
        if name.startswith("tiny"):
            cells[route] = report.duration(statistics.median(turn[route] for turn in times))
        else:
            ratio = statistics.median(turn[route] / turn[base] for turn in times)
            cells[route] = f"{ratio:.2f}×" + " missed" * (ratio > TARGET)
    return cells


def main(arguments: list[str] | None = None) -> None:
    parser = options.parser("benchmarks.bridges", __doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the inputs, for a quick check")
    given = parser.parse_args(arguments)
    import torch

    import nervure as nv

    nv.set_num_threads(given.threads)
    torch.set_num_threads(given.threads)
    found = {}
    for row in options.select(ROWS, given.k, parser):
        print(row.name, file=sys.stderr, flush=True)
        try:
            job = row.make(nv, Source(given.data, given.scale))
        except MissingDataError as error:
            print(f"skipped: {error}", file=sys.stderr)
            continue
        found[row.name] = measure(nv, row.name, job, TURNS if given.scale == 1 else 1)
    routes = sorted(dict.fromkeys(route for cells in found.values() for route in cells), key="NumPy".__ne__)
    rows = [[f"`{name}`", *[cells.get(route, "") for route in routes]] for name, cells in found.items()]
    print(report.heading(given.threads), report.table(["Workload", *routes], rows), sep="\n\n")


if __name__ == "__main__":
    main()
