"""This machine's memory bandwidth and peak arithmetic rate, and each kernel's share of whichever bounds it.

The bytes and the operations are those that the ops declare for `nervure.profile`.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import nervure as nv
from benchmarks import graph_inputs, options, report, sparse
from benchmarks.workload import MissingDataError, Source, normal
from nervure._runtime import cpu, memory
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import block, fma, lanes, load, store, sum_lanes
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.dense._cpu.streaming import put, streams

TARGET = 0.7
_NUMBERS, _CHUNK = 1 << 27, 1 << 16  # half a gigabyte, which no cache holds
_CHAINS = 12  # independent sums: enough to hide an FMA's latency, and few enough for 16 registers
_STEPS, _ITEMS, _RUNS = 1 << 18, 256, 7


@kernel
def _read(start: int, stop: int, out: Floats, x: Floats) -> None:
    tile = block(x, 8)
    for chunk in range(start, stop):
        total = load(x, chunk * _CHUNK, tile)
        for at in range(chunk * _CHUNK + 8 * lanes(x), (chunk + 1) * _CHUNK, 8 * lanes(x)):
            total = total + load(x, at, tile)
        store(out, chunk, sum_lanes(total))


@traced
def _copy_tile(out: Memory, x: Memory, at: Value, streamed: Value) -> None:
    put(out, at, load(x, at, tile := block(x, 4)), tile, streamed)


@kernel
def _copy(start: int, stop: int, out: Floats, x: Floats, streamed: int) -> None:
    for at in range(start * _CHUNK, stop * _CHUNK, 4 * lanes(x)):
        _copy_tile(out, x, at, streamed)


@kernel
def _multiply_add(start: int, stop: int, out: Floats, x: Floats) -> None:
    for number in range(start, stop):
        total, factor = load(x, number, block(x, _CHAINS)), x[number]
        for _ in range(_STEPS):
            total = fma(total, factor, factor)
        store(out, number, sum_lanes(total))


def _least(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def limits() -> tuple[float, float]:
    """Bytes a second, in the quicker of a sum and a copy, and float32 operations a second."""
    x, out = (memory.empty((_NUMBERS,), np.float32) for _ in range(2))
    x.fill(0.5)
    chunks = _NUMBERS // _CHUNK
    read = x.nbytes / _least(partial(launch, _read, chunks, x.size, out, x))
    copied = 2 * x.nbytes / _least(partial(launch, _copy, chunks, x.size, out, x, streams(out, _CHUNK)))
    operations = 2 * _ITEMS * _STEPS * _CHAINS * cpu.VECTOR_BYTES // 4
    return max(read, copied), operations / _least(partial(launch, _multiply_add, _ITEMS, operations, out, x))


Call = tuple[str, Callable[..., Any], list[np.ndarray], bool]  # the last says whether the target applies


def _calls(source: Source) -> Iterator[Call]:
    edges = graph_inputs.power_law(source)
    g = nv.graph.graph((edges["src"], edges["dst"]), num_nodes=int(edges["nodes"]))
    x, weights = normal("x", g.num_nodes(), 128), normal("weights", g.num_edges(), 8)
    yield "copy_u_sum, width 128", partial(nv.graph.ops.copy_u_sum, g), [x], True
    yield "u_mul_e_sum, width 128", lambda x: nv.graph.ops.u_mul_e_sum(g, x, weights[:, :1].copy()), [x], True
    yield "edge_softmax, 8 heads", partial(nv.graph.ops.edge_softmax, g), [weights], False
    rows, images = normal("rows", 65536, 768), normal("images", 256, 64, 56, 56)  # 200 MB each
    yield "layer_norm", lambda x: nv.dense.layer_norm(x, (768,)), [rows], True
    yield "group_norm", lambda x: nv.dense.group_norm(x, 32), [images], True
    yield "batch_norm", lambda x: nv.dense.batch_norm(x, None, None, training=True), [images], True
    yield "gelu", nv.dense.gelu, [rows], False
    yield "linear, 8192 × 768 × 768", nv.dense.linear, [rows[:8192], rows[:768]], False
    strided = partial(nv.dense.conv2d, stride=2, padding=1)  # which Winograd's algorithm cannot take
    yield "conv2d, 3 × 3 with stride 2", strided, [images[:32], normal("filters", 128, 64, 3, 3)], True
    try:
        cells = sparse.sweeps(1, source)["positions"].astype(np.int32)
    except MissingDataError:
        return
    voxels = nv.points.VoxelSet(cells)
    for width in (32, 128):
        layer = partial(_convolved, voxels, nv.nn.SubMConv3d(width, width, 3, bias=False))
        yield f"sparse convolution, {width} channels", layer, [normal("voxels", len(cells), width)], True


def _convolved(voxels: Any, layer: Any, x: Any) -> Any:
    return layer(nv.points.VoxelTensor(x, voxels)).features


def _quickest(function: Callable[..., Any], arrays: list[np.ndarray]) -> list[Any]:
    """The profile's row of the slowest op in each direction, from the run in which that was quickest."""
    inputs, found = [nv.tensor(array, requires_grad=True) for array in arrays], {False: [], True: []}
    upstream = function(*inputs).detach()
    for _ in range(_RUNS):
        with nv.profile() as profile:
            nv.grad([function(*inputs)], inputs, [upstream])
        for backward, rows in found.items():
            rows.append(next(row for row in profile.rows if row.backward == backward))
    return [min(rows, key=lambda row: row.seconds) for rows in found.values()]


def main() -> int:
    parser = options.parser("benchmarks.limits", __doc__)
    given = parser.parse_args()
    nv.set_num_threads(given.threads)
    (bandwidth, peak), rows = limits(), []
    for name, function, arrays, judged in _calls(Source(given.data)):
        for row in _quickest(function, arrays) if not given.k or any(k in name for k in given.k) else ():
            moved, computed = row.bytes_per_second / bandwidth, (row.operations_per_second or 0) / peak
            rate = (
                f"{moved * bandwidth / 1e9:.1f} GB/s"
                if moved > computed
                else f"{computed * peak / 1e9:.0f} GFLOP/s"
            )
            share = max(moved, computed)
            verdict = ("met" if share >= TARGET else "MISSED") if judged else ""
            direction = "backward" if row.backward else "forward"
            rows.append([name, direction, report.duration(row.seconds), rate, f"{share:.0%}", verdict])
    print(f"## {report.heading(given.threads)}\n\n{bandwidth / 1e9:.1f} GB/s, {peak / 1e9:.0f} GFLOP/s\n")
    print(report.table(["Call", "Pass", "Time", "Rate", "Share of its limit", f"Target, {TARGET:.0%}"], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
