from itertools import permutations

import numpy as np
import pytest

import nervure as nv
from nervure._runtime import memory
from nervure._runtime.turning import turn_into


def numbered(shape, dtype):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", ">f4"])
@pytest.mark.parametrize("shape", [(16, 16), (17, 79), (65, 80), (64, 129), (143, 16), (3, 200, 70)], ids=str)
def test_a_transpose_is_turned_whatever_its_edges(shape, dtype):
    x = numbered(shape, dtype).mT
    out = np.full(x.shape, -1, dtype)
    assert turn_into(out, x)
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(3, 17, 33, 65), (40, 1, 50, 20), (2, 3, 100, 100)], ids=str)
def test_every_order_of_axes_is_packed(shape, threads):
    nv.set_num_threads(threads)
    whole = numbered(shape, "f")
    for x in (whole, whole[:, :, ::-1], whole[..., 1:], np.broadcast_to(whole[:1], shape)):
        for order in permutations(range(4)):
            packed = memory.contiguous(x.transpose(order))
            assert packed.flags.c_contiguous
            np.testing.assert_array_equal(packed, x.transpose(order))


def test_bit_patterns_that_are_nan_survive():
    x = (0x7F800001 + numbered((200, 200), "i4")).T
    np.testing.assert_array_equal(memory.contiguous(x), x)


def test_a_size_beyond_any_address_is_our_own_error():
    with pytest.raises(nv.errors.TooLargeError, match="fits in no machine"):
        memory.empty((2**40, 2**40), "f")
