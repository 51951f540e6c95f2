import numpy as np
import pytest

import nervure as nv
from nervure._runtime import memory

LARGE = (1 << 20,)


def _address(array):
    return array.ctypes.data


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 7), LARGE, (3, *LARGE)], ids=str)
def test_arrays_are_aligned_writable_and_contiguous(shape):
    array = memory.empty(shape, np.float32)
    array.fill(1)

    assert (array.shape, array.dtype) == (shape, np.float32)
    assert array.flags.c_contiguous
    assert not array.size or _address(array) % 64 == 0


def test_a_block_is_reused_only_when_its_last_view_is_gone():
    nv.empty_cache()
    first = memory.empty(LARGE, np.float32)
    address, view = _address(first), first[5:9]
    del first
    second = memory.empty(LARGE, np.float32)
    assert _address(second) != address

    del view
    assert _address(memory.empty(LARGE, np.float32)) == address


def test_a_torch_tensor_keeps_its_block():
    import torch

    kept = torch.from_numpy(memory.empty(LARGE, np.float32)).fill_(3)[:10]
    for _ in range(3):
        memory.empty(LARGE, np.float32).fill(0)
    assert kept.tolist() == [3] * 10


def test_empty_cache_drops_idle_blocks():
    memory.empty(LARGE, np.float32)
    assert memory._idle
    nv.empty_cache()
    assert not memory._idle


def test_an_impossible_size_is_a_memory_error():
    with pytest.raises(MemoryError):
        memory.empty((1 << 58,), np.float32)
