"""Compiled kernels on disk: one immutable, checksummed file for each specialisation.

Numba's own cache shares an index among a function's specialisations, which processes that compile at
once can corrupt, and it does not notice an edit to an inlined helper in another file.
"""

import hashlib
import os
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import llvmlite
import numba
import platformdirs
from llvmlite import binding

from nervure._runtime import cpu

_FORMAT = b"nervure kernel 1\n"
_PACKAGE = Path(__file__).parents[1]


def folder() -> Path:
    if chosen := os.environ.get("NERVURE_CACHE_DIR"):
        return Path(chosen)
    if numba_folder := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(numba_folder) / "nervure"
    return platformdirs.user_cache_path("nervure")


@cache
def _digest_sources(sources: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(sources.glob("*.py")))).hexdigest()


def key(source: Path, specialisation: str) -> str:
    """A name for the machine code of a kernel in `source`, which changes whenever that code could.

    A kernel may inline helpers from its own folder, from the runtime and from the shared primitives.
    """
    folders = (source.parent, _PACKAGE / "_runtime", _PACKAGE / "_primitives" / "_cpu")
    tools = (sys.version_info[:2], numba.__version__, llvmlite.__version__, repr(numba.config.OPT))
    target = (binding.get_process_triple(), numba.config.CPU_NAME, binding.get_host_cpu_name(), cpu.FEATURES)
    facts = (specialisation, [*map(_digest_sources, folders)], tools, target, cpu.VECTOR_BYTES, cpu.CHECKED)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _header(name: str, payload: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(name.encode() + payload).digest()


def read(name: str) -> bytes | None:
    """What `write` stored, or None if it is absent or damaged."""
    try:
        stored = (folder() / f"{name}.kernel").read_bytes()
    except OSError:
        return None
    payload = stored[len(_header(name, b"")) :]
    return payload if stored.startswith(_header(name, payload)) else None


def write(name: str, payload: bytes) -> None:
    home = folder()
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as private:
            draft = Path(private) / name
            draft.write_bytes(_header(name, payload) + payload)
            draft.replace(home / f"{name}.kernel")
    except OSError as error:
        warnings.warn(
            f"cannot cache compiled kernels in {home} ({error.strerror}), so each run compiles them again. "
            "Set NERVURE_CACHE_DIR to a writable folder.",
            RuntimeWarning,
            stacklevel=1,
        )


def usage() -> tuple[int, int]:
    """The number of cached kernels, and their bytes."""
    sizes = [file.stat().st_size for file in folder().glob("*.kernel")]
    return len(sizes), sum(sizes)
