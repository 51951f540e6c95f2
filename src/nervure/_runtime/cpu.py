"""The processor that kernels are compiled for, and the modes that change their code."""

import os
import platform
from pathlib import Path

from llvmlite import binding

from nervure.errors import ArgumentError

# Numba's own override wins, since it decides which instructions LLVM may emit.
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten())
_FLAGS = set(FEATURES.split(","))

X86 = platform.machine().lower() in ("x86_64", "amd64")
REGISTERS = 16 if X86 and "+avx512f" not in _FLAGS else 32
HAS_MASKED_LOADS = "+avx" in _FLAGS
HAS_MASKED_HALVES = "+avx512bw" in _FLAGS and "+avx512vl" in _FLAGS
# Without the instructions LLVM would call a routine that is not linked in.
CONVERTS_FLOAT16 = "+f16c" in _FLAGS or platform.machine().lower() in ("aarch64", "arm64")
CACHE_LINE = 64

# Every access to an array is checked, vector loads and stores included.
CHECKED = os.environ.get("NERVURE_CHECKED", "0") not in ("", "0")


def _vector_bytes() -> int:
    forced = os.environ.get("NERVURE_VECTOR_BYTES")
    if not forced:
        return 64 if "+avx512f" in _FLAGS else 32 if "+avx2" in _FLAGS else 16
    if forced not in ("16", "32", "64"):
        raise ArgumentError(f"NERVURE_VECTOR_BYTES must be 16, 32 or 64, got {forced!r}.")
    return int(forced)


VECTOR_BYTES = _vector_bytes()
# Intel's AVX-512 (only AMD has SSE4a). There a tile of four vectors by six rows is a sixth faster than one of
# two by eight, the second cache holds a megabyte, and our tile beats the default BLAS at every size.
INTEL_512 = VECTOR_BYTES == 64 and "+avx512f" in _FLAGS and "+sse4a" not in _FLAGS


def name() -> str:
    """The processor's model and its microarchitecture."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, platform.machine())} ({binding.get_host_cpu_name()})"
