"""Rewrite the table of what works where in docs/frameworks.md: python -m tests.conformance.table

It lists what the suite expects of each sample, and the suite fails if a route does more or less.
"""

from pathlib import Path

from tests.conformance import routes
from tests.conformance.routes import refusal
from tests.conformance.suite import SAMPLES

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
TRACED = ["torch.compile", "torch.export", "torch.vmap", "tf.function", "jax.jit", "jax.vmap"]
HEADER = f"| Functions | {' | '.join(f'`{route}`' for route in TRACED)} | Half | Derivatives |\n"


def _cell(samples, route):
    refused = [sample for sample in samples if refusal(sample, route)]
    if not refused:
        return "yes"
    if all(not sample.sized for sample in refused) and len(refused) < len(samples):
        return "with `size`"
    return "no" if len(refused) == len(samples) else "in part"


def _cells(samples):
    assert not any(refusal(sample, route) for sample in samples for route in {*routes.ROUTES} - {*TRACED})
    floating = [sample for sample in samples if sample.inputs]
    half = "" if not floating else "yes" if all(sample.half for sample in floating) else "no"
    order = "none" if not floating else "second" if all(sample.twice for sample in floating) else "first"
    return (*[_cell(samples, route) for route in TRACED], half, order)


def page():
    functions, rows = {}, {}
    for name, sample in SAMPLES.items():
        if not name.split()[0].rpartition(".")[2].startswith("_"):
            functions.setdefault(name.split()[0], []).append(sample)
    for name in sorted(functions, key=str.lower):
        family, _, short = name.partition(".")
        rows.setdefault((family, _cells(functions[name])), []).append(f"`{short}`")
    lines = [
        f"| **{family}**: {', '.join(names)} | {' | '.join(cells)} |\n"
        for (family, cells), names in rows.items()
    ]
    rule = "|---" * (len(TRACED) + 3) + "|\n"
    return PAGE.read_text("utf-8").partition("| Functions |")[0] + HEADER + rule + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
