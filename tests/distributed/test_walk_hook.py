import numpy as np

import nervure as nv
from nervure._autograd._walk import backward


def test_a_leaf_is_announced_once_and_as_soon_as_its_gradient_is_whole():
    first, tied, last = (nv.tensor(np.full(2, value), requires_grad=True) for value in (2.0, 3.0, 5.0))
    loss = ((first * tied).sin() * (last * last) * tied).sum()
    leaves, seen = {"first": first, "tied": tied, "last": last}, []
    wanted = dict(zip(leaves.values(), nv.grad(loss, list(leaves.values()), retain_graph=True), strict=True))

    def ready(x):
        assert x.grad.tolist() == wanted[x].tolist()
        seen.append([name for name, leaf in leaves.items() if leaf.grad is not None])

    backward(loss, None, None, False, ready)

    assert seen == [["last"], ["first", "last"], ["first", "tied", "last"]]
