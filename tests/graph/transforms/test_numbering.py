"""The table that renumbers the nodes of every block and subgraph, against a list."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nervure.graph.transforms._cpu.numbering import Numbering

_IDS = st.lists(st.integers(0, 40), max_size=60)


@given(_IDS, st.lists(_IDS, max_size=4), st.sampled_from([0, 7, 500]), st.sampled_from([1, 5, 2**20, 2**34]))
def test_ids_are_numbered_by_first_appearance_in_either_table_as_it_grows(first, later, room, stride):
    dtype = np.dtype(np.int64 if stride > 2**20 else np.int32)
    numbering, expected = Numbering(41 * stride, dtype, np.array(first, int) * stride, room), list(first)
    for more in later:
        expected += [x for x in dict.fromkeys(more) if x not in expected]
        assert numbering.add(np.array(more, int) * stride).tolist() == [expected.index(x) for x in more]
    assert numbering.ids.tolist() == [x * stride for x in expected]
    found = numbering.find(np.arange(41) * stride)
    assert found.tolist() == [expected.index(x) if x in expected else -1 for x in range(41)]
