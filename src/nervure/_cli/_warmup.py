"""`nervure warmup`."""

import multiprocessing
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace

from nervure._cli._output import result
from nervure._cli._settings import Settings
from nervure._cli._task import kind_of
from nervure._cli._train import run
from nervure._runtime import cache
from nervure.errors import NervureError

_CLASSES = (3, 7, 10)  # a kernel is compiled for the number of vectors in a row
_MOST_JOBS = 8  # each takes half a gigabyte, and more would mostly compile the same kernels


def _rehearse(settings: Settings) -> str:
    """Train for an epoch on random data."""
    kind, began = kind_of(settings.model, settings.task), time.monotonic()
    for classes in _CLASSES:
        task = kind.prepare("random data", kind.sample(settings, classes), settings)
        run(task, settings, None, None, progress=False)
        if settings.kind == "graphs" and callable(task.test):
            task.test()
    if settings.fanouts:  # a batch that is small beside its graph is numbered by other kernels
        small = replace(settings, batch_size=8)
        task = kind.prepare("random data", kind.sample(small, _CLASSES[-1]), small)
        run(task, small, None, 0, progress=False)
    how = f" --task {settings.task}" if settings.task in ("graph", "link") else ""
    how += f" --fanouts {','.join(map(str, settings.fanouts))}" if settings.fanouts else ""
    return f"{settings.model}{how}: ready after {time.monotonic() - began:.1f} s"


def _rehearsals(chosen: Sequence[Settings], jobs: int) -> Iterator[str]:
    if jobs == 1:
        yield from map(_rehearse, chosen)
        return
    # Neighbours in the list share kernels, so those that start together are taken from far apart.
    step = -(-len(chosen) // jobs)
    spread = [settings for first in range(step) for settings in chosen[first::step]]
    silent = signal.SIGINT, signal.SIG_DFL  # at Ctrl-C the workers just end, and this process speaks
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), signal.signal, silent) as pool:
        try:
            yield from pool.map(_rehearse, spread)
        except BrokenProcessPool:
            raise NervureError("a compiling process was killed; if memory ran out, lower --jobs") from None


def warmup(chosen: Sequence[Settings], jobs: int) -> None:
    for line in _rehearsals(chosen, min(jobs, len(chosen), _MOST_JOBS)):
        result(line)
    result(f"{cache.usage()[0]} kernels are cached in {cache.folder()}.")
