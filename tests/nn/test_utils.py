import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError


def parameters(package, scale=1.0):
    rng = np.random.default_rng(0)
    made = [package.tensor(np.zeros(shape), requires_grad=True) for shape in [(), (3, 5), (7,), (2,)]]
    for p in made[:-1]:
        p.grad = package.tensor(np.array(scale * rng.standard_normal(p.shape)))
    return made


@pytest.mark.parametrize("scale", [0, 0.01, 10, np.nan, np.inf])
@pytest.mark.parametrize("order", [1, 2, 3, "inf", None])
def test_clipping_matches_torch(order, scale):
    found = []
    for package in (nv, torch):
        made, utils = parameters(package, scale), package.nn.utils
        norm = utils.clip_grad_norm_(made, 0.5, order).item() if order else utils.clip_grad_value_(made, 0.5)
        found.append(np.concatenate([[norm or 0], *(p.grad.numpy().ravel() for p in made[:-1])]))
    np.testing.assert_allclose(*found, rtol=1e-12)


def test_bad_arguments():
    with pytest.raises(ArgumentError, match="is nan"):
        nv.nn.utils.clip_grad_norm_(parameters(nv, np.nan), 1, error_if_nonfinite=True)
    with pytest.raises(DTypeError, match=r"torch\.nn\.utils"):
        nv.nn.utils.clip_grad_norm_(parameters(torch), 1)
