"""`nervure run`."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from nervure.compat._startup.sitecustomize import python_path


def names_a_program(arguments: Sequence[str]) -> bool:
    """Whether they start with a script or with `-m MODULE`."""
    first = arguments[0] if arguments else "-"
    return not first.startswith("-") or (first.startswith("-m") and list(arguments) != ["-m"])


def run(arguments: Sequence[str]) -> int:
    """Become `python ARGUMENTS`, so that the program has the process, its signals and its streams."""
    command, environment = [sys.executable, *arguments], {**os.environ, "PYTHONPATH": python_path()}
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    # Windows cannot replace a process. Its console sends Ctrl-C to the child as well.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command, env=environment)
