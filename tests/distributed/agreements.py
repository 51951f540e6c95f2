"""What ranks must do together. Each function runs on every rank, and returns what that rank saw."""

import os
import signal
from functools import partial

import numpy as np
import torch

import nervure as nv
from nervure import _ranks
from nervure._runtime.random import generator
from nervure._training import _buckets
from nervure.distributed import rank, world_size
from nervure.errors import NervureError
from tests.distributed.trainings import Own, kit, normed, offset_model, outcome, samples, trained


def last():
    return rank() == world_size() - 1


def noisy(engine, source):
    """A training with dropout, and a call of `fit` on it."""
    k, data = kit(engine), samples(30, 5)
    model = k.nn.Sequential(k.nn.Dropout(0.3), normed(k))
    if source == "sharded weights":
        model, _, batches = offset_model(k)
    elif source == "list":
        batches = [samples(8, 5, seed=step) for step in range(4)]
    elif source == "uneven":
        batches = Own(samples(4 + step, 5, seed=rank() + step) for step in range(1 + 2 * rank()))
    elif source == "use_ddp":
        items = list(zip(*data, strict=True))
        batches = nv.graph.dataloading.GraphDataLoader(items, use_ddp=True, batch_size=3, shuffle=True)
    else:
        batches = nv.data.DataLoader(data, 8, True, transform=lambda b: (b[0] + generator().random(), b[1]))
    optimizer = k.optim.Adam(model.parameters(), 0.05)
    return model, partial(nv.fit, model, batches, loss=nv.dense.cross_entropy, optimizer=optimizer, epochs=3)


def resumed(folder, engine, source):
    """An unbroken run and one that restarts every two steps; then both keeping their worst, early epoch."""
    found = []
    for options in ({}, {"monitor": "loss", "mode": "max"}):
        model, fit = noisy(engine, source)
        unbroken = outcome(model, fit(**options))
        # Only rank 0's path may be touched.
        path = folder / f"{engine} {source} {len(options)}" if rank() == 0 else folder / "unused" / "file"
        for steps in range(2, 100, 2):
            model, fit = noisy(engine, source)
            if (history := fit(checkpoint=path, max_steps=steps, **options)).stopped == "epochs":
                break
        found.append((unbroken, outcome(model, history)))
    return found


def moved(folder):
    """Half of a run, for one process to finish."""
    k = kit("built-in")
    trained(
        k, normed(k), nv.data.DataLoader(samples(30, 5), 8, True), checkpoint=folder / "half", max_steps=5
    )


def stops(folder):
    """In each, only the last rank has cause to stop."""

    def run(**options):
        history = noisy("built-in", "loader")[1](**options)
        return history.stopped, history.steps

    def impatient(output, target):
        calls.append(None)
        if last() and len(calls) == 6:
            os.kill(os.getpid(), signal.SIGINT)
        return 0.0

    calls, found = [], {}
    found["callback"] = run(callbacks=[lambda history: last() and history.epochs == 2])
    found["max_seconds"] = run(max_seconds=0 if last() else 1e6)
    written = []
    run(
        checkpoint=folder / "clock",
        checkpoint_seconds=0 if last() else 1e6,
        callbacks=[lambda _: written.append(nv.io.load(folder / "clock")["totals"]["steps"])] * (rank() == 0),
    )
    found["checkpoint_seconds"] = _ranks.from_first(lambda: written)
    try:
        run(metrics=[impatient], checkpoint=folder / "interrupted")
    except KeyboardInterrupt:
        found["interrupt"] = len(calls), nv.io.load(folder / "interrupted")["totals"]["steps"]
    return found


def float16(folder, engine):
    """Only the last rank's gradients overflow."""
    k, (x, y) = kit(engine), samples(8, 5)
    x[-1] *= 3000
    model = k.nn.Linear(5, 3)
    optimizer = k.optim.SGD(model.parameters(), 1e-6)
    batches, options = [(x.astype(np.float32), y)], {"epochs": 20, "precision": "float16"}
    history = nv.fit(model, batches, loss=lambda output, _: output.mean(), optimizer=optimizer, **options)
    return history.skipped, outcome(model, history)


def local_norms(folder):
    """The last batch has three samples, of which no rank may get just one."""
    k = kit("built-in")
    return [
        trained(k, normed(kit("built-in")), nv.data.DataLoader(samples(19, 5), 8), sync_batch_norm=joint)
        for joint in (False, True)
    ]


def draws(folder):
    """What a rank's transform drew in two calls, and what it draws after them."""
    k, seen = kit("built-in"), []
    nv.manual_seed(3)
    batches = nv.data.DataLoader(samples(8, 5), 8, transform=lambda b: seen.append(generator().random()) or b)
    for _ in range(2):
        trained(k, normed(k), batches, epochs=1)
    return seen, generator().random()


def overlap(folder, engine):
    """The sizes of the sums that began while the first layer still had no gradient."""
    k, early, start = kit(engine), [], _ranks.start_all_reduce
    model = k.nn.Sequential(k.nn.Linear(5, 8), k.nn.Linear(8, _buckets._BYTES // 64), k.nn.Tanh()).double()

    def watched(array, *arguments, **options):
        if model[0].weight.grad is None:
            early.append(array.nbytes)
        return start(array, *arguments, **options)

    _ranks.start_all_reduce = watched
    try:
        trained(k, model, [samples(8, 5)], epochs=1)
    finally:
        _ranks.start_all_reduce = start
    return max(early)


def refusals(folder):
    k, (x, y), found = kit("built-in"), samples(8, 5), {}
    bad = np.where(np.arange(8)[:, None] == 7, np.nan, x)
    (folder / "notes").write_text("text")
    nv.distributed.barrier()

    def stream():
        yield from [(x, y)] * (1 + last())

    calls = {
        "models": lambda: trained(k, k.nn.Linear(5, 3 + last()).double(), [(x, y)]),
        "data": lambda: trained(k, normed(k), [(x, (y + last()) % 3)]),
        "loaders": lambda: trained(k, normed(k), nv.data.DataLoader((x, (y + last()) % 3), 4)),
        "lengths": lambda: trained(k, k.nn.Linear(5, 3).double(), stream(), epochs=1),
        "lazy": lambda: trained(kit("torch"), torch.nn.LazyLinear(3), [(x, y)]),
        "nan": lambda: trained(k, k.nn.Linear(5, 3).double(), [(bad, y)]),
        "nothing": lambda: trained(k, normed(k), Own()),
        "file": lambda: trained(k, normed(k), [(x, y)], checkpoint=folder / "notes"),
    }
    for name, call in calls.items():
        try:
            call()
        except NervureError as error:
            found[name] = str(error)
    return found


def alone(folder):
    """Only the last rank trains, while the others are somewhere else."""
    k = kit("built-in")
    nv.manual_seed(0)
    return trained(k, normed(k), [samples(8, 5)], distributed=False) if last() else None


SOURCES = ("loader", "list", "uneven", "use_ddp", "sharded weights")
AGREEMENTS = {
    **{f"resumed built-in {name}": partial(resumed, engine="built-in", source=name) for name in SOURCES},
    **{f"resumed torch {name}": partial(resumed, engine="torch", source=name) for name in SOURCES[::4]},
    **{f"{f.__name__} {e}": partial(f, engine=e) for f in (float16, overlap) for e in ("built-in", "torch")},
    **{f.__name__: f for f in (moved, stops, local_norms, draws, refusals, alone)},
}
