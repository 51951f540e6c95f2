import numpy as np
import pytest
import torch.nn.functional as F

import nervure as nv
from nervure import dense
from nervure.errors import ArgumentError
from tests.dense.elementwise import assert_matches, both_dtypes, check_gradients, normal


@both_dtypes
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("shape", [(5,), (0, 5), (3, 0), (7, 5), (2, 3, 5)], ids=str)
def test_matches_pytorch(dtype, biased, shape):
    arrays = (
        normal(*shape[::-1], dtype=dtype).T,
        normal(4, shape[-1], dtype=dtype),
        normal(8, dtype=dtype)[::2],
    )
    assert_matches(dense.linear, F.linear, *arrays[: 2 + biased], order=2)


def test_gradcheck():
    check_gradients(dense.linear, normal(2, 3, 4), normal(5, 4), normal(5))


def test_the_weight_gradient_has_the_weights_layout():
    weight = nv.tensor(normal(5, 4), requires_grad=True)
    (grad,) = nv.grad(dense.linear(normal(3, 4), weight).sum(), [weight])
    assert grad.numpy().flags.c_contiguous


def test_bad_shapes():
    with pytest.raises(ArgumentError, match=r"got \(3, 4\) and \(4, 5\)"):
        dense.linear(normal(3, 4), normal(4, 5))
    with pytest.raises(ArgumentError, match=r"bias must have shape \(5,\), got \(4,\)"):
        dense.linear(normal(3, 4), normal(5, 4), np.zeros(4))
