"""All the samples, what is expected of each, and the calls of declared ops that they lead to."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import nervure as nv
from nervure import _op
from nervure._frameworks import builtin
from nervure._runtime.precision import BFLOAT16
from tests.conformance import engines

SAMPLES = {
    sample.name: sample
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("samples"))])
    for sample in import_module(f"tests.conformance.samples.{module.name}").SAMPLES
}
for _module in pkgutil.walk_packages(nv.__path__, "nervure."):
    if "._gpu" not in _module.name and _module.name.startswith(
        tuple(f"nervure.{x}." for x in ("_primitives", "dense", "graph", "points", "sequence"))
    ):
        import_module(_module.name)
OPS = {op.name: op for op in _op.declared if op.describe.__module__.startswith("nervure.")}


def assert_same(got, expected, tolerance=2e-5):
    """Kernels give the same bits everywhere. The arithmetic around them rounds as each framework does."""
    for mine, theirs in zip(got, expected, strict=True):
        assert mine.shape == theirs.shape
        narrowed = theirs.dtype.itemsize == 8 and mine.dtype == f"{theirs.dtype.kind}4"  # by JAX
        assert mine.dtype == theirs.dtype or narrowed
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(mine, theirs)
        else:
            mine, theirs = mine.astype(np.float64), theirs.astype(np.float64)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * scale)


class OpCall(NamedTuple):
    arrays: list
    attributes: dict
    needs: list  # the places of the inputs that get a gradient


def _copied(x):
    if isinstance(x, tuple):
        return type(x)(*map(_copied, x))
    return None if x is None else np.array(builtin.to_numpy(x))


@cache
def op_calls():
    """For each op that the samples reach, forwards or backwards, the call with the most gradients.

    Samples whose name ends in " half" also run in bfloat16, for the ops that only half precision needs.
    """
    calls, settled, run_op, run_tensors = {}, set(), _op.Op.run, builtin.run

    def note(op, arrays, attributes):
        needs = [i for i, x in enumerate(arrays) if builtin.needs_grad(x)] if op.rules else []
        if op.name not in settled and (op.name not in calls or len(needs) > len(calls[op.name].needs)):
            calls[op.name] = OpCall([*map(_copied, arrays)], dict(attributes), needs)

    def spy(run):
        return lambda *call: note(*call) or run(*call)

    with mock.patch.object(_op.Op, "run", spy(run_op)), mock.patch.object(builtin, "run", spy(run_tensors)):
        for sample in SAMPLES.values():
            for order in (1, 2) if sample.twice and sample.inputs else (1,):
                engines.on_tensor(sample.function, sample.arrays, len(sample.inputs), order)
        settled |= calls.keys()
        for sample in [SAMPLES[name] for name in SAMPLES if name.endswith(" half")]:
            engines.on_tensor(sample.function, sample.rounded(BFLOAT16), len(sample.inputs), 2)
    return calls
