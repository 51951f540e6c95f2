"""The options that the benchmark commands share."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.runner import ROOT


def folder(text: str) -> Path:
    """An absolute path, since workers run from the repository's root."""
    return Path(text).absolute()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, got {text!r}")
    return int(text)


def parser(module: str, description: str | None) -> argparse.ArgumentParser:
    shared = Path(os.environ.get("NERVURE_SHARED", ROOT.parent / "shared"))
    made = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    add = made.add_argument
    add("-k", nargs="+", action="extend", metavar="SUBSTRING", help="run the names that hold any of these")
    add("--threads", type=_count, default=2, metavar="N", help="for every library (default 2)")
    add("--data", type=folder, default=str(shared / "data"), metavar="DIR", help="holds graphs/ and images/")
    return made


def select(items: Sequence[Any], patterns: list[str] | None, parser: argparse.ArgumentParser) -> list[Any]:
    """The `items` that `-k` names."""
    for pattern in patterns or ():
        if not any(pattern in item.name for item in items):
            parser.error(f"-k {pattern!r} matches none of: {', '.join(item.name for item in items)}")
    return [item for item in items if not patterns or any(pattern in item.name for pattern in patterns)]
