"""Load a library file, tell its vendor from what it exports, and bind each interface that it offers."""

import ctypes
import importlib
import os
import re
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nervure._runtime.blas._binding import BLAS_ROUTINES, LAPACK_ROUTINES, Binding, Library, Threads
from nervure._runtime.blas._search import bundled
from nervure.errors import BlasError

_INTEL_LAYER, _SEQUENTIAL_LAYER, _GNU_LAYER = 0, 1, 3
_MKL_LAYERS = {_INTEL_LAYER: "Intel OpenMP", _SEQUENTIAL_LAYER: "none", _GNU_LAYER: "GNU OpenMP", 4: "TBB"}


class _Facts(NamedTuple):
    vendor: str
    version: str
    threading: str
    threads: Threads | None
    interfaces: dict[int, str]  # for each integer width, how a routine's symbol is spelt


def _function(handle: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    function = handle[name]
    function.restype, function.argtypes = result, parameters
    return function


def _threads(
    handle: ctypes.CDLL, get: str, set: str, integer: Any = c_int, per_thread: bool = False
) -> Threads:
    return Threads(_function(handle, get, integer), _function(handle, set, None, integer), per_thread)


def _openblas(handle: ctypes.CDLL, path: str) -> _Facts | None:
    spellings = (f"{prefix}{{}}{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_"))
    spelling = next((s for s in spellings if hasattr(handle, s.format("openblas_get_config"))), None)
    if spelling is None:
        return None
    config, core = (
        _function(handle, spelling.format(f"openblas_get_{what}"), c_char_p)().decode()
        for what in ("config", "corename")
    )
    parallel = _function(handle, spelling.format("openblas_get_parallel"), c_int)()
    if parallel == 0 and "USE_LOCKING" not in config:
        raise BlasError("it was built without threads or locks, so two threads cannot call it at once")
    if parallel == 2:  # this build asks OpenMP for the count on every call
        threads = _threads(handle, "omp_get_max_threads", "omp_set_num_threads", per_thread=True)
    else:
        get, set = (spelling.format(f"openblas_{verb}_num_threads") for verb in ("get", "set"))
        threads = _threads(handle, get, set)
    interfaces = {64 if "USE64BITINT" in config else 32: spelling.format("{}_")}
    version = f"{_number(config)} ({core})"
    return _Facts("OpenBLAS", version, ("none", "pthreads", "OpenMP")[parallel], threads, interfaces)


def _mkl(handle: ctypes.CDLL, path: str, ours: bool = True) -> _Facts | None:
    if not hasattr(handle, "MKL_Get_Version_String"):
        return None
    layer, interfaces = None, {32: "{}_", 64: "{}_64"}
    if ours and hasattr(handle, "MKL_Set_Threading_Layer"):
        # First of all, since any other call settles the layer. Intel's OpenMP beside a global libgomp,
        # which PyTorch brings, makes every thread believe that it is the first, and products double.
        layer = _function(handle, "MKL_Set_Threading_Layer", c_int, c_int)(_wanted_mkl_layer())
        if _function(handle, "MKL_Set_Interface_Layer", c_int, c_int)(0) & 1:  # already ILP64
            interfaces = {64: "{}_"}
    text = ctypes.create_string_buffer(256)
    _function(handle, "MKL_Get_Version_String", None, c_char_p, c_int)(text, len(text) - 1)
    threads = _threads(handle, "MKL_Get_Max_Threads", "MKL_Set_Num_Threads")
    threading = "unknown" if layer is None else _MKL_LAYERS.get(layer, "unknown")
    return _Facts("MKL", _number(text.value.decode()), threading, threads, interfaces)


def _wanted_mkl_layer() -> int:
    try:
        ctypes.CDLL("libgomp.so.1")
    except OSError:
        return _SEQUENTIAL_LAYER
    return _GNU_LAYER


def _blis(handle: ctypes.CDLL, path: str) -> _Facts | None:
    if not hasattr(handle, "bli_info_get_version_str"):
        return None
    version = _function(handle, "bli_info_get_version_str", c_char_p)().decode()
    bits = _function(handle, "bli_info_get_blas_int_type_size", c_int)()
    kinds = {"openmp": "OpenMP", "pthreads": "pthreads"}
    built = (kind for key, kind in kinds.items() if _function(handle, f"bli_info_get_enable_{key}", c_int)())
    # Its own integers have 32 or 64 bits by build: read the low word, and write a whole one.
    threads = Threads(
        _function(handle, "bli_thread_get_num_threads", c_int),
        _function(handle, "bli_thread_set_num_threads", None, c_int64),
    )
    return _Facts("BLIS", version, next(built, "none"), threads, {bits: "{}_"})


