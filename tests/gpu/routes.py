"""Rewrite the table of each op's route in docs/gpu.md: python -m tests.gpu.routes"""

from importlib import import_module
from pathlib import Path

from nervure import _op
from nervure._device.ops import entry_of

PAGE = Path(__file__).parents[2] / "docs" / "gpu.md"
HEADER = "| Family | Route | Ops |\n|---|---|---|\n"
_ROUTES = ("Triton", "PyTorch", "Host")


def page():
    for module in ("tests.conformance.suite", "nervure.distributed._exchange"):
        import_module(module)
    rows = {}
    for op in _op.declared:
        package, family, *_ = *op.describe.__module__.split("."), ""
        if package == "nervure":
            route = entry.route if (entry := entry_of(op)) else "Host"
            rows.setdefault(("shared" if family[0] == "_" else family, _ROUTES.index(route)), []).append(
                op.name
            )
    lines = [
        f"| {family} | {_ROUTES[route]} | {', '.join(f'`{name}`' for name in sorted(names))} |\n"
        for (family, route), names in sorted(rows.items())
    ]
    return PAGE.read_text("utf-8").partition(HEADER)[0] + HEADER + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
