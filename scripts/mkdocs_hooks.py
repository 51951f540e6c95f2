"""Add to the manual what is not in docs/: the README, its neighbours and a page for each public module."""

import inspect
import json
import logging
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
log = logging.getLogger("mkdocs.hooks")

_FROM_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "LICENSE": "licence.txt"}
# Their classes are made on import, from those of another module.
_TWINS = {"nervure.torch.nn": "nervure.nn", "nervure.torch.models": "nervure.models"}
# `Tensor` and `Graph` get most of their methods from private bases.
_MIXED = ("nervure", "nervure.graph")
# Importing these takes a framework, so their pages are not checked against `__all__`.
_UNCHECKED = ("nervure.torch", "nervure.keras", "nervure.compat")


def _public_modules() -> list[str]:
    """All but those inside `compat`, whose names the migration pages list."""
    paths = (path.relative_to(ROOT / "src").with_suffix("") for path in (ROOT / "src").rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return sorted(name for name in names if "._" not in name and not name.startswith("nervure.compat."))


MODULES = _public_modules()


def _exports(module: str) -> dict[str, object]:
    if module.startswith(_UNCHECKED):
        return {}
    loaded = import_module(module)
    values = {name: getattr(loaded, name) for name in loaded.__all__}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def _is_made(value: object) -> bool:
    """Whether another function defines it, so that mkdocstrings, which reads the source, cannot see it."""
    return inspect.isfunction(value) and "<locals>" in inspect.unwrap(value).__code__.co_qualname


def _row(module: str, name: str, function: Callable[..., object]) -> str:
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    call, doc = f"{name}{inspect.Signature(bare)}", " ".join((function.__doc__ or "").split())
    return f'| <span id="{module}.{name}"></span>`{call}` | {doc} |\n'


def _assigned_methods() -> str:
    """The methods of `Tensor` that have no `def` of their own, which mkdocstrings misses too."""
    methods = inspect.getmembers(import_module("nervure").Tensor, inspect.isfunction)
    names = [f"`{name}`" for name, method in methods if name[0] != "_" and method.__name__ != name]
    return f"## More methods of Tensor\n\nThese follow their namesakes in PyTorch: {', '.join(names)}.\n\n"


def _reference(module: str) -> str:
    made = {name: value for name, value in _exports(module).items() if _is_made(value)}
    options = {
        "filters": ["!^_", *(f"!^{name}$" for name in made)],
        "inherited_members": module in _MIXED,
        "members": False if module in _TWINS else None,
    }
    text = f"# {module}\n\n::: {module}\n    options: {json.dumps(options)}\n\n"
    if twin := _TWINS.get(module):
        text += f"The arguments are those in [`{twin}`]({twin}.md).\n"
    if module == "nervure":
        text += _assigned_methods()
    if made:
        text += "## Named forms\n\n| Function | Gives |\n|---|---|\n"
    return text + "".join(_row(module, name, function) for name, function in made.items())


def _relinked(markdown: str) -> str:
    return re.sub(
        r"(?<=\]\()[^)]+", lambda link: _FROM_ROOT.get(link[0], link[0].removeprefix("docs/")), markdown
    )


def on_config(config: MkDocsConfig) -> None:
    config.nav.insert(-1, {"API": [{module: f"api/{module}.md"} for module in MODULES]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for source, target in _FROM_ROOT.items():
        files.append(File.generated(config, target, content=_relinked((ROOT / source).read_text("utf-8"))))
    for module in MODULES:
        files.append(File.generated(config, f"api/{module}.md", content=_reference(module)))


def on_page_content(html: str, page: Page, **_: object) -> None:
    """A name that is exported lazily, and not also imported under TYPE_CHECKING, would be left out unseen."""
    module = page.file.name
    if module in MODULES and (lost := [x for x in _exports(module) if f'id="{module}.{x}"' not in html]):
        log.warning("The reference of %s lacks %s.", module, ", ".join(lost))