def _atlas(handle: ctypes.CDLL, path: str) -> _Facts | None:
    if not hasattr(handle, "ATL_buildinfo"):
        return None
    # `ATL_buildinfo` would tell the version, but only by printing it.
    return _Facts("ATLAS", _number(Path(path).name.partition(".so")[2]), "none", None, {32: "{}_"})


def _accelerate(handle: ctypes.CDLL, path: str) -> _Facts | None:
    """Written from Apple's documentation, and never run."""
    if sys.platform != "darwin" or not hasattr(handle, "appleblas_sgeadd"):
        return None
    threads = None
    if hasattr(handle, "BLASSetThreading"):  # macOS 15; mode 1 is one thread
        threads = _threads(handle, "BLASGetThreading", "BLASSetThreading", per_thread=True)
    new = hasattr(handle, "sgemm$NEWLAPACK")  # macOS 13.3
    interfaces = {32: "{}$NEWLAPACK", 64: "{}$NEWLAPACK$ILP64"} if new else {32: "{}_"}
    return _Facts("Accelerate", "", "the system's", threads, interfaces)


def _number(text: str) -> str:
    found = re.search(r"\d+(\.\d+)+", text)
    return found[0] if found else ""


def _identify(handle: ctypes.CDLL, path: str, mkl: Callable[..., _Facts | None] = _mkl) -> _Facts | None:
    return next(
        filter(None, (ask(handle, path) for ask in (_openblas, mkl, _blis, _atlas, _accelerate))), None
    )


def _routines(handle: ctypes.CDLL, spelling: str, names: tuple[str, ...]) -> dict[str, int]:
    """The address of each routine, or nothing unless all are there."""
    if not all(hasattr(handle, spelling.format(name)) for name in names):
        return {}
    return {name: ctypes.cast(handle[spelling.format(name)], ctypes.c_void_p).value or 0 for name in names}


def _check_mkl_threads(binding: Binding) -> None:
    """Someone else chose Intel's OpenMP before we could: see whether it clashes."""
    assert binding.threads is not None
    before = binding.threads.get()
    binding.threads.set(2)
    try:
        binding.check_products(256)
    except BlasError as error:
        raise BlasError(
            f"{error}, because it runs on Intel's OpenMP while GNU's is loaded. "
            "Set MKL_THREADING_LAYER=GNU before Python starts"
        ) from None
    finally:
        binding.threads.set(before)


def bind(path: str) -> list[Binding]:
    """The checked interfaces of a library file, LP64 first. A damaged file can end the process."""
    try:
        handle = ctypes.CDLL(path)
        facts = _identify(handle, path)
        if facts is None:
            raise BlasError("it is none of OpenBLAS, MKL, BLIS, ATLAS and Accelerate")
        beside = Path(path).with_name("liblapack.so.3")
        lapack = ctypes.CDLL(str(beside)) if facts.vendor == "ATLAS" and beside.exists() else handle
    except (OSError, AttributeError) as error:
        raise BlasError(f"it cannot be loaded ({error})") from None
    found = []
    for bits, spelling in facts.interfaces.items():
        products = _routines(handle, spelling, BLAS_ROUTINES)
        if products:
            solvers = _routines(lapack, spelling, LAPACK_ROUTINES)
            name = facts.vendor.lower() + "-ilp64" * (bits == 64)
            library = Library(name, facts.vendor, facts.version, bits, bool(solvers), facts.threading, path)
            found.append(Binding(library, products | solvers, facts.threads))
            found[-1].check()
    if not found:
        raise BlasError("it has no sgemm and dgemm")
    if facts.threading == _MKL_LAYERS[_INTEL_LAYER]:
        _check_mkl_threads(found[0])
    return found


def bind_scipy() -> Binding:
    """Whatever SciPy was built with, through the LP64 function pointers that it exports everywhere."""
    from numba.extending import get_cython_function_address

    homes = {"scipy.linalg.cython_blas": BLAS_ROUTINES, "scipy.linalg.cython_lapack": LAPACK_ROUTINES}
    routines = {name: int(get_cython_function_address(home, name)) for home in homes for name in homes[home]}
    # A symbol is also looked up in a module's dependencies, so the extension stands for a system library.
    extension = importlib.import_module("scipy.linalg.cython_blas").__file__
    path = next(iter(bundled("scipy")), os.fspath(extension or ""))
    library = Library("scipy", "unknown", "", 32, True, "unknown", path)
    # MKL's layers are SciPy's to choose.
    facts = _identify(ctypes.CDLL(path), path, lambda handle, path: _mkl(handle, path, ours=False))
    if facts is not None:
        library = replace(library, vendor=facts.vendor, version=facts.version, threading=facts.threading)
    binding = Binding(library, routines, facts and facts.threads)
    binding.check()
    return binding
