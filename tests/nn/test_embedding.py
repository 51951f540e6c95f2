import numpy as np
import torch

import nervure as nv


def test_one_seed_gives_pytorchs_table():
    tables = []
    for kit in (nv.torch.nn, torch.nn):
        torch.manual_seed(0)
        tables.append(kit.Embedding(7, 3, padding_idx=-2).state_dict())
    torch.testing.assert_close(*tables)


def test_the_padding_row_is_zero_and_stays_so():
    layer = nv.nn.Embedding(4, 2, padding_idx=0)
    out = layer(np.array([[0, 3, 3]]))
    out.sum().backward()
    assert out.shape == (1, 3, 2)
    assert out[0, 0].tolist() == [0, 0]
    assert layer.weight.grad[:, 0].tolist() == [0, 0, 0, 2]
    assert repr(layer) == "Embedding(4, 2, padding_idx=0)"
