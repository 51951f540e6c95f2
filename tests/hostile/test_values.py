"""What a hostile call returns, where it does."""

import numpy as np
import pytest

import nervure as nv


@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_distances_between_unsigned_points_do_not_wrap(dtype):
    _, lengths = nv.graph.radius_graph(np.array([[0, 0], [0, 1]], dtype), 2, get_distances=True)
    assert lengths.tolist() == [[1], [1]]
