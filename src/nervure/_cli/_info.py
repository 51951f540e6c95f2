"""`nervure info`."""

import json
import platform

import nervure
from nervure._cli._output import facts, result
from nervure._runtime import blas, cache, cpu


def info(*, bench: bool, as_json: bool) -> None:
    kernels, size = cache.usage()
    found = {
        "nervure": nervure.__version__,
        "Python": platform.python_version(),
        "CPU": cpu.name(),
        "vector width": f"{8 * cpu.VECTOR_BYTES} bits",
        "threads": nervure.get_num_threads(),
        "BLAS": blas.describe(),
        "cache": f"{cache.folder()} ({kernels} kernels, {size / 1e6:.1f} MB)",
    }
    result(json.dumps(found)) if as_json else facts(found)
