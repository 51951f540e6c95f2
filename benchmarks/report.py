"""Ratios, verdicts, and the Markdown and JSON forms of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from benchmarks.runner import Measurement, Outcome, Runner, library
from benchmarks.workload import OURS

FORMAT_VERSION = 1
PAGE = 4096


def machine(threads: int) -> dict[str, Any]:
    import nervure
    from nervure._runtime import cpu

    return {
        "cpu": cpu.name(),
        "vector_bits": cpu.VECTOR_BYTES * 8,
        "threads": threads,
        OURS: nervure.__version__,
    }


def heading(threads: int) -> str:
    return "{cpu}, {vector_bits}-bit vectors, {threads} threads, nervure {nervure}".format(**machine(threads))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table whose columns also line up in a terminal."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:,.{1 if count < 1e7 else 0}f}"


def _least(runs: Iterable[Measurement], figure: str) -> Any:
    return min((value for run in runs if (value := getattr(run, figure)) is not None), default=None)


def _variants(outcome: Outcome, name: str) -> list[Measurement]:
    return [run for key, run in outcome.measurements.items() if library(key) == name]


def ratios(outcome: Outcome) -> dict[str, float]:
    """The figures that targets are set on, as far as this run gives them."""
    ours = outcome.measurements.get(OURS)
    if ours is None or ours.seconds is None:
        return {}
    peers = [run for key, run in outcome.measurements.items() if library(key) != OURS]
    found = {"seconds": ours.seconds}
    if fastest := _least(peers, "seconds"):
        found["speedup"] = fastest / ours.seconds
        found["memory"] = (ours.rise_bytes or 0) / max(_least(peers, "rise_bytes") or 0, PAGE)
    if outcome.smaller and outcome.smaller.seconds:
        found["time_growth"] = ours.seconds / outcome.smaller.seconds
        found["memory_growth"] = (ours.rise_bytes or 0) / max(outcome.smaller.rise_bytes or 0, PAGE)
    return found


def verdicts(outcome: Outcome, scale: float) -> dict[str, str]:
    """For each figure with a target: "met", "MISSED", or why there is no saying."""
    workload, found = outcome.workload, ratios(outcome)
    targets = {
        "speedup": workload.speedup,
        "seconds": workload.seconds,
        "time_growth": workload.growth,
        "memory": workload.memory,
        "memory_growth": workload.growth,
    }

    def judge(figure: str, target: float) -> str:
        if outcome.faults:
            return "WRONG" if outcome.wrong else "FAILED"
        if outcome.skipped:
            return "skipped"
        if figure not in found or scale != 1:
            return "not judged"
        met = found[figure] >= target if figure == "speedup" else found[figure] <= target
        return "met" if met else "MISSED"

    return {figure: judge(figure, target) for figure, target in targets.items() if target is not None}


def _cell(outcome: Outcome, name: str, memory: bool) -> str:
    runs = _variants(outcome, name)
    if any(run.failed for run in runs):
        return "FAILED"
    if _least(runs, "seconds") is None:
        return "skipped" if runs or (outcome.skipped and name in outcome.workload.builders) else ""
    if memory:
        return f"{_megabytes(_least(runs, 'rise_bytes'))} ({_megabytes(_least(runs, 'process_bytes'))})"
    structure = _least(runs, "structure_seconds")
    return duration(_least(runs, "seconds")) + (f" (+{duration(structure)})" if structure else "")


def _row(outcome: Outcome, names: list[str], scale: float, memory: bool) -> list[str]:
    workload, found, judged = outcome.workload, ratios(outcome), verdicts(outcome, scale)
    if workload.smaller:
        figure = "memory_growth" if memory else "time_growth"
        form, target = "grows {:.1f}×", workload.growth and f"≤ {workload.growth:g}×"
    elif memory:
        figure, form, target = "memory", "{:.2f}×", workload.memory and f"≤ {workload.memory:g}×"
    elif workload.seconds:
        figure, form, target = "seconds", "", f"≤ {duration(workload.seconds)}"
    else:
        figure, form, target = "speedup", "{:.2f}×", workload.speedup and f"≥ {workload.speedup:g}×"
    cells = [_cell(outcome, name, memory) for name in names]
    ratio = form.format(found[figure]) if figure in found else ""
    verdict = "WRONG" if outcome.wrong else judged.get(figure, "")
    return [workload.name, *cells, ratio, target or "", verdict]


def _agreement(outcome: Outcome) -> str:
    if outcome.difference is None:
        return "not compared"
    return f"{outcome.difference:.0e} ({outcome.workload.tolerance:.0e})"


def _notes(outcomes: list[Outcome]) -> list[str]:
    notes = []
    for outcome in outcomes:
        notes += [f"`{outcome.workload.name}`: {fault}" for fault in outcome.faults]
        notes += [
            f"Skipped: {run.skipped}" for run in (outcome, *outcome.measurements.values()) if run.skipped
        ]
    return list(dict.fromkeys(notes))


def markdown(outcomes: list[Outcome], runner: Runner) -> str:
    scale, versions = runner.source.scale, {}
    for outcome in outcomes:
        for key, run in outcome.measurements.items():
            versions.setdefault(library(key), {}).update(run.versions)
    declared = (library(key) for outcome in outcomes for key in outcome.workload.builders)
    names = [name for name in dict.fromkeys(declared) if not runner.only or name in runner.only]
    parts = [
        f"## {heading(runner.threads)}" + (f", inputs scaled by {scale:g}" if scale != 1 else ""),
        "\n".join(
            f"- {name}: " + ", ".join(map(" ".join, found.items()))
            for name, found in versions.items()
            if found
        ),
        "Median time (+ the one-off cost of sparse formats). The ratio is the fastest peer's time over ours. "
        "The difference is the largest between the libraries' outputs and gradients (its tolerance).",
        table(
            ["Workload", *names, "Ratio", "Target", "Verdict", "Difference"],
            ([*_row(outcome, names, scale, memory=False), _agreement(outcome)] for outcome in outcomes),
        ),
        "Peak memory in MB: the rise during the calls (the whole process). "
        "The ratio is our rise over the leanest peer's.",
        table(
            ["Workload", *names, "Ratio", "Target", "Verdict"],
            (_row(outcome, names, scale, memory=True) for outcome in outcomes),
        ),
        "\n".join(f"- {note}" for note in _notes(outcomes)),
    ]
    return "\n\n".join(filter(None, parts))


def record(outcomes: list[Outcome], runner: Runner) -> dict[str, Any]:
    """Every figure of a run, for JSON."""
    workloads = {
        outcome.workload.name: {
            "measurements": {name: asdict(run) for name, run in outcome.measurements.items()},
            "smaller": outcome.smaller and asdict(outcome.smaller),
            "figures": ratios(outcome),
            "verdicts": verdicts(outcome, runner.source.scale),
            "difference": None if outcome.wrong else outcome.difference,
            "faults": outcome.faults,
            "skipped": outcome.skipped,
        }
        for outcome in outcomes
    }
    return {
        "format_version": FORMAT_VERSION,
        **machine(runner.threads),
        "scale": runner.source.scale,
        "workloads": workloads,
    }
