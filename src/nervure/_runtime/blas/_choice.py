"""Which library is in use: that of a call, else of NERVURE_BLAS, else the first in the default order."""

import os
import threading
import warnings
from contextlib import suppress
from functools import cache

import numpy as np

from nervure._runtime.blas import _search
from nervure._runtime.blas._binding import Binding, Library
from nervure._runtime.blas._trial import trial
from nervure._runtime.blas._vendors import bind, bind_scipy
from nervure.errors import ArgumentError, BlasError

_ORDER = ("scipy", *_search.PATTERNS)
_WIDTHS = {"": (32, 64), "lp64": (32,), "ilp64": (64,)}
_ADVICE = {
    "openblas": "Install it with `pip install scipy-openblas32`, or scipy-openblas64 for ILP64",
    "mkl": "Install it with `pip install mkl`, or set MKLROOT",
    "blis": "Install it with `apt install libblis4-openmp`, or libblis64-4-openmp for ILP64",
    "atlas": "Install it, LP64 only, with `apt install libatlas3-base`",
    "accelerate": "Choose another vendor",
}

_selected: Binding | None = None
_scipy, _bind = cache(bind_scipy), cache(bind)


def _from_file(path: str, widths: tuple[int, ...], vendor: str | None = None) -> Binding | None:
    def suits(library: Library) -> bool:
        return library.integer_bits in widths and vendor in (None, library.vendor.lower())

    if not any(map(suits, trial(path))):
        return None
    return next((binding for binding in _bind(path) if suits(binding.library)), None)


def _from_vendor(vendor: str, widths: tuple[int, ...]) -> Binding:
    faults: dict[str, BlasError] = {}
    files = _search.files(vendor)
    for bits in widths:
        for path in files:
            try:
                if path not in faults and (found := _from_file(path, (bits,), vendor)):
                    return found
            except BlasError as error:
                faults[path] = error
        with suppress(BlasError):
            if bits == 32 and _scipy().library.vendor.lower() == vendor:
                return _scipy()
    kind = vendor if len(widths) > 1 else f"{vendor} with {'I' * (widths[0] == 64)}LP64"
    refused = "".join(f"\n{path} was refused: {error}" for path, error in faults.items())
    raise BlasError(
        f"found no working {kind}. {_ADVICE[vendor]}, or give the path of the library file. "
        f"{_search.report(vendor)}{refused}"
    )


def find(wanted: str | Library) -> Binding:
    """Load the library that a name, a path or an entry of `available` stands for."""
    if isinstance(wanted, Library):
        return _scipy() if wanted.name == "scipy" else _named_file(wanted.path, (wanted.integer_bits,))
    name = wanted.strip().lower()
    vendor, _, width = name.partition("-")
    if name == "scipy":
        return _scipy()
    if vendor in _search.PATTERNS and width in _WIDTHS:
        return _from_vendor(vendor, _WIDTHS[width])
    if not os.path.dirname(wanted):
        raise ArgumentError(
            f"the BLAS must be one of {', '.join(_ORDER)}, a vendor with -lp64 or -ilp64, "
            f"or the path of a library file, got {wanted!r}."
        )
    if not os.path.isfile(wanted):
        raise BlasError(f"there is no library file {wanted}.")
    return _named_file(os.path.realpath(wanted), _WIDTHS[""])


def _named_file(path: str, widths: tuple[int, ...]) -> Binding:
    try:
        # One binding for each library, so that one count of users guards its threads.
        found = _scipy() if path in _search.bundled("scipy") else _from_file(path, widths)
    except BlasError as error:
        raise BlasError(f"{path} was refused: {error}") from None
    if found is None:
        raise BlasError(f"{path} has no interface with {widths[0]}-bit integers in this process.")
    return found


@cache
def _variable() -> str:
    return os.environ.get("NERVURE_BLAS", "").strip()


@cache
def _default() -> Binding:
    if wanted := _variable():
        try:
            return find(wanted)
        except (ArgumentError, BlasError) as error:
            raise type(error)(f"NERVURE_BLAS={wanted}: {error}") from None
    faults = []
    for name in _ORDER:
        try:
            found = find(name)
        except BlasError as error:
            faults.append(f"{name}: {error}")
            continue
        if faults:
            warnings.warn(f"{faults[0]}. Using {found.library}.", RuntimeWarning, stacklevel=1)
        return found
    raise BlasError("no BLAS works here.\n" + "\n".join(faults))


def chosen() -> Binding:
    return _selected or _default()


def is_named() -> bool:
    """Whether the user has asked for a library, which then gets every plain product, narrow ones too."""
    return _selected is not None or bool(_variable())


def select(binding: Binding | None) -> Binding | None:
    """Make `binding` the chosen one, None standing for the default, and return what it replaces."""
    global _selected
    before, _selected = _selected, binding
    return before


def available() -> list[Library]:
    found = []
    with suppress(BlasError):
        found.append(_scipy().library)
    for vendor in _search.PATTERNS:
        for path in _search.files(vendor):
            with suppress(BlasError):
                found += [] if found and path == found[0].path else trial(path)
    return list(dict.fromkeys(found))


def describe() -> str:
    return str(chosen().library)


class _SingleThreaded(threading.local):
    """Holds the chosen library at one thread, and keeps it this thread's choice until the block ends."""

    def __init__(self) -> None:
        self.held: list[Binding] = []

    def __enter__(self) -> None:
        self.held.append(chosen().__enter__())

    def __exit__(self, *_: object) -> None:
        self.held.pop().__exit__()


single_threaded = _SingleThreaded()


def gemm_address(dtype: np.dtype) -> int:
    """The Fortran `sgemm` or `dgemm`, for a kernel that is launched under `single_threaded`."""
    held = single_threaded.held
    return (held[-1] if held else chosen()).gemm_address(dtype)
