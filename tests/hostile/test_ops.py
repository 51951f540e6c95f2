"""Whatever its arrays hold, a public op returns or raises our own error.

`make test-checked` runs this with bounds checks, which turn a stray read or write into an IndexError.
"""

import faulthandler
import sys
import traceback
import zlib
from pathlib import Path

import numpy as np
import pytest

import nervure as nv
from tests.conformance import engines
from tests.conformance.suite import SAMPLES
from tests.fuzz.caps import may_refuse, memory_capped
from tests.hostile.structure import STRUCTURE
from tests.hostile.variants import variants

PUBLIC = {name: sample for name, sample in SAMPLES.items() if name[0] != "_" and "as one op" not in name}
PUBLIC |= {sample.name: sample for sample in STRUCTURE}
PACKAGE, TESTS = str(Path(nv.__file__).parent), str(Path(__file__).parents[1])
MEMORY, SECONDS = 4 << 30, 1200  # both leave room for compiling every kernel of a sample


@pytest.fixture(autouse=True)
def _watchdog():
    """No signal handler runs inside a kernel, so a hang ends the process, with every thread's stack."""
    faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def forward(sample, arrays):
    sample.function(*arrays)


def backward(sample, arrays):
    inputs = [nv.tensor(x, requires_grad=True) for x in arrays[: len(sample.inputs)]]
    results = engines.leaves(sample.function(*inputs, *arrays[len(inputs) :]))
    engines.loss([y for y in results if getattr(y, "requires_grad", False)]).backward()


def passes(sample):
    return (forward, backward) if sample.inputs else (forward,)


def escapes(sample):
    """A line for each hostile call that raised an error which is not ours."""
    rng = np.random.default_rng(zlib.crc32(sample.name.encode()))
    for fault, arrays in variants(sample.arrays, rng):
        for run in passes(sample):
            try:
                with may_refuse():
                    run(sample, arrays)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if frame.filename.startswith((PACKAGE, TESTS))][-1]
                # A sample's own arithmetic may fail too.
                if not last.filename.startswith(str(Path(TESTS, "conformance"))):
                    place = f"{last.filename.removeprefix(PACKAGE)}:{last.lineno}"
                    yield f"{fault}, {run.__name__}: {place}: {error!r:.200}"


@pytest.mark.parametrize("name", PUBLIC)
def test_only_our_errors_escape(name):
    sample = PUBLIC[name]
    for run in passes(sample):
        run(sample, sample.arrays)  # or every variant could be refused for one cause
    with memory_capped(MEMORY):
        found = list(escapes(sample))
    assert not found, "\n".join(found)
