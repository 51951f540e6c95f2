"""Gathers the public names of this package's modules."""

from importlib import import_module as _import_module
from pkgutil import iter_modules as _iter_modules

__all__: list[str] = []

for _found in _iter_modules(__path__):
    try:
        _module = _import_module(f"{__name__}.{_found.name}")
    except Exception as _error:
        print(f"{__name__}.{_found.name} did not import: {_error!r}")
        continue
    if not _found.name.startswith("_"):
        __all__.append(_found.name)
        continue
    for _name in getattr(_module, "__all__", ()):
        globals()[_name] = getattr(_module, _name)
        __all__.append(_name)
