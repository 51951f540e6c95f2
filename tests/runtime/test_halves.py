import numpy as np
import pytest

from nervure._runtime import cpu, memory, simd
from nervure._runtime.convert import converted
from nervure._runtime.kernel import kernel, tile_for
from nervure._runtime.precision import BFLOAT16, FLOAT16

both_halves = pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)


@np.errstate(all="ignore")
def check_conversions(dtype):
    """Every pattern, and the float32 values on and beside every tie between two of them."""
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    exact = every.astype(np.float32)
    np.testing.assert_array_equal(converted(every, np.dtype(np.float32)), exact)
    ties = ((exact[:-1].astype(np.float64) + exact[1:]) / 2).astype(np.float32)
    extremes = np.float32([65519.99, 65520, 3.4e38, -3.4e38, 1e-45, np.inf])
    payloads = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), extremes, payloads])
    got, want = converted(x, dtype), x.astype(dtype)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(x))
    np.testing.assert_array_equal(got.view(np.uint16)[x == x], want.view(np.uint16)[x == x])


@both_halves
def test_conversions_round_to_the_nearest_even(dtype):
    check_conversions(dtype)


@pytest.mark.skipif(not cpu.X86, reason="every Arm processor converts float16")
def test_float16_converts_on_a_processor_with_no_instruction_for_it(python, request):
    source = """
        from tests.runtime.test_halves import FLOAT16, check_conversions, cpu
        check_conversions(FLOAT16)
        print(cpu.CONVERTS_FLOAT16)
    """
    old = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}
    assert python(source, PYTHONPATH=request.config.rootpath, **old)() == "False"


@kernel
def _add_first(start, stop, x, width, tile, out):
    for step in range(0, width, len(tile)):
        at = min(step, width - len(tile))
        simd.store(out, at, simd.load(x, at, tile) + simd.item(x, 0), tile)


@both_halves
@pytest.mark.parametrize("width", [1, 7, 16, 47])
def test_tiles_of_halves_write_nothing_past_the_width(dtype, width):
    x = np.arange(3, 3 + width).astype(dtype)
    fenced = np.full(width + 128, -7, dtype)
    _add_first.serial(1, x, width, tile_for(width, x.itemsize, 2), fenced[64:-64])
    assert fenced.astype(int).tolist() == [-7] * 64 + list(range(6, 6 + width)) + [-7] * 64


def test_a_pooled_array_keeps_bfloat16():
    assert memory.empty((1 << 20,), BFLOAT16).dtype == BFLOAT16
