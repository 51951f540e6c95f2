import numpy as np
import pytest

import nervure as nv
from nervure import dense
from tests.dense.elementwise import normal

X = normal(2, 20, 4, 5, dtype=np.float32)
LABELS, BOXES = np.zeros((2, 4, 5), np.int64), np.array([[0, 0, 0, 4, 3.0]])


@pytest.mark.parametrize(
    "function",
    [
        dense.relu,
        dense.dropout,
        lambda x: dense.softmax(x, 1),
        lambda x: dense.cross_entropy(x, LABELS) + dense.accuracy(x, LABELS),
        lambda x: dense.mse_loss(x, X),
        lambda x: dense.embedding(LABELS, x.reshape(-1, 5)),
        lambda x: dense.topk(x, 2).values,
        lambda x: dense.apply_norm(x, *dense.norm_statistics(x)),
        lambda x: dense.layer_norm(x, 5),
        lambda x: dense.max_pool2d(x, 2),
        lambda x: dense.adaptive_avg_pool2d(dense.avg_pool2d(x, 2), 1),
        lambda x: dense.roi_align(x, BOXES, 2),
    ],
)
def test_both_passes_declare_their_operations(function):
    steps = nv.plan(lambda: function(nv.tensor(X, requires_grad=True)).sum().backward()).steps
    ours = [step for step in steps if step.name.partition("(")[0] in {op.name for op in nv._op.declared}]
    assert {step.backward for step in ours} == {False, True}
    assert [step.name for step in ours if step.operations is None] == []


def test_pooling_counts_the_real_elements_of_its_windows():
    # With padding, windows of 3 hold 2, 3, 3, 2 rows and 2, 3, 3, 3, 2 columns.
    assert nv.plan(dense.max_pool2d, X, 3, 1, 1).operations == 40 * 10 * 13
    assert nv.plan(dense.sum_pool, X, 3, 1, 1).operations == 40 * 10 * 13
    assert nv.plan(dense.avg_pool2d, X, 3, 1, 1).operations == 40 * 10 * 13 + X.size


def test_a_norm_counts_elements_and_statistics():
    one = np.ones(20, np.float32)
    assert nv.plan(dense.group_norm, X, 4).operations == 6 * X.size + 5 * 8
    assert nv.plan(dense.apply_norm, X, one, one).operations == 2 * X.size


def test_roi_align_counts_its_samples():
    assert nv.plan(dense.roi_align, X, BOXES, (3, 2), sampling_ratio=2).operations == 8 * 20 * 6 * 4
    assert nv.plan(dense.roi_align, X, BOXES, (3, 2)).operations == 8 * 20 * 6 * 2
