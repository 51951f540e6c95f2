"""Time a training step of ALIGNN and of dgllife's models, on real DGL and under `nervure run`."""

import os
from statistics import median

from benchmarks import options, report
from benchmarks.programs import compare
from benchmarks.runner import ROOT

parser = options.parser("benchmarks.programs", __doc__)
peers = os.environ.get("NERVURE_PEERS", str(ROOT / ".peers"))
parser.add_argument("--peers", type=options.folder, default=peers, help="made by scripts/install_programs.sh")
given, rows = parser.parse_args(), []
for found in compare(given.peers, given.threads, 10, given.k or [""]):
    theirs, ours = map(median, found.times)
    figures = f"{theirs / ours:.2f}×", f"{found.outputs:.0e}", f"{found.gradients:.0e}"
    rows.append([found.name, report.duration(ours), report.duration(theirs), *figures])
print(report.heading(given.threads), end="\n\n")
print(report.table(["Step", "nervure", "DGL", "Ratio", "Outputs differ", "Gradients differ"], rows))
