"""Trainings that must end alike in one process and on any number of ranks. Each takes the engine's name.

They are in float64, so that a fault cannot hide in the rounding.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

import nervure as nv
from nervure._training import _buckets
from nervure.distributed import all_reduce, rank, world_size
from nervure.io._checkpoint import to_host


class Own(list):
    sharded = True


def kit(engine):
    """Only rank 0 has the seed of the lone process, so the others must be given its weights and order."""
    nv.manual_seed(rank())
    if engine == "built-in":
        return SimpleNamespace(nn=nv.nn, models=nv.models, optim=nv.optim, array=nv.tensor)
    import torch

    torch.manual_seed(rank())
    return SimpleNamespace(nn=nv.torch.nn, models=nv.torch.models, optim=torch.optim, array=torch.tensor)


def samples(count, *shape, seed=0):
    x = np.random.default_rng(seed).standard_normal((count, *shape))
    return x, x.reshape(count, -1)[:, :3].argmax(axis=1)


def outcome(model, history):
    weights = {name: to_host(value).copy() for name, value in model.state_dict().items()}
    return {**weights, **{f"history {name}": np.array(values) for name, values in history.items()}}


def trained(k, model, batches, optimizer=None, loss=nv.dense.cross_entropy, **options):
    optimizer = optimizer or k.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    return outcome(model, nv.fit(model, batches, loss=loss, optimizer=optimizer, **{"epochs": 2, **options}))


def normed(k, norm=None):
    layers = k.nn.Linear(5, 6), (norm or k.nn.BatchNorm1d)(6), k.nn.Tanh(), k.nn.Linear(6, 3)
    return k.nn.Sequential(*layers).double()


def mlp(engine, optimizer="SGD"):
    """Shares are uneven, and the last batch has fewer samples than there are ranks."""
    k = kit(engine)
    model = k.models.MLP(5, 8, 3, dropout=0).double()
    optimizer = getattr(k.optim, optimizer)(model.parameters(), lr=0.05)
    return trained(
        k, model, nv.data.DataLoader(samples(22, 5), 7, shuffle=True), optimizer,
        validation=nv.data.DataLoader(samples(11, 5, seed=1), 4),
        metrics={"accuracy": nv.dense.accuracy, "size": lambda output, _: abs(output).mean()},
        scheduler=k.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), clip_norm=0.5, patience=2, epochs=4,
    )  # fmt: skip


def cnn(engine):
    k = kit(engine)
    layers = k.nn.Conv2d(2, 4, 3), k.nn.BatchNorm2d(4), k.nn.ReLU(), k.nn.Flatten(), k.nn.Linear(36, 3)
    batches = nv.data.DataLoader(samples(19, 2, 5, 5), 9, shuffle=True)
    return trained(k, k.nn.Sequential(*layers).double(), batches, validation=[samples(5, 2, 5, 5, seed=1)])


def whole_graph(engine):
    """Every rank takes the one batch, with the dropout of the lone process."""
    k, (x, y) = kit(engine), samples(12, 5)
    g = nv.graph.graph((np.arange(24) % 12, np.arange(24) * 5 % 11), num_nodes=12).add_self_loop()
    train, validation = ([((g, x), y, mask)] for mask in (np.arange(12) < 7, np.arange(7, 12)))
    return trained(k, k.models.GCN(5, 4, 3, dropout=0.5).double(), train, validation=validation, epochs=3)


def small_graphs(engine):
    k, rng = kit(engine), np.random.default_rng(0)
    graphs = [nv.graph.graph(tuple(rng.integers(n, size=(2, 9))), num_nodes=n) for n in range(3, 14)]
    items = [(g, rng.standard_normal((g.num_nodes(), 5)), g.num_nodes() % 3) for g in graphs]

    def joined(items):
        graphs, features, labels = zip(*items, strict=True)
        return (nv.graph.batch(list(graphs)), np.concatenate(features)), np.array(labels)

    model = k.models.GraphClassifier(k.models.GIN(5, 4, 4, dropout=0), 3, 0).double()
    batches = nv.graph.dataloading.GraphDataLoader(items, joined, batch_size=5, shuffle=True)
    return trained(k, model, batches)


def weighted_classes(engine):
    """The first rank's labels are all ignored, and the others' have unequal weights."""
    k, (x, y) = kit(engine), samples(12, 5)
    y[:6] = 7
    loss = partial(nv.dense.cross_entropy, weight=k.array(np.array([1.0, 5.0, 0.2])), ignore_index=7)
    return trained(k, normed(k), [(x, y), samples(9, 5, seed=1)], loss=loss)


def uneven_shards(engine):
    """Rank 0 has no batch at all, the next runs out early, and one step has no target on any rank."""
    k, count = kit(engine), world_size()
    steps = [(*samples(12, 5, seed=step), np.arange(12) >= first) for step, first in enumerate((4, 12, 0, 9))]
    if count == 1:
        return trained(k, normed(k), steps)
    holders = [range(1, count)] * 2 + [[count - 1]] * 2
    own = Own(
        tuple(np.array_split(array, len(ranks))[list(ranks).index(rank())] for array in step)
        for step, ranks in zip(steps, holders, strict=True)
        if rank() in ranks
    )
    return trained(k, normed(k), own)


def unused_layers(engine):
    """One layer serves only the last rank's samples, and one none: weight decay must leave that alone.

    The buckets are so small that some gradients go alone, and some wait for a layer that a rank skips.
    """
    k, (x, y) = kit(engine), samples(8, 5)
    x[:, 0] = np.arange(8) == 7

    class Branching(k.nn.Module):
        def __init__(self):
            super().__init__()
            self.never, self.rare, self.first, self.last = (k.nn.Linear(5, n) for n in (3, 3, 5, 3))

        def forward(self, x):
            out = self.last(self.first(self.first(x)))
            return out + self.rare(x) * x[:, :1] if x[:, 0].sum() > 0 else out

    usual, _buckets._BYTES = _buckets._BYTES, 40
    try:
        return trained(k, Branching().double(), [(x, y), (x[:7], y[:7])])
    finally:
        _buckets._BYTES = usual


def offset_model(k):
    """Each of 12 samples has an offset of its own, which only its rank holds."""
    rows = np.array_split(np.arange(12), world_size())[rank()]

    class Offset(k.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = k.nn.Linear(5, 3).double()
            self.offsets = k.nn.Parameter(k.array(samples(12, 3, seed=5)[0][rows]))
            self.offsets.sharded = True

        def forward(self, x):
            return self.linear(x) + self.offsets

    steps = [samples(12, 5, seed=step) for step in range(3)]
    return Offset(), rows, Own((x[rows], y[rows]) for x, y in steps)


def sharded_parameter(engine):
    k = kit(engine)
    model, rows, batches = offset_model(k)
    validation = Own((x, (y + 1) % 3) for x, y in batches[:1])
    found = trained(k, model, batches, clip_norm=0.1, validation=validation, monitor="val_loss", epochs=3)
    whole = np.zeros((12, 3))
    whole[rows] = found["offsets"]
    return {**found, "offsets": all_reduce(whole)}


def uneven_validation(engine):
    """Every rank must answer the model's collectives, though only the last has batches."""
    k, (x, y) = kit(engine), samples(8, 5)

    class Asking(k.nn.Linear):
        def forward(self, x):
            nv.distributed.all_gather(None)
            return super().forward(x)

    model = Asking(5, 3).double()
    model.idle = k.nn.Parameter(k.array(np.zeros(1)))
    model.idle.sharded = True
    validation = Own([(x[:3], y[:3]), (x[3:], y[3:])] * (rank() == world_size() - 1))
    return trained(k, model, [(x, y)], validation=validation)


