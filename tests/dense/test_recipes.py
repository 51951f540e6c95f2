"""The manual's equivalents of popnn and MagmaDNN that are more than a change of name."""

import numpy as np
import pytest
from scipy import special

import nervure as nv
from nervure import dense
from tests.dense.elementwise import assert_close, normal

LOGITS, LABELS = normal(4, 3), np.array([2, 0, 1, 1])
SHARES, ONE_HOT = special.softmax(LOGITS, 1), np.eye(3)[LABELS]


def test_cross_entropy_of_scaled_probabilities_and_its_deltas():
    logits = nv.tensor(LOGITS, requires_grad=True)
    scaled = dense.softmax(logits, -1, scale=62000)
    loss = dense.nll_loss((scaled / 62000).log(), LABELS, reduction="none")
    (8 * loss).sum().backward()
    assert_close(loss.detach().numpy(), -np.log((SHARES * ONE_HOT).sum(1)), np.float64)
    assert_close(logits.grad.numpy(), 8 * (SHARES - ONE_HOT), np.float64)


def test_the_deltas_of_the_sum_squared_loss():
    shares = nv.tensor(SHARES, requires_grad=True)
    (dense.mse_loss(shares, ONE_HOT, reduction="none").sum(1) / 2).sum().backward()
    assert_close(shares.grad.numpy(), SHARES - ONE_HOT, np.float64)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_a_label_of_all_ones_is_masked_even_alone(dtype):
    labels, logits = np.array([-1]).astype(dtype), nv.tensor(LOGITS[:1], requires_grad=True)
    options = {"ignore_index": labels.item(), "reduction": "sum"}
    loss = dense.cross_entropy(logits, labels, **options)
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (0, [[0, 0, 0]])
    assert dense.accuracy(logits, labels, **options).item() == 0


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_padding_that_keeps_the_size_at_any_stride(stride):
    padding = ((7 - 1) * (stride - 1) + 3 - 1) // 2
    assert dense.max_pool2d(normal(1, 7, 7), 3, stride, padding, propagate_nan=False).shape == (1, 7, 7)
