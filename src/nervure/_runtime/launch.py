"""The one launcher: it spreads a kernel's range over threads, or runs it inline when that is quicker."""

from typing import Any

from nervure._runtime import pool, threads
from nervure._runtime.kernel import Kernel
from nervure._runtime.team import host_team

# Work counts elements touched, about four to the nanosecond. Less than this does not repay a thread.
WORK_PER_THREAD = 1 << 16
_RANGES_PER_THREAD = 32  # small enough that a slow core holds little up at the end


def launch(kernel: Kernel, count: int, work: int, *arguments: Any, **constants: int) -> None:
    """Run `kernel` over the items `0:count`, which together touch about `work` elements.

    Ranges are claimed as threads come free, so a kernel's result must not depend on where they are cut.
    """
    limit = threads.get_num_threads()
    used = min(limit, count, work // WORK_PER_THREAD)
    if used <= 1:
        kernel.serial(count, *arguments, **constants)
        return
    grain = max(1, count // min(used * _RANGES_PER_THREAD, 4 * work // WORK_PER_THREAD))
    entry, job, _scratch = kernel.prepare(count, grain, limit, arguments, constants)
    address = job.buffer_info()[0]
    team = host_team.get()
    # GNU OpenMP hangs in a forked child, and rebuilds its threads whenever the team's size changes.
    if team is not None and not threads.forked and team.size() == limit:
        team.parallel(entry.address, address, limit, 0)
    elif not pool.run(entry.address, address, used):
        entry.run(address)
    kernel.check(job)