def sparse_buffer(engine):
    import torch

    k = kit(engine)
    model = k.nn.Linear(5, 3).double()
    model.register_buffer("adjacency", torch.eye(3).to_sparse())
    history = nv.fit(
        model, [samples(8, 5)], loss=nv.dense.cross_entropy, optimizer=torch.optim.SGD(model.parameters(), 1)
    )
    del model.adjacency
    return outcome(model, history)


def pytorch_layers_and_loader(engine):
    import torch

    k = kit(engine)
    data = torch.utils.data.TensorDataset(*map(torch.tensor, samples(19, 5)))
    batches = torch.utils.data.DataLoader(data, 8, shuffle=True)
    return trained(k, normed(k, partial(torch.nn.BatchNorm1d, momentum=None)), batches)


def sparse_gradients(engine):
    import torch

    k, ids = kit(engine), np.arange(12) * 5 % 7
    model = torch.nn.Embedding(9, 3, sparse=True).double()
    return trained(k, model, [(ids, ids % 3)], k.optim.SparseAdam(list(model.parameters()), 0.1))


def wrapped(engine):
    """A model in DistributedDataParallel, whose user has divided the data."""
    import torch

    k, (x, y) = kit(engine), samples(11, 5)
    model = normed(k)
    outer = torch.nn.parallel.DistributedDataParallel(model) if world_size() > 1 else model
    own = slice(rank(), None, world_size())
    return {
        name.removeprefix("module."): value for name, value in trained(k, outer, [(x[own], y[own])]).items()
    }


def pytorch_loop(engine):
    """Our layers in DistributedDataParallel and a loop of PyTorch's."""
    import torch

    k, (x, y) = kit(engine), map(torch.tensor, samples(8, 2, 5, 5))
    model = k.nn.Sequential(
        k.nn.Conv2d(2, 4, 3), k.nn.BatchNorm2d(4), k.nn.ReLU(), k.nn.Flatten(), k.nn.Linear(36, 4),
        torch.nn.BatchNorm1d(4), k.nn.LayerNorm(4), k.nn.Linear(4, 3),
    ).double()  # fmt: skip
    outer, optimizer = model, torch.optim.SGD(model.parameters(), 0.1)
    if world_size() > 1:
        outer = torch.nn.parallel.DistributedDataParallel(k.nn.SyncBatchNorm.convert_sync_batchnorm(model))
    for _ in range(3):
        optimizer.zero_grad()
        nv.dense.cross_entropy(outer(x.chunk(world_size())[rank()]), y.chunk(world_size())[rank()]).backward()
        optimizer.step()
    return outcome(model, {})


ENGINES = ("built-in", "torch")
_EITHER = (
    mlp,
    cnn,
    whole_graph,
    small_graphs,
    weighted_classes,
    uneven_shards,
    unused_layers,
    sharded_parameter,
    uneven_validation,
)
TRAININGS = {
    **{f"{run.__name__} {engine}": partial(run, engine) for run in _EITHER for engine in ENGINES},
    **{
        f"{name} {engine}": partial(mlp, engine, name)
        for name in ("Adagrad", "RMSprop", "Adam", "AdamW")
        for engine in ENGINES
    },
    **{
        run.__name__: partial(run, "torch")
        for run in (pytorch_layers_and_loader, sparse_gradients, sparse_buffer, wrapped, pytorch_loop)
    },
}
