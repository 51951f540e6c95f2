"""Time nervure and every installed peer on the same inputs, and check that their results agree."""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks import (
    convolution,
    ctc,
    dense,
    graph,
    graph_layers,
    options,
    overhead,
    points,
    readers,
    recurrent,
    report,
    sampling,
    sparse,
)
from benchmarks.runner import ROOT, Runner, library
from benchmarks.workload import Source, Workload

WORKLOADS = [
    *graph.WORKLOADS,
    *graph_layers.WORKLOADS,
    *sampling.WORKLOADS,
    *points.WORKLOADS,
    *dense.WORKLOADS,
    *convolution.WORKLOADS,
    *ctc.WORKLOADS,
    *recurrent.WORKLOADS,
    *sparse.WORKLOADS,
    *readers.WORKLOADS,
    *overhead.WORKLOADS,
]


def main(arguments: list[str] | None = None, workloads: list[Workload] = WORKLOADS) -> int:
    """Return 1 if a library failed or results differ. A missed target shows in the table alone."""
    libraries = sorted({library(name) for workload in workloads for name in workload.builders})
    peers = os.environ.get("NERVURE_PEERS", str(ROOT / ".peers"))
    parser = options.parser("benchmarks", __doc__)
    add = parser.add_argument
    add("--peers", type=options.folder, default=peers, metavar="DIR", help="made by install_peers.sh")
    add("--only", nargs="+", default=(), choices=libraries, help="run these libraries alone")
    add("--scale", type=float, default=1.0, help="shrink generated inputs by this factor, for a quick check")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    add("--list", action="store_true", help="print the workloads' names and stop")
    given = parser.parse_args(arguments)
    if not 0 < given.scale <= 1:
        parser.error(f"--scale must be above 0 and at most 1, got {given.scale}")
    if given.json and (given.json.is_dir() or not given.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, got {given.json}")
    chosen = options.select(workloads, given.k, parser)
    chosen = [w for w in chosen if not given.only or any(library(name) in given.only for name in w.builders)]
    if given.list:
        print("\n".join(workload.name for workload in chosen))
        return 0

    runner = Runner(Source(given.data, given.scale), given.peers, given.threads, given.only)
    outcomes, start = [], time.perf_counter()
    for number, workload in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {workload.name}", file=sys.stderr, flush=True)
        outcomes.append(runner.run(workload))
    print(f"{report.markdown(outcomes, runner)}\n\nThe run took {time.perf_counter() - start:.0f} s.")
    if given.json:
        given.json.write_text(json.dumps(report.record(outcomes, runner), indent=1) + "\n")
    return int(any(outcome.faults for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
