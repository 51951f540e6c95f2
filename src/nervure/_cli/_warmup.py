"""`nervure warmup`."""

import time
from collections.abc import Sequence
from dataclasses import replace

from nervure._cli._output import result
from nervure._cli._settings import Settings
from nervure._cli._task import kind_of
from nervure._cli._train import run
from nervure._runtime import cache

_CLASSES = (3, 7, 10)  # a kernel is compiled for the number of vectors in a row


def warmup(chosen: Sequence[Settings]) -> None:
    """Train each model for an epoch on random data."""
    for settings in chosen:
        kind, began = kind_of(settings.model, settings.task), time.monotonic()
        for classes in _CLASSES:
            task = kind.prepare("random data", kind.sample(settings, classes), settings)
            run(task, settings, None, None)
            if settings.kind == "graphs" and callable(task.test):
                task.test()
        if settings.fanouts:  # a batch that is small beside its graph is numbered by other kernels
            small = replace(settings, batch_size=8)
            run(kind.prepare("random data", kind.sample(small, _CLASSES[-1]), small), small, None, 0)
        how = f" --task {settings.task}" if settings.task in ("graph", "link") else ""
        how += f" --fanouts {','.join(map(str, settings.fanouts))}" if settings.fanouts else ""
        result(f"{settings.model}{how}: ready after {time.monotonic() - began:.1f} s")
    result(f"{cache.usage()[0]} kernels are cached in {cache.folder()}.")
