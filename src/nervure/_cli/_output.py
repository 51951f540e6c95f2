"""Lines for the user. Results go to standard output, and everything else to standard error.

Of several ranks, only the first speaks.
"""

import re
import sys
import time
from collections.abc import Iterable, Mapping
from typing import TextIO

from nervure import _ranks
from nervure._secrets import redacted
from nervure.errors import ArgumentError

_GRACE = 5  # seconds

# The library's advice names its arguments; here they are flags.
_FLAGS = {
    r"\bheader=True\b": "--header",
    r"\bheader=False\b": "--no-header",
    r"\bweight=False\b": "--weight none",
    r"\bstring_ids=True\b": "--string-ids",
    r"\b(mmap|triples)=(True\b|(?= ))": r"--\1",
    r"\btriples=False\b": "--no-triples",
    r"(?<= )(header|split|weight|label|features|unlabelled)=(?=[ ,.;]|$)": r"--\1",
    r"(?<= )(weight|label|features|unlabelled)=(?=['\[\d])": r"--\1=",
    r"(?<= )string_ids=": "--string-ids",
    r"(?<= )num_classes=(?= )": "--num-classes",
    r"(?<= )num_classes=": "--num-classes ",
    r"^(?:read_graph|read_images|fit): ": "",
    r"lower the learning rate or set clip_norm": "or lower --lr",
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_flags(options: Iterable[str], allowed: Iterable[str], data: str) -> None:
    if others := set(options).difference(allowed):
        raise ArgumentError(f"{flag(min(others))} does not apply to {data}")


def in_flags(message: str) -> str:
    for pattern, flag in _FLAGS.items():
        message = re.sub(pattern, flag, message)
    return message


def _write(stream: TextIO, line: str) -> None:
    """One line, in which no name from the user's data can move the cursor or fail to be encoded."""
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in redacted(line))
    encoding = stream.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(line: str) -> None:
    if not _ranks.rank():
        _write(sys.stderr, line)


def result(line: str) -> None:
    if not _ranks.rank():
        _write(sys.stdout, line)


def last_words(line: str) -> None:
    """Say why this process fails, on any rank.

    Most failures strike all the ranks. The others wait, so that torchrun ends them once rank 0 has spoken.
    """
    try:
        rank = _ranks.rank()
    except ArgumentError:  # which is then the failure
        rank = 0
    if rank:
        time.sleep(_GRACE)
    _write(sys.stderr, f"rank {rank}: {line}" if rank else line)


def facts(rows: Mapping[str, object]) -> None:
    width = max(map(len, rows), default=0)
    for name, value in rows.items():
        result(f"{name:{width}}  {value}")
