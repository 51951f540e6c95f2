"""Workloads of recurrent layers: forward and backward on the built-in engine against PyTorch."""

from functools import partial

from benchmarks.dense import Engine
from benchmarks.workload import OURS, Arrays, Case, Source, Workload, normal

STEPS, BATCH, WIDTH = 100, 32, 256


def _inputs(source: Source) -> Arrays:
    return {name: normal(name, source.size(STEPS), BATCH, WIDTH) for name in ("x", "upstream")}


def _layer(name: str, kind: str, arrays: Arrays) -> Case:
    engine = Engine(name)
    module = getattr(engine.root.nn, kind)(WIDTH, WIDTH)
    leaves = {"x": engine.tensor(arrays["x"], requires_grad=True), **engine.set_weights(module)}
    upstream = engine.tensor(arrays["upstream"])

    def run() -> tuple:
        y = module(leaves["x"])[0]
        return y, *engine.grad(y, [*leaves.values()], upstream)

    names = ["output", *(f"gradient of {leaf}" for leaf in leaves)]
    return Case(run, lambda values: dict(zip(names, values, strict=True)))


WORKLOADS = [
    Workload(
        f"recurrent_{kind.lower()}",
        _inputs,
        {name: partial(_layer, name, kind) for name in (OURS, "torch")},
        speedup=speedup,
    )
    for kind, speedup in (("LSTM", 1), ("GRU", 1.7))
]
