"""Our own worker threads. The caller works too, and waits only for ranges that a worker has begun.

A worker that is asleep or descheduled therefore delays nobody, which is what keeps a short kernel short
beside a spinning BLAS pool or a busy core. Workers never take the GIL once started.
"""

import ctypes
import os
import sys
import threading

import numpy as np

from nervure._runtime import threads
from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.native import atomic_add, atomic_load, atomic_swap, call, pause

# Words of the shared state. Each worker then has two of its own: whether it sleeps, and on which lock.
_ROUND, _ENTRY, _JOB, _HELPERS, _BUSY, _WORKERS = 0, 1, 2, 3, 8, 16
_SPINS = 40000  # about 1 ms: longer than the Python between two large ops, shorter than a time slice


@kernel
def _serve(start: int, stop: int, state: Ints, worker: int, acquire: int) -> None:
    asleep, seen, idle = _WORKERS + 2 * worker, 0, 0
    while True:
        latest = atomic_load(state, _ROUND)
        if latest != seen:
            seen = latest
            # Announce first, look second. The caller closes first and looks second, so a job
            # cannot be freed while a worker is on its way in.
            atomic_add(state, _BUSY, 1)
            entry = atomic_load(state, _ENTRY)
            if entry != 0 and worker < atomic_load(state, _HELPERS):
                call(entry, atomic_load(state, _JOB))
                idle = 0
            atomic_add(state, _BUSY, -1)
        elif idle < _SPINS:
            idle += 1
            pause(state)
        else:
            idle = 0
            atomic_swap(state, asleep, 1)
            # Whoever clears the flag decides: if the caller did, it releases the lock exactly once.
            if atomic_load(state, _ROUND) == seen or atomic_swap(state, asleep, 0) == 0:
                call(acquire, state[asleep + 1], 1)


@kernel
def _share(
    start: int, stop: int, state: Ints, entry: int, job: int, helpers: int, release: int, rest: int
) -> None:
    atomic_swap(state, _JOB, job)
    atomic_swap(state, _HELPERS, helpers)
    atomic_swap(state, _ENTRY, entry)
    atomic_add(state, _ROUND, 1)
    for asleep in range(_WORKERS, _WORKERS + 2 * helpers, 2):
        if atomic_swap(state, asleep, 0) == 1:
            call(release, state[asleep + 1])
    call(entry, job)
    atomic_swap(state, _ENTRY, 0)
    waited = 0
    while atomic_load(state, _BUSY) != 0:
        waited += 1
        pause(state)
        if waited > _SPINS // 5:
            call(rest)  # the worker may be waiting for this very core


def _address(function: ctypes._CFuncPtr) -> int:  # type: ignore[name-defined]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


# CPython's own locks are the one way to sleep that exists on every platform, and they need no GIL.
_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_ACQUIRE = _address(ctypes.pythonapi.PyThread_acquire_lock)
_RELEASE = _address(ctypes.pythonapi.PyThread_release_lock)
if sys.platform == "win32":
    _YIELD = _address(ctypes.windll.kernel32.SwitchToThread)
else:
    _YIELD = _address(ctypes.CDLL(None).sched_yield)


class _Pool:
    def __init__(self) -> None:
        self.state = np.zeros(_WORKERS + 2 * threads.MAX_THREADS, np.int64)
        # Workers read the state and their jobs until the process ends, past the interpreter's clean-up.
        self.immortal: list[object] = [self.state]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.immortal))
        self.workers = 0
        self.turn = threading.Lock()

    def add_worker(self) -> None:
        worker, lock = self.workers, _allocate_lock()
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(_ACQUIRE)(lock, 1)
        entry, job, _ = _serve.prepare(1, 1, 1, (self.state, worker, _ACQUIRE), {})
        self.immortal.append(job)
        self.state[_WORKERS + 2 * worker + 1] = lock
        self.workers += 1  # first: if the start is interrupted, no second thread gets this number
        threading.Thread(target=entry.run, args=job.buffer_info()[:1], name="nervure", daemon=True).start()


_pool = _Pool()


def _after_fork() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def run(entry: int, job: int, count: int) -> bool:
    """Run a job on up to `count` threads. False, with nothing run, if another Python thread has the pool."""
    pool = _pool
    if not pool.turn.acquire(blocking=False):
        return False
    try:
        while pool.workers < count - 1:
            pool.add_worker()
        _share.serial(1, pool.state, entry, job, count - 1, _RELEASE, _YIELD)
    finally:
        pool.turn.release()
    return True
