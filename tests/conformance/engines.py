"""The routes that need neither TensorFlow nor JAX. See `routes.py`."""

import numpy as np
import torch

import nervure as nv
from nervure._frameworks import named, owner


def leaves(tree):
    return [x for item in tree for x in leaves(item)] if isinstance(tree, (tuple, list)) else [tree]


def floating(ys):
    return [y for y in ys if "float" in str(y.dtype)]


def loss(ys):
    return sum((y * y + y).sum() for y in floating(ys))


def plain(framework, ys):
    assert [owner(y).NAME for y in ys] == [framework] * len(ys)
    return [named(framework).to_numpy(y) for y in ys]


def on_numpy(function, arrays, count):
    return [np.asarray(y) for y in leaves(function(*arrays))]


def _recorded(framework, grad, function, arrays, count, order):
    xs = [named(framework).from_numpy(x.copy()) for x in arrays]
    wanted = [x.requires_grad_() for x in xs[:count]]
    ys = grads = leaves(function(*xs))
    for left in reversed(range(order if count else 0)):
        found = grad(loss(grads), wanted, create_graph=bool(left), allow_unused=True)
        grads = [x.detach() * 0 if g is None else g for x, g in zip(wanted, found, strict=True)]
    return plain(framework, [*ys, *grads] if count else ys)


def on_tensor(function, arrays, count, order=1):
    return _recorded("nervure", nv.grad, function, arrays, count, order)


def on_torch(function, arrays, count, order=1):
    return _recorded("torch", torch.autograd.grad, function, arrays, count, order)
