"""What bad input may do to a call: have it raise our own error, soon, and in little memory."""

import os
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

from nervure.errors import NervureError


@contextmanager
def memory_capped(room):
    """On Linux, mapping over `room` more bytes raises MemoryError, whether or not they are ever touched."""
    if sys.platform != "linux":
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE") + room
    resource.setrlimit(resource.RLIMIT_AS, (cap if before[0] < 0 else min(cap, before[0]), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextmanager
def may_refuse():
    """Let our own errors pass, but for one that only renames a failed allocation."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NervureError as error:
        cause = error
        while cause := cause.__context__:
            if isinstance(cause, MemoryError) and not isinstance(cause, NervureError):
                raise AssertionError(f"it allocated past the cap before it said: {error}") from cause
