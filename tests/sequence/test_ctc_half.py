"""The CTC ops on float16 and bfloat16 scores."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import nervure.torch.nn as layers
from nervure import sequence
from tests.dense.halves import assert_matches, assert_rounded, draw, float16_when_slow

TARGETS = torch.tensor(np.random.default_rng(0).integers(1, 4, (3, 40)))  # each class is repeated often
LENGTHS = [150, 97, 5], [40, 21, 0]


@float16_when_slow
@pytest.mark.parametrize("classes", [5, 67])
def test_loss_of_logits(classes, dtype):
    assert_matches(
        lambda x: layers.CTCLoss(reduction="none", from_logits=True).to(dtype)(x, TARGETS, *LENGTHS),
        lambda x: F.ctc_loss(x.log_softmax(2), TARGETS, *LENGTHS, reduction="none"),
        draw(dtype, 150, 3, classes), result=torch.float32,
    )  # fmt: skip


@float16_when_slow
def test_loss_of_log_probabilities_batch_first(dtype):
    x = draw(dtype, 3, 150, 5).log_softmax(2).transpose(0, 1).requires_grad_()
    loss = sequence.ctc_loss(x, TARGETS, *LENGTHS, reduction="sum")
    exact = x.detach().double().requires_grad_()
    want = F.ctc_loss(exact, TARGETS, *LENGTHS, reduction="sum")
    assert_rounded(loss, want, torch.float32)
    # PyTorch's gradient has the probabilities added to it, in the frames that are read.
    read = torch.arange(150)[:, None, None] < torch.tensor(LENGTHS[0])[:, None]
    slope = torch.autograd.grad(want, exact)[0] - exact.exp() * read
    assert_rounded(torch.autograd.grad(loss, x)[0], slope, dtype)


def test_nan_stays_in_its_sample_and_an_impossible_label_has_no_gradient():
    x = draw(torch.bfloat16, 150, 3, 5)
    x[7, 0, 0], x[:, 1, 1] = math.nan, -math.inf
    loss = sequence.ctc_loss(x.requires_grad_(), TARGETS, *LENGTHS, reduction="none")
    (slope,) = torch.autograd.grad(loss, x, torch.ones(3))
    assert loss.isnan().tolist() == [True, False, False]
    assert loss[1] == math.inf
    assert slope[:, 0].isnan().all()
    assert not slope[:, 1].any()
    assert slope[:, 2].isfinite().all()


@float16_when_slow
@pytest.mark.parametrize(
    "decode",
    [
        sequence.ctc_greedy,
        pytest.param(partial(sequence.ctc_beam_search, beam_width=4, top_paths=2), marks=pytest.mark.slow),
        pytest.param(
            lambda x, frames: sequence.ctc_align(x, TARGETS, frames, LENGTHS[1]), marks=pytest.mark.slow
        ),
    ],
    ids=["greedy", "beam", "align"],
)
def test_decoders_give_what_they_give_on_the_same_scores_in_float32(decode, dtype):
    x = draw(dtype, 150, 3, 37).log_softmax(2)
    for got, want in zip(decode(x, LENGTHS[0]), decode(x.float(), LENGTHS[0]), strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=0)
