"""Calls away from the benchmarks' shapes, beside PyTorch and SciPy in one process, on the same tensors."""

import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

import nervure as nv
from benchmarks import options, report
from benchmarks.runner import difference
from benchmarks.workload import generator, normal

_TURNS, _TURN_SECONDS = 3, 0.02
_TOLERANCE = 1e-3  # the gradient of a long CTC loss in PyTorch is 3e-4 from the exact one
_MOST_MESSAGES = 5_000_000  # numbers, which the peer stores
_SMALL = 1e-3  # a call that takes the peer less is reported apart: Python's share of it is large


class Call(NamedTuple):
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    inputs: list[torch.Tensor]
    backward: bool = True


def _tensors(shapes: tuple, form: str) -> list[torch.Tensor]:
    """`form` is empty, "float64", or "strided", which stores the first input's second axis last."""
    made = [torch.from_numpy(normal(f"input {i}", *shape)) for i, shape in enumerate(shapes)]
    if form == "strided":
        axis = 1 if made[0].ndim > 2 else 0
        made[0] = made[0].movedim(axis, -1).contiguous().movedim(-1, axis)
    return [x.double() if form == "float64" else x for x in made]


def _label(name: str, shapes: tuple, *rest: Any) -> str:
    return ", ".join([name, *(" × ".join(map(str, shape)) for shape in shapes[:2]), *filter(None, rest)])


def _both(name: str, call: Callable[..., Any], *shapes: tuple, form: str = "", note: str = "") -> Call:
    """`call(function, *inputs)`, for the function `name` of `nv.dense` and of PyTorch."""
    sides = (partial(call, getattr(home, name)) for home in (nv.dense, torch.nn.functional))
    return Call(_label(name, shapes, note, form), *sides, _tensors(shapes, form))


