"""Rewrite the table of names in docs/dgl.md from `nervure.compat.dgl`: python scripts/dgl_names.py"""

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import nervure.compat.dgl as dgl

PAGE = Path(__file__).parents[1] / "docs" / "dgl.md"
HEADER = "| In | Names |\n|---|---|\n"


def _rows() -> Iterator[tuple[str, list[str]]]:
    """Each name under the shortest path that gives it, and then the modules that only repeat names."""
    queue, seen, repeats = [("dgl", dgl)], {}, []
    for path, module in queue:
        values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        for name, value in values.items():
            if isinstance(value, ModuleType) and all(value is not known for _, known in queue):
                queue.append((f"{path}.{name}", value))
        new = [
            name
            for name, value in values.items()
            if not isinstance(value, ModuleType) and not any(value is old for old in seen.get(name, ()))
        ]
        for name in new:
            seen.setdefault(name, []).append(values[name])
        if new:
            yield f"`{path}`", new
        else:
            repeats.append(path)
    yield "A graph", [name for name in dir(dgl.DGLGraph) if not name.startswith("_")]
    yield "Modules that repeat some of these", sorted(repeats)


def page() -> str:
    table = "".join(f"| {where} | {', '.join(f'`{name}`' for name in names)} |\n" for where, names in _rows())
    return PAGE.read_text("utf-8").partition(HEADER)[0] + HEADER + table


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
