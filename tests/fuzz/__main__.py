"""Fuzz the parsers with atheris, each in a process of its own: `python -m tests.fuzz --help`."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.fuzz.targets import TARGETS


def fuzz(name, seconds, folder):
    """Whether the parser held, and a line about it."""
    home = folder / name
    home.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "tests.fuzz.worker", name, home, str(seconds)]
    with (log := home / "log.txt").open("w") as stream:
        status = subprocess.run(command, stdout=stream, stderr=stream).returncode
    text = log.read_text(errors="replace")
    if not status and (done := re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text)):
        return True, f"{name}: no fault in {int(done[1]):,} inputs, which reached {int(done[2]):,} branches"
    found = re.search(r"Test unit written to (.*)", text)
    again = f", and run: python -m tests.fuzz {name} --replay {found[1]}" if found else ""
    return False, f"{name}: FAILED. See {log}{again}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("names", nargs="*", metavar="parser", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, help="parsers at once; by default one for each core")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for corpora, logs and finds")
    parser.add_argument("--replay", type=Path, help="read this one input, without atheris")
    options = parser.parse_args()
    names = options.names or list(TARGETS)
    if unknown := sorted(set(names) - set(TARGETS)):
        parser.error(f"no parser is named {unknown[0]!r}; choose from {', '.join(TARGETS)}")
    if options.seconds < 1:  # which libFuzzer would take as no limit
        parser.error("--seconds must be at least 1")
    if options.replay:
        if len(names) != 1:
            parser.error("--replay needs the name of one parser")
        (files := options.folder / names[0] / "replayed").mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as scratch:
            TARGETS[names[0]].strictly(files, next(iter(TARGETS[names[0]].seeds(Path(scratch)))))
        TARGETS[names[0]].run(files, options.replay.read_bytes())
        print(f"no fault; the files are in {files}")
        return 0

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    failures = 0
    with ThreadPoolExecutor(options.jobs or cores) as pool:
        for held, line in pool.map(lambda name: fuzz(name, options.seconds, options.folder), names):
            print(line, flush=True)
            failures += not held
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
