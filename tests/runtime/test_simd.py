import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nervure._runtime import cpu, simd
from nervure._runtime.counter import random_bits, threshold
from nervure._runtime.kernel import Scratch, kernel, tile_for
from nervure._runtime.launch import launch

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@kernel
def _axpy_rows(start, stop, x, y, factor, width, tile, out):
    for row in range(start, stop):
        for step in range(0, width, len(tile)):
            at = row * width + min(step, width - len(tile))
            simd.store(out, at, simd.fma(simd.load(x, at, tile), factor, simd.load(y, at, tile)), tile)


@both_floats
@pytest.mark.parametrize("width", [1, 2, 7, 16, 17, 47, 602])
def test_tiles_cover_any_width_and_write_nothing_past_it(dtype, width):
    x, y = np.random.default_rng(0).integers(-99, 99, (2, 3, width)).astype(dtype)  # exact in any order
    fenced = np.full(x.size + 128, -7, dtype)
    out = fenced[64:-64]

    launch(_axpy_rows, 3, x.size, x, y, 3.0, width, tile_for(width, x.itemsize, 2), out)

    np.testing.assert_array_equal(out.reshape(x.shape), 3 * x + y)
    assert (fenced[:64] == -7).all()
    assert (fenced[-64:] == -7).all()


@kernel
def _fold_first(start, stop, x, used, out):
    vector = simd.load(x, 0, used)
    inside = simd.iota(vector) < used
    out[0] = simd.sum_lanes(vector)
    out[1] = simd.max_lanes(simd.where(inside, vector, -np.inf))
    out[2] = simd.min_lanes(simd.where(inside, vector, np.inf))


@both_floats
@given(data=st.data())
def test_masked_lanes_load_as_zero_and_folds_keep_nan(dtype, data):
    lanes = cpu.VECTOR_BYTES // np.dtype(dtype).itemsize
    numbers = st.sampled_from([-3.0, 0.0, 1.0, 8.0, np.inf, np.nan])
    x = np.array(data.draw(st.lists(numbers, min_size=1, max_size=lanes)), dtype)
    out = np.empty(3, dtype)

    _fold_first.serial(1, np.r_[x, np.full(lanes, 1e9, dtype)], len(x), out)

    np.testing.assert_array_equal(out, [x.sum(), x.max(), x.min()])


@kernel
def _extremes(start, stop, a, b, larger, smaller):
    for at in range(start, stop):
        x, y = simd.load(a, at, 1), simd.load(b, at, 1)
        simd.store(larger, at, simd.maximum(x, y), 1)
        simd.store(smaller, at, simd.minimum(x, y), 1)


@both_floats
def test_maximum_and_minimum_propagate_nan_from_either_side(dtype):
    values = np.array([-np.inf, -1, 2, np.inf, np.nan], dtype)
    a, b = (np.ascontiguousarray(grid).ravel() for grid in np.meshgrid(values, values))
    larger, smaller = np.empty_like(a), np.empty_like(a)

    _extremes.serial(len(a), a, b, larger, smaller)

    np.testing.assert_array_equal(larger, np.maximum(a, b))
    np.testing.assert_array_equal(smaller, np.minimum(a, b))


@kernel
def _draw(start, stop, seed, high, out):
    for i in range(start, stop):
        out[2 * i], out[2 * i + 1] = random_bits(seed, i, high)


def _words(seed, count, high=0):
    out = np.empty((count, 2), np.uint32)
    launch(_draw, count, 64 * count, np.array([seed]), high, out)
    return out


def test_the_generator_gives_threefrys_published_answer():
    # Random123's known answer for Threefry-2x32 with 13 rounds, on a zero key and counter.
    assert _words(0, 1).tolist() == [[0x9D1C5EC6, 0x8BD50731]]


def test_draws_are_uniform_and_differ_by_key_and_by_counter():
    words = _words(5, 100_000)
    share = (words < threshold(0.3)).mean()

    assert abs(share - 0.3) < 5 * (0.3 * 0.7 / words.size) ** 0.5
    for other in (_words(6, 100_000), _words(5 + 2**32, 100_000), _words(5, 100_000, high=1)):
        assert (other == words).sum() < 3  # 5e-5 expected


@kernel
def _through_scratch(start, stop, own, out):
    for i in range(start, stop):
        for k in range(len(own)):
            own[k] = i
        total = 0
        for k in range(len(own)):
            total += simd.item(own, k)
        out[i] = total // len(own)


def test_each_thread_has_scratch_of_its_own():
    out = np.empty(20_000, np.int64)
    launch(_through_scratch, len(out), 1 << 24, Scratch(200, out.dtype), out)
    np.testing.assert_array_equal(out, np.arange(len(out)))


def test_a_kernel_refuses_a_strided_array():
    with pytest.raises(RuntimeError, match="strided"):
        _through_scratch.serial(2, Scratch(8, np.dtype(np.int64)), np.empty(4, np.int64)[::2])