def _plain(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    return function(*inputs, **options)


def _forms(usual: list[Any], others: list[Any]) -> list[tuple[Any, str]]:
    return [(case, form) for case in usual for form in ("", "float64", "strided")] + [(c, "") for c in others]


def _norms() -> Iterator[Call]:
    images = [(32, 64, 28, 28), (4096, 256)], [(64, 512, 7, 7), (2, 64, 56, 56), (64, 96, 3, 3), (100_000, 7)]
    for shape, form in _forms(*images):
        shapes = shape, shape[1:2], shape[1:2]
        yield _both("batch_norm", lambda f, x, w, b: f(x, None, None, w, b, True), *shapes, form=form)
    for shape, form in _forms(images[0][:1], images[1][:3]):
        yield _both("group_norm", lambda f, x, w, b: f(x, 32, w, b), shape, shape[1:2], shape[1:2], form=form)
    for shape, form in _forms([(4096, 256)], [(8, 256), (100_000, 7), (50_000, 33), (16, 100_003)]):
        shapes = shape, shape[1:], shape[1:]
        yield _both("layer_norm", lambda f, x, w, b: f(x, w.shape, w, b), *shapes, form=form)


def _pointwise() -> Iterator[Call]:
    for shape, form in _forms([(2048, 1001)], [(32, 64)]):
        for name in ("relu", "gelu", "silu"):
            yield _both(name, _plain, shape, form=form)
        yield _both("mse_loss", _plain, shape, shape, form=form)
    for shape, form in _forms([(2048, 1001)], [(32, 10), (200_000, 7), (2, 500_000), (8, 21, 128, 128)]):
        labels = torch.from_numpy(generator("labels").randint(shape[1], size=(shape[0], *shape[2:])))
        yield _both("softmax", partial(_plain, dim=1), shape, form=form)
        yield _both("cross_entropy", lambda f, x, labels=labels: f(x, labels), shape, form=form)


def _products() -> Iterator[Call]:
    others = [(1, 1024, 1024), (8, 4096, 1000), (32, 64, 64), (100_000, 7, 3), (2708, 1433, 16), (999,) * 3]
    for (rows, inputs, outputs), form in _forms([(2048, 512, 512)], others):
        yield _both("linear", _plain, (rows, inputs), (outputs, inputs), (outputs,), form=form)
    usual = [((16, 64, 28, 28), (64, 64, 3, 3), {"padding": 1})]
    others = [
        ((1, 64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
        ((1, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
        ((32, 256, 4, 4), (256, 256, 3, 3), {"padding": 1}),
        ((32, 1024, 7, 7), (256, 1024, 1, 1), {}),
        ((16, 128, 28, 28), (256, 128, 1, 1), {"stride": 2}),
        ((8, 19, 45, 37), (23, 19, 5, 5), {}),
        ((8, 32, 64, 64), (1, 32, 3, 3), {"padding": 1}),
        ((8, 64, 32, 32), (64, 64, 3, 3), {"dilation": 4}),
        ((8, 128, 28, 28), (128, 4, 3, 3), {"groups": 32}),
        ((16, 384, 14, 14), (384, 1, 7, 7), {"groups": 384, "padding": 3}),
        ((4, 3, 224, 224), (384, 3, 16, 16), {"stride": 16}),
        ((16, 64, 2000), (64, 64, 5), {}),
        ((2, 16, 24, 24, 24), (32, 16, 3, 3, 3), {"padding": 1}),
    ]
    for (shape, filters, given), form in _forms(usual, others):
        note = " ".join(f"{name} {value}" for name, value in given.items() if name != "padding")
        yield _both(f"conv{len(shape) - 2}d", partial(_plain, **given), shape, filters, form=form, note=note)
    yield _both("conv_transpose2d", partial(_plain, stride=2), (8, 64, 28, 28), (64, 32, 2, 2))
    for shape, form in _forms([(16, 64, 55, 55)], [(64, 256, 7, 7), (1, 3, 512, 512)]):
        for name in ("max_pool2d", "avg_pool2d"):
            yield _both(name, partial(_plain, kernel_size=3, stride=2), shape, form=form)
        yield _both("adaptive_avg_pool2d", partial(_plain, output_size=1), shape, form=form)


def _ctc(function: Callable[..., Any], targets: torch.Tensor, x: torch.Tensor) -> Any:
    lengths = (torch.full((len(targets),), size) for size in (len(x), targets.shape[1]))
    return function(x.log_softmax(2), targets, *lengths)


def _sequences() -> Iterator[Call]:
    import nervure.torch.nn as layers

    for (*shape, length), form in _forms([(200, 16, 29, 30)], [(12, 2, 5, 3), (300, 1, 29, 100)]):
        targets = torch.from_numpy(generator("targets").randint(1, shape[2], size=(shape[1], length)))
        sides = (partial(_ctc, home.ctc_loss, targets) for home in (nv.sequence, torch.nn.functional))
        yield Call(_label("ctc_loss", (shape,), form), *sides, _tensors((shape,), form))
    for shape, form in _forms([(50, 32, 128)], [(200, 1, 256), (5, 4, 16), (50, 7, 75), (8, 16, 1024)]):
        for kind in ("LSTM", "GRU"):
            inputs = _tensors((shape,), form)
            ours, theirs = (
                getattr(nn, kind)(shape[2], shape[2]).to(inputs[0].dtype) for nn in (layers, torch.nn)
            )
            ours.load_state_dict(theirs.state_dict())
            sides = (partial(lambda layer, x, *weights: layer(x)[0], layer) for layer in (ours, theirs))
            for name, weight in theirs.named_parameters():
                setattr(ours, name, weight)
            yield Call(_label(kind, (shape,), form), *sides, [*inputs, *theirs.parameters()])


def _scattered(dst: torch.Tensor, nodes: int, how: str, messages: torch.Tensor) -> torch.Tensor:
    out, index = messages.new_zeros(nodes, *messages.shape[1:]), dst.view(-1, *[1] * (messages.ndim - 1))
    if how == "sum":
        return out.scatter_add(0, index.expand_as(messages), messages)
    return out.scatter_reduce(0, index.expand_as(messages), messages, how, include_self=False)


def _on_graph(nodes: int, edges: int, width: int, skew: int, form: str) -> Iterator[Call]:
    """The peers are what PyG calls: PyTorch's product of compressed rows, and its gathers and scatters."""
    ends = torch.from_numpy((generator("ends").rand(2, edges) ** [[1], [skew]] * nodes).astype(np.int64))
    (src, dst), g = ends, nv.graph.graph(tuple(ends), num_nodes=nodes)
    ones = torch.ones(edges, dtype=torch.float64 if form == "float64" else torch.float32)
    matrix = torch.sparse_coo_tensor(ends.flip(0), ones, (nodes, nodes)).to_sparse_csr()
    reduced, rows = partial(_scattered, dst, nodes), (nodes, width)

    def softmax(logits: torch.Tensor) -> torch.Tensor:
        weights = (logits - reduced("amax", logits.detach()).index_select(0, dst)).exp()
        return weights / reduced("sum", weights).index_select(0, dst)

    peers = {
        "copy_u_sum": (partial(torch.sparse.mm, matrix), rows),
        "copy_e_max": (partial(reduced, "amax"), (edges, min(width, 5))),
        "edge_softmax": (softmax, (edges, min(width, 5))),
    }
    if edges * width <= _MOST_MESSAGES:
        peers["u_add_v"] = lambda x, y: x.index_select(0, src) + y.index_select(0, dst), rows, rows
        peers["u_mul_e_sum"] = lambda x, w: reduced("sum", x.index_select(0, src) * w), rows, (edges, 1)
    for name, (theirs, *shapes) in peers.items():
        label = _label(name, shapes[:1], f"{nodes} nodes", f"{edges} edges", "skewed" * (skew > 1), form)
        # PyTorch transposes its matrix in every backward pass, which PyG avoids.
        yield Call(
            label,
            partial(getattr(nv.graph.ops, name), g),
            theirs,
            _tensors(shapes, form),
            name != "copy_u_sum",
        )


def _graphs() -> Iterator[Call]:
    others = [(30, 90, 16, 1), (2708, 10_556, 1433, 1), (1000, 300_000, 64, 1), (500_000, 500_000, 1, 1)]
    others += [(500_000, 20_000, 3, 1), (20_000, 150_000, 33, 8)]
    for sizes, form in _forms([(20_000, 100_000, 48, 1)], others):
        yield from _on_graph(*sizes, form)


def _points() -> Iterator[Call]:
    others = [(100, 100, 4), (2000, 2000, 16), (50_000, 50_000, 1), (10_000, 10_000, 200), (200_000, 10, 8)]
    for (count, queries, k), form in _forms([(30_000, 30_000, 8)], [*others, (100, 200_000, 3)]):
        shapes = (count, 3), (queries, 3)

        def ours(x: Any, y: Any, k: int = k) -> Any:
            return nv.points.knn_search(x, y, k, return_distances=True).neighbors_distance

        def theirs(x: Any, y: Any, k: int = k) -> Any:
            tree = KDTree(x.numpy(), balanced_tree=False, compact_nodes=False)
            return torch.from_numpy(tree.query(y.numpy(), k, workers=nv.get_num_threads())[0] ** 2)

        yield Call(_label("knn_search", shapes, f"k {k}", form), ours, theirs, _tensors(shapes, form), False)


def _measure(call: Call) -> tuple[float, float, float]:
    """Our time, the peer's, and the largest difference of the results and gradients."""
    inputs = [x.requires_grad_(call.backward) for x in call.inputs]
    upstream = torch.randn_like(call.theirs(*inputs))

    def run(function: Callable[..., Any]) -> list[torch.Tensor]:
        y = function(*inputs)
        return [y.detach(), *torch.autograd.grad(y, inputs, upstream)] if call.backward else [y]

    pairs = zip(run(call.ours), run(call.theirs), strict=True)
    error = max(difference(a.numpy(), b.numpy()) for a, b in pairs)
    times: tuple[list[float], ...] = [], []
    for _ in range(_TURNS):
        for function, taken in zip((call.ours, call.theirs), times, strict=True):
            run(function)
            end = (start := time.perf_counter()) + _TURN_SECONDS
            while start < end:
                run(function)
                taken.append(time.perf_counter() - start)
                start = time.perf_counter()
    return statistics.median(times[0]), statistics.median(times[1]), error


def main() -> int:
    given = options.parser("benchmarks.cliffs", __doc__).parse_args()
    nv.set_num_threads(given.threads)
    torch.set_num_threads(given.threads)
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    rows, ratios, wrong = [], {False: [], True: []}, False
    for family in (_norms, _pointwise, _products, _sequences, _graphs, _points):
        for call in family():
            if not given.k or any(k in call.name for k in given.k):
                ours, theirs, error = _measure(call)
                ratios[theirs < _SMALL].append(theirs / ours)
                wrong |= error > _TOLERANCE
                verdict = "WRONG" if error > _TOLERANCE else "LOSS" if ours > theirs else ""
                rows.append(
                    [call.name, *map(report.duration, (ours, theirs)), f"{theirs / ours:.2f}×", verdict]
                )
    print(f"## {report.heading(given.threads)}\n")
    print(report.table(["Call", "nervure", "Peer", "Ratio", ""], rows), end="\n\n")
    for small, found in ratios.items():
        if found:
            losses, median = sum(ratio < 1 for ratio in found), statistics.median(found)
            print(
                f"{'Under' if small else 'From'} {report.duration(_SMALL)}: {losses} losses in {len(found)} "
                f"calls, median {median:.2f}×, lowest {min(found):.2f}×."
            )
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
