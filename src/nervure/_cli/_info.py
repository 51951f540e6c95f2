"""`nervure info`."""

import json
import platform
from dataclasses import asdict

import nervure
from nervure import blas
from nervure._cli._output import facts, result
from nervure._runtime import cache, cpu


def info(*, bench: bool, as_json: bool) -> None:
    (kernels, size), library = cache.usage(), blas.current()
    timings = blas.benchmark() if bench else []
    if as_json:
        found = {
            "nervure": nervure.__version__,
            "python": platform.python_version(),
            "cpu": cpu.name(),
            "vector_bits": 8 * cpu.VECTOR_BYTES,
            "threads": nervure.get_num_threads(),
            "blas": asdict(library),
            "cache": {"folder": str(cache.folder()), "kernels": kernels, "bytes": size},
            "bench": [{**asdict(timing.library), "gflops": timing.gflops} for timing in timings],
        }
        return result(json.dumps(found))
    facts(
        {
            "nervure": nervure.__version__,
            "Python": platform.python_version(),
            "CPU": cpu.name(),
            "vector width": f"{8 * cpu.VECTOR_BYTES} bits",
            "threads": nervure.get_num_threads(),
            "BLAS": library,
            "cache": f"{cache.folder()} ({kernels} kernels, {size / 1e6:.1f} MB)",
        }
    )
    if timings:
        result("")
        result("A float32 matrix product on each BLAS found; choose one with NERVURE_BLAS=NAME:")
    for timing in timings:
        result(f"{timing.gflops:8.1f} GFLOP/s  {timing.library}")
