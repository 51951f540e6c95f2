"""Rewrite the list of public names, signatures and flags: python -m tests.promises.surface

It refuses a change that would break a program written against the list as it was.
"""

import inspect
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import typer

import nervure
from nervure._cli._app import app

LISTING = Path(__file__).with_name("surface.txt")
_Parameter = inspect.Parameter
_PREFIXES = {_Parameter.VAR_POSITIONAL: "*", _Parameter.VAR_KEYWORD: "**", _Parameter.KEYWORD_ONLY: "."}


def _is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("nervure")


def _default(value):
    plain = value is None or isinstance(value, bool | int | float | str | tuple)
    return repr(value).replace(" ", "") if plain else "..."


def _parameters(function):
    """A word for each: "name", "name=default", "*name", "**name", and ".name" if it is keyword-only."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        _PREFIXES.get(x.kind, "") + x.name + ("" if x.default is x.empty else f"={_default(x.default)}")
        for x in found
        if x.name != "self"
    ]


def _modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from _modules(import_module(f"{package.__name__}.{found.name}"))


def _described(name, thing, classes):
    """What a class inherits from a public one is listed there, and the base as "Class<Base"."""
    if not inspect.isclass(thing):
        yield name, _parameters(thing) if callable(thing) and _is_ours(thing) else []
        return
    yield name, _parameters(thing.__init__) if _is_ours(thing.__init__) else []
    if classes[thing] != name:
        return
    bases = [base for base in thing.__mro__[1:] if base in classes]
    yield from ((f"{name}<{classes[base]}", []) for base in bases)
    for home in filter(_is_ours, thing.__mro__):
        for member, value in vars(home).items():
            if not member.startswith("_") and not any(home in base.__mro__ for base in bases):
                value = getattr(value, "__func__", value)
                yield f"{name}.{member}", _parameters(value) if inspect.isfunction(value) else []


def current():
    # The compatibility layers come last, so that a class which they repeat stands under its own name.
    modules = sorted(_modules(nervure), key=lambda each: ("compat" in each.__name__, each.__name__))
    things = {
        f"{module.__name__}.{name}".removeprefix("nervure."): getattr(module, name)
        for module in modules
        for name in sorted(getattr(module, "__all__", ()))
    }
    classes, found = {thing: name for name, thing in reversed(things.items()) if inspect.isclass(thing)}, {}
    for name, thing in things.items():
        for key, words in _described(name, thing, classes):
            found.setdefault(key, words)
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        found[f"command:{name}"] = [f".{flag}=" if flag.startswith("-") else flag for flag in flags]
    return found


def stored():
    return {name: words for name, *words in map(str.split, LISTING.read_text("utf-8").splitlines())}


def _still_accepts(old, new):
    placed = [[word for word in words if word[0] not in ".*"] for words in (old, new)]
    added = [word for word in new if word not in old]
    relaxed = {word.partition("=")[0] for word in added}  # a parameter may gain a default
    return (
        all(word in new or word in relaxed for word in old)
        and all("=" in word or word[0] == "*" for word in added)
        and all(a.partition("=")[0] == b.partition("=")[0] for a, b in zip(*placed, strict=False))
    )


def broken(old, new):
    """The names whose callers would fail, or get something else."""
    return [name for name, words in old.items() if name not in new or not _still_accepts(words, new[name])]


if __name__ == "__main__":
    surface = current()
    if names := broken(stored(), surface):
        sys.exit(f"This would break programs that use: {', '.join(names)}")
    LISTING.write_text("".join(" ".join([name, *words]) + "\n" for name, words in surface.items()), "utf-8")
