"""What a hostile call returns, where it does."""

from functools import partial

import numpy as np
import pytest

import nervure as nv


@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_distances_between_unsigned_points_do_not_wrap(dtype):
    _, lengths = nv.graph.radius_graph(np.array([[0, 0], [0, 1]], dtype), 2, get_distances=True)
    assert lengths.tolist() == [[1], [1]]


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss", "accuracy", "confusion_matrix", "iou"])
def test_ignore_index_is_an_int64(name):
    call = partial(getattr(nv.dense, name), np.eye(3, dtype=np.float32), np.array([0, 2, 2]))
    for unused in (2**63 - 1, None):
        np.testing.assert_array_equal(call(ignore_index=unused), call())
    for two in (np.uint8(2), 2.0, np.array(2)):
        np.testing.assert_array_equal(call(ignore_index=two), call(ignore_index=2))
    with pytest.raises(nv.errors.ArgumentError, match=f"{name}: ignore_index must fit in int64, got {2**63}"):
        call(ignore_index=2**63)
    for value in (2.5, np.nan):
        with pytest.raises(nv.errors.DTypeError, match=f"ignore_index must be an integer, got {value}"):
            call(ignore_index=value)


def test_counts_that_no_graph_needs():
    g = nv.graph.graph(([0, 1], [1, 2]))
    with pytest.raises(nv.errors.ArgumentError, match=f"k must be at most .*, got {2**63}"):
        nv.graph.metis_partition_assignment(g, 2**63)
    with pytest.raises(nv.errors.ArgumentError, match="num_layers must be at most 65,536"):
        nv.graph.dataloading.MultiLayerFullNeighborSampler(2**31)
    with pytest.raises(nv.errors.TooLargeError, match="identity"):
        nv.graph.sparse.identity((2**20, 2**20), 2**40)


def test_an_output_that_no_machine_holds():
    x, most = np.ones((1, 1, 2, 2), np.float32), 2**31 - 1
    with pytest.raises(nv.errors.TooLargeError, match=r"conv2d: .* \(4294967295, 4294967295\)"):
        nv.dense.conv2d(x, x, padding=most)
    with pytest.raises(nv.errors.TooLargeError, match="adaptive_max_pool2d"):
        nv.dense.adaptive_max_pool2d(x, most)
    assert nv.dense.conv2d(x, x, stride=most, padding=most).tolist() == [[[[0, 0, 0], [0, 4, 0], [0, 0, 0]]]]
