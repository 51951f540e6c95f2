"""Load a library in a process of its own first, where a damaged one can crash or exit and harm nobody."""

import json
import os
import subprocess
import sys
from dataclasses import asdict

from nervure._runtime.blas._binding import Library
from nervure._runtime.blas._vendors import bind
from nervure.errors import BlasError

_SECONDS = 120
_MARK = "nervure-trial "  # libraries print too

_passed: dict[str, list[Library]] = {}


def answer(path: str) -> None:
    """The child's side."""
    try:
        result: object = [asdict(binding.library) for binding in bind(path)]
    except BlasError as error:
        result = str(error)
    print(f"\n{_MARK}{json.dumps(result)}", flush=True)


def trial(path: str) -> list[Library]:
    """The interfaces of a library file that loads and passes its self-check."""
    if path in _passed:
        return _passed[path]
    code = f"import sys; from {__name__} import answer; answer(sys.argv[1])"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", code, path],
            env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
            timeout=_SECONDS, check=False,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BlasError(f"its self-check did not finish ({error})") from None
    answers = [line.removeprefix(_MARK) for line in done.stdout.splitlines() if line.startswith(_MARK)]
    if done.returncode or not answers:
        said = " ".join((done.stdout + done.stderr).split())[-300:]
        raise BlasError(
            f"it ended the process that checked it, with status {done.returncode}. {said}".strip()
        )
    result = json.loads(answers[-1])
    if isinstance(result, str):
        raise BlasError(result)
    return _passed.setdefault(path, [Library(**fields) for fields in result])
