"""Time a training step of ALIGNN and of dgllife's models, on real DGL and under `nervure run`."""

import os

from benchmarks import options, report
from benchmarks.programs import compare
from benchmarks.runner import ROOT

parser = options.parser("benchmarks.programs", __doc__)
peers = os.environ.get("NERVURE_PEERS", str(ROOT / ".peers"))
parser.add_argument("--peers", type=options.folder, default=peers, help="made by scripts/install_programs.sh")
given = parser.parse_args()
rows = [
    [
        name,
        report.duration(found.dgl_seconds),
        report.duration(found.our_seconds),
        f"{found.dgl_seconds / found.our_seconds:.2f}",
        f"{found.outputs:.0e}",
        f"{found.gradients:.0e}",
    ]
    for chosen in given.k or [""]
    for name, found in compare(given.peers, given.threads, 1.0, 2, chosen).items()
]
print(report.heading(given.threads), end="\n\n")
print(report.table(["Step", "DGL", "nervure", "Times faster", "Outputs differ", "Gradients differ"], rows))
