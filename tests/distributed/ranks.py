"""Runs a test's functions on several ranks, on loopback.

Starting a rank costs seconds, so start few jobs and check much in each:

    def sums(folder):                      # at the top level of a test module
        return nv.distributed.all_reduce(np.ones(3))

    assert all((found == 2).all() for found in on_ranks(2, sums, tmp_path))
"""

import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def environment(**more):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return {**os.environ, "PYTHONPATH": path, "NERVURE_PEER_TIMEOUT": "300", **loopback, **more}


def finish(process, timeout):
    """The outcome of a launcher that was started with pipes."""
    try:
        out, err = process.communicate(timeout=timeout)
    except BaseException:
        process.terminate()  # it then ends its ranks, which a kill would leave running
        print(*process.communicate(), sep="\n")
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def torchrun(count, *arguments, restarts=0, env=None, timeout=900, check=True):
    """`torchrun --nproc-per-node count *arguments`, such as "-m", "nervure", "train", ..."""
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        *(f"--max-restarts={restarts}", *map(str, arguments)),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    done = finish(subprocess.Popen(command, env=environment(**env or {}), **pipes), timeout)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def calling(function, folder, *arguments):
    """The arguments of a Python process that stores the result of `function(folder, *arguments)`."""
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    (folder / "call.pickle").write_bytes(pickle.dumps((module, function.__name__, arguments)))
    return ["-m", "tests.distributed.ranks", str(folder)]


def results(count, folder):
    return [pickle.loads((folder / f"rank{rank}.pickle").read_bytes()) for rank in range(count)]


def on_ranks(count, function, folder, *arguments, **options):
    """What `function(folder, *arguments)` returns on each rank of a new job. Options are `torchrun`'s."""
    torchrun(count, *calling(function, folder, *arguments), **options)
    return results(count, folder)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    module, name, arguments = pickle.loads((folder / "call.pickle").read_bytes())
    result = getattr(importlib.import_module(module), name)(folder, *arguments)
    (folder / f"rank{os.environ['RANK']}.pickle").write_bytes(pickle.dumps(result))
