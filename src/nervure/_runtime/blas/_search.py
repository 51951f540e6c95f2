"""Where each vendor's library files may be."""

import os
import site
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"

# In the default order. Debian keeps each build in a folder of its own.
PATTERNS = {
    "openblas": ("libscipy_openblas*", "openblas*/libopenblas*", "libopenblas*", "openblas*.dll"),
    "mkl": ("libmkl_rt.*", "mkl_rt*.dll"),
    "accelerate": (),
    "blis": ("blis*/libblis*", "libblis*"),
    "atlas": ("atlas/libblas.so*", "atlas/libsatlas.so*", "libsatlas.so*"),
}
_SYSTEM = (
    "/opt/intel/oneapi/mkl/latest/lib",
    "/opt/OpenBLAS/lib",
    "/opt/homebrew/opt/openblas/lib",
    "/opt/homebrew/lib",
    "/usr/local/opt/openblas/lib",
    "/usr/local/lib",
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or ''}",
    "/usr/lib64",
    "/usr/lib",
)


def _package(name: str) -> list[Path]:
    """A package's folder, found without importing it: some of these would load a library globally."""
    spec = find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def _wheel_folders(name: str) -> list[Path]:
    return [
        folder for home in _package(name) for folder in (home.with_name(f"{name}.libs"), home / ".dylibs")
    ]


def folders() -> list[Path]:
    """The folders that are searched, in order. Relative entries are skipped, lest they load stray code."""
    variable = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
    found = [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep)]
    if root := os.environ.get("MKLROOT"):
        found += [Path(root, tail) for tail in ("lib", "lib/intel64", "bin")]
    found += [home / "lib" for name in ("scipy_openblas32", "scipy_openblas64") for home in _package(name)]
    tail = "Library/bin" if sys.platform == "win32" else "lib"
    found += [Path(prefix, tail) for prefix in (sys.prefix, site.getuserbase())]
    found += [*map(Path, _SYSTEM), *_wheel_folders("numpy")]
    return [folder for folder in dict.fromkeys(found) if folder.is_absolute() and os.path.isdir(folder)]


def _matches(places: list[Path], vendor: str) -> list[str]:
    found = (
        file for folder in places for pattern in PATTERNS[vendor] for file in sorted(folder.glob(pattern))
    )
    shared = (
        file for file in found if {".so", ".dylib", ".dll"} & set(file.suffixes) and os.path.isfile(file)
    )
    return list(dict.fromkeys(str(file.resolve()) for file in shared))


def bundled(package: str) -> list[str]:
    """The OpenBLAS inside a wheel of NumPy or SciPy."""
    return _matches(_wheel_folders(package), "openblas")


def files(vendor: str) -> list[str]:
    if vendor == "accelerate":  # the system's libraries are in a cache, not on disk
        return [ACCELERATE] if sys.platform == "darwin" else []
    return _matches(folders(), vendor)


def report(vendor: str) -> str:
    """What was looked for, and where."""
    if vendor == "accelerate":
        return f"It is part of macOS, at {ACCELERATE}, and this system is {sys.platform}."
    return f"Looked for {', '.join(PATTERNS[vendor])} in:\n" + "\n".join(
        f"  {folder}" for folder in folders()
    )
