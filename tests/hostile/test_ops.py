"""Whatever its arrays hold and its numbers are, a public op returns or raises our own error.

`make test-checked` runs this with bounds checks, which turn a stray read or write into an IndexError.
"""

import faulthandler
import sys
import traceback
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nervure as nv
from tests.conformance import engines
from tests.conformance.suite import SAMPLES
from tests.fuzz.caps import may_refuse, memory_capped
from tests.hostile.scalars import public_calls, scalar_variants
from tests.hostile.structure import STRUCTURE
from tests.hostile.variants import variants

PUBLIC = {name: sample for name, sample in SAMPLES.items() if name[0] != "_" and "as one op" not in name}
PUBLIC |= {sample.name: sample for sample in STRUCTURE}
PACKAGE, TESTS = str(Path(nv.__file__).parent), str(Path(__file__).parents[1])
MEMORY, SECONDS = 4 << 30, 1200  # both leave room for compiling every kernel of a sample
SCALAR_MEMORY = 1 << 30


@pytest.fixture(autouse=True)
def _watchdog():
    """No signal handler runs inside a kernel, so a hang ends the process, with every thread's stack."""
    faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def forward(sample, arrays):
    sample.function(*arrays)


def differentiate(results):
    results = [getattr(y, "features", y) for y in engines.leaves(results)]
    if results := [y for y in results if getattr(y, "requires_grad", False)]:
        engines.loss(results).backward()


def on_tensors(sample, arrays):
    inputs = [nv.tensor(x, requires_grad=True) for x in arrays[: len(sample.inputs)]]
    return sample.function(*inputs, *arrays[len(inputs) :])


def backward(sample, arrays):
    differentiate(on_tensors(sample, arrays))


def passes(sample):
    return (forward, backward) if sample.inputs else (forward,)


def escapes(attempts, allowed=()):
    """A line for each attempt, a description and a call, that raised an error which is not ours."""
    for fault, attempt in attempts:
        try:
            with may_refuse(), suppress(*allowed):
                attempt()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if frame.filename.startswith((PACKAGE, TESTS))][-1]
            # A sample's own arithmetic may fail too.
            if not last.filename.startswith(str(Path(TESTS, "conformance"))):
                yield f"{fault}: {last.filename.removeprefix(PACKAGE)}:{last.lineno}: {error!r:.200}"


@pytest.mark.parametrize("name", PUBLIC)
def test_only_our_errors_escape(name):
    sample, rng = PUBLIC[name], np.random.default_rng(zlib.crc32(name.encode()))
    for run in passes(sample):
        run(sample, sample.arrays)  # or every variant could be refused for one cause
    attempts = (
        (f"{fault}, {run.__name__}", partial(run, sample, arrays))
        for fault, arrays in variants(sample.arrays, rng)
        for run in passes(sample)
    )
    with memory_capped(MEMORY):
        found = list(escapes(attempts))
    assert not found, "\n".join(found)


def replay(function, call):
    differentiate(function(*call.args, **call.kwargs))


def scalar_attempts(sample):
    backward(sample, sample.arrays)  # to compile its kernels unwatched
    calls = public_calls(partial(on_tensors, sample, sample.arrays))
    return [
        (f"{function.__qualname__}({fault})", partial(replay, function, hostile))
        for function, call in calls.items()
        for fault, hostile in scalar_variants(call)
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_only_our_errors_escape_for_any_number(name):
    attempts = scalar_attempts(PUBLIC[name])
    # A result of 2**31 rows may fit the machine. The cap refuses it before it is filled.
    with memory_capped(SCALAR_MEMORY):
        found = list(escapes(attempts, [MemoryError]))
    assert not found, "\n".join(found)
