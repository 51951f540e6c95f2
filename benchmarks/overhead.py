"""Our fixed costs: one call on a tiny graph, the import, and a whole training command."""

from functools import partial

import numpy as np

from benchmarks.graph_inputs import power_law
from benchmarks.graph_libraries import tensors
from benchmarks.workload import OURS, Arrays, Case, Command, Source, Workload, normal


def _tiny_graph(source: Source) -> Arrays:
    return {**power_law(Source(source.data), nodes=30, edges=90), "x": normal("x", 30, 16)}


def _tiny_op(arrays: Arrays, on_torch: bool) -> Case:
    import nervure as nv

    given = tensors(arrays) if on_torch else arrays
    graph = nv.graph.graph((given["src"], given["dst"]), num_nodes=int(given["nodes"]))
    return Case(partial(nv.graph.ops.copy_u_sum, graph, given["x"]))


def _small_graph(source: Source) -> Arrays:
    return {**power_law(Source(source.data), nodes=3000, edges=30_000), "x": normal("x", 3000, 64)}


def _between_products(arrays: Arrays) -> Case:
    """A threaded op that takes turns with a NumPy product, whose BLAS threads spin while they wait."""
    op, weight = _tiny_op(arrays, on_torch=False).run, normal("weight", 64, 64)
    return Case(lambda: op() @ weight)


def _import(arrays: Arrays) -> Command:
    return Command(["-c", "import nervure"])


def _cora(source: Source) -> Arrays:
    return {"path": np.array(str(source.path("graphs/cora.npz")))}


def _train(arrays: Arrays, cold: bool) -> Command:
    options = ["--model", "gcn", "--out", "{temporary}/run", "--json"]
    return Command(["-m", "nervure", "train", str(arrays["path"]), *options], cold)


WORKLOADS = [
    Workload("tiny_op_numpy", _tiny_graph, {OURS: partial(_tiny_op, on_torch=False)}, seconds=30e-6),
    Workload("tiny_op_torch", _tiny_graph, {OURS: partial(_tiny_op, on_torch=True)}, seconds=50e-6),
    Workload("op_between_numpy_products", _small_graph, {OURS: _between_products}, seconds=1e-3),
    Workload("command_import", lambda source: {}, {OURS: _import}, seconds=0.3),
    Workload("command_train_cora_cold", _cora, {OURS: partial(_train, cold=True)}, seconds=40),
    Workload("command_train_cora_warm", _cora, {OURS: partial(_train, cold=False)}, seconds=5),
]
