"""Half-precision products of whole numbers: float32 sums them exactly, so only the last rounding is left."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nervure as nv
from nervure._runtime import gemm
from nervure._runtime.precision import BFLOAT16, FLOAT16
from nervure._runtime.sums import channel_sums, column_sums
from nervure.errors import DTypeError
from tests.blas.test_products import LAYOUTS, choice, layouts, sides  # noqa: F401 (a fixture)
from tests.blas.whole_numbers import HALVES, assert_exact, assert_rounded_once, whole

each_way = pytest.mark.usefixtures("choice")


def check(m, n, k, dtype, left, right, biased, added, result=None):
    a, b, bias, addend = whole(m, k), whole(k, n, seed=1), whole(n, seed=2), whole(m, n, seed=3)
    out = addend.astype(result or dtype)
    operands = LAYOUTS[left](a.astype(dtype)), LAYOUTS[right](b.astype(dtype))
    gemm.matmul(
        *operands, bias=bias.astype(dtype) if biased else None, addend=out if added else None, out=out
    )
    assert_exact(out, a @ b + biased * bias + added * addend)


@each_way
@pytest.mark.parametrize("dtype", HALVES)
@settings(max_examples=60)
@given(sides, sides, sides, layouts, layouts, st.booleans(), st.booleans())
def test_small_products(dtype, m, n, k, left, right, biased, added):
    check(m, n, k, dtype, left, right, biased, added)


@each_way
@pytest.mark.parametrize(
    "shape",
    [(2503, 41, 67), (13, 37, 20011), (67, 531, 301), (1030, 250, 255), (601, 530, 259), (1, 1, 5000)],
    ids=str,
)
@pytest.mark.parametrize("left", ["rows", "columns"])
@pytest.mark.parametrize("right", ["rows", "columns"])
def test_long_sums_are_rounded_once(shape, left, right):
    check(*shape, BFLOAT16, left, right, biased=True, added=left == right)


@each_way
def test_a_float32_result_is_not_rounded():
    check(67, 131, 901, BFLOAT16, "rows", "columns", True, True, np.float32)


@each_way
def test_nan_and_infinity_stay_in_their_row_and_column():
    a, b = np.ones((7, 9), BFLOAT16), np.ones((9, 19), BFLOAT16)
    a[6, 8], b[0, 18] = np.inf, np.nan
    expected = np.full((7, 19), 9.0)
    expected[6], expected[:, 18] = np.inf, np.nan
    assert_exact(gemm.matmul(a, b), expected)


def test_float16_overflows_only_in_the_result():
    a, b = np.array([[300, 300], [300, -299]], FLOAT16), np.full((2, 1), 300, FLOAT16)
    assert gemm.matmul(a, b).tolist() == [[np.inf], [300]]


@pytest.mark.parametrize(
    ("a", "b"),
    [((3, 4, 5), (3, 5, 2)), ((2, 1, 1, 5), (3, 5, 1)), ((2, 4, 0), (2, 0, 3)), ((2, 530, 300), (1, 300, 9))],
    ids=str,
)
@pytest.mark.parametrize("layout", [*LAYOUTS, "transposed", "repeated"])
def test_stacks_broadcast(a, b, layout):
    others = {"transposed": lambda x: x.mT.copy().mT, "repeated": lambda x: np.broadcast_to(x[:1], x.shape)}
    a, b = ((LAYOUTS | others)[layout](whole(*shape).astype(BFLOAT16)) for shape in (a, b))
    got = gemm.matmul_stacks(a, b)
    assert got.dtype == BFLOAT16
    assert_exact(got, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    "shape", [(0, 3), (700, 3), (300, 259), (9001, 13), (3, 5, 70, 71), (2, 3, 0)], ids=str
)
def test_sums_of_channels(shape):
    x, out = whole(*shape), np.empty(shape[1], np.float32)
    channel_sums(x.astype(BFLOAT16), out)
    assert_exact(out, x.sum((0, *range(2, x.ndim))))
    if x.ndim == 2:
        column_sums(x.astype(BFLOAT16), out := out.astype(BFLOAT16))
        assert_exact(out, x.sum(0))


@each_way
@pytest.mark.parametrize("shape", [(40_000, 200, 300), (64, 64, 100_000)], ids=str)
def test_no_operand_is_widened_whole(shape):
    m, n, k = shape
    a, b, out = np.ones((m, k), BFLOAT16), np.ones((k, n), BFLOAT16), np.empty((m, n), BFLOAT16)
    nv.set_num_threads(1)
    gemm.matmul(a, b, out=out)
    nv.empty_cache()
    tracemalloc.start()
    gemm.matmul(a, b, out=out)
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    buffers = 64 << 10  # NumPy's own, for a cast
    assert used <= gemm.cost(a, b).scratch + buffers < a.nbytes // 4


@each_way
def test_a_memory_limit_shrinks_the_blocks():
    a, b = whole(300, 700), whole(700, 300, seed=1)
    with nv.memory_limit(20_000):
        assert_exact(nv.dense.linear(a.astype(BFLOAT16), b.T.astype(BFLOAT16)), a @ b)


@pytest.mark.parametrize("bias_dtype", [None, torch.float32], ids=["half bias", "float32 bias"])
@pytest.mark.parametrize("recorded", [False, True], ids=["fused", "composed"])
@pytest.mark.parametrize("dtype", HALVES)
def test_linear_and_its_gradients(dtype, bias_dtype, recorded):
    arrays = whole(3, 301, 37), whole(21, 37, seed=1), whole(21, seed=2)
    functions = nv.dense.linear, torch.nn.functional.linear
    assert_rounded_once(*functions, arrays, dtype, {2: bias_dtype}, second=recorded)


def test_mixed_dtypes_are_named():
    x = np.ones((2, 2), BFLOAT16)
    with pytest.raises(DTypeError, match="input is bfloat16, weight is float32"):
        nv.dense.linear(x, x.astype(np.float32))
    with pytest.raises(DTypeError, match="bias is float16"):
        nv.dense.linear(x, x, np.ones(2, FLOAT16))
