import numpy as np
import pytest
import torch

from nervure import dense
from tests.dense.elementwise import derivatives, normal


def classifier(ids, labels, table, weight, bias):
    hidden = dense.dropout(dense.gelu(dense.embedding(ids, table, 0)), 0.25)
    logits = dense.linear(dense.relu(hidden * 2, inplace=True), weight, bias)
    loss = dense.cross_entropy(logits, labels, label_smoothing=0.1, mask=ids > 1)
    return loss + dense.nll_loss(dense.log_softmax(logits, 1), labels) + dense.accuracy(logits, labels)


def regressor(ids, labels, table, weight, bias):
    x = dense.softmax(table, 0)
    best, target = dense.topk(x, 2, 0).values, dense.sigmoid(weight[:2])
    loss = dense.mse_loss(best, target) + dense.binary_cross_entropy_with_logits(
        best, target, pos_weight=target
    )
    return loss + dense.iou(dense.argmax(weight, 1), dense.argmin(weight, 1), 5).nansum() * bias.sum()


@pytest.mark.parametrize("function", [classifier, regressor])
def test_traces_as_one_graph(function):
    arrays = np.array([0, 1, 5, 2, 5]), np.array([2, 0, 1, 1, 2]), normal(6, 4), normal(3, 4), normal(3)
    results = []
    for version in (function, torch.compile(function, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(0)
        results.append(derivatives(version, arrays, torch.tensor))
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)
