"""The wait for kernels: each family's quick start from an empty cache and again, and `nervure warmup`."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import options, report
from benchmarks.runner import environment
from scripts.examples import QUICK_STARTS, write_program


def _row(name: str, arguments: list[str], threads: int, folder: str) -> list[str]:
    times = []
    with TemporaryDirectory() as cache:
        variables = {**environment(threads), "NERVURE_CACHE_DIR": cache}
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments], cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL
            )
            times.append(time.perf_counter() - start)
        kernels = len(list(Path(cache).glob("*.kernel")))
    return [name, str(kernels), *map(report.duration, (*times, times[0] - times[1]))]


def main() -> int:
    given = options.parser("benchmarks.first_run", __doc__).parse_args()
    with TemporaryDirectory() as folder:
        runs = {Path(page).stem: [str(write_program(page, Path(folder)))] for page in QUICK_STARTS}
        for jobs in sorted({1, given.threads}):
            runs[f"warmup --jobs {jobs}"] = ["-m", "nervure", "warmup", "--jobs", str(jobs)]
        chosen = [name for name in runs if not given.k or any(k in name for k in given.k)]
        rows = [_row(name, runs[name], given.threads, folder) for name in chosen]
    print(f"## {report.heading(given.threads)}\n")
    print(report.table(["Program", "Kernels", "First run", "Second", "Compiling"], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
