"""Both ways of multiplying, our own tile and the BLAS, against exact integer products."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nervure as nv
from nervure._runtime import cpu, gemm

LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "cut": lambda x: np.pad(x, 2)[(slice(2, -2),) * x.ndim],
    "spaced": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[..., ::-1, :].copy()[..., ::-1, :],
}
layouts = st.sampled_from(sorted(LAYOUTS))


@pytest.fixture(params=[None, "scipy"], ids=["default", "named"])
def choice(request):
    nv.blas.use(request.param)
    yield request.param
    nv.blas.use(None)


def whole(seed, *shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape)


def check(m, n, k, dtype, left, right, biased, added):
    a, b, bias, addend = whole(0, m, k), whole(1, k, n), whole(2, n), whole(3, m, n)
    out = addend.astype(dtype)
    gemm.matmul(
        LAYOUTS[left](a.astype(dtype)),
        LAYOUTS[right](b.astype(dtype)),
        bias=bias.astype(dtype) if biased else None,
        addend=out if added else None,
        out=out,
    )
    np.testing.assert_array_equal(out, np.einsum("mk,kn->mn", a, b) + biased * bias + added * addend)


sides = st.integers(0, 70)


@settings(max_examples=150)
@given(sides, sides, sides, st.sampled_from("ffd"), layouts, layouts, st.booleans(), st.booleans())
def test_small_products(choice, m, n, k, dtype, left, right, biased, added):
    check(m, n, k, dtype, left, right, biased, added)


@pytest.mark.parametrize(
    "shape",
    [
        (2503, 41, 67),
        (13, 37, 20011),
        (67, 531, 301),
        (301, 250, 255),
        (270, 900, 100),
        (301, 263, 259),
        (1, 1, 5000),
        (3001, 1, 1),
        (2503, 7, 900),
        (1, 1031, 259),
        (4, 129, 128),
        (3, 515, 130),
    ],
    ids=str,
)
@pytest.mark.parametrize("left", ["rows", "columns"])
@pytest.mark.parametrize("right", ["rows", "columns"])
@pytest.mark.parametrize("dtype", "fd")
def test_products_of_several_blocks(choice, shape, left, right, dtype):
    check(*shape, dtype, left, right, biased=True, added=left == right)


@pytest.mark.parametrize(
    "shape", [(5000, 48, 64), (48, 64, 20000), (700, 900, 1100), (2, 3000, 700)], ids=str
)
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_bits_do_not_depend_on_threads(choice, shape, layout):
    m, n, k = shape
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    results = set()
    for threads in (1, 2, 5):
        nv.set_num_threads(threads)
        results.add(gemm.matmul(LAYOUTS[layout](a), LAYOUTS[layout](b)).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("depth", [8192, 200_000])
def test_a_long_sum_for_one_row_keeps_its_digits(depth):
    mean = gemm.matmul(np.full((1, depth), 0.7 / depth, np.float32), np.ones((depth, 128), np.float32))
    np.testing.assert_allclose(mean, 0.7, rtol=3e-5)


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_nan_and_infinity_stay_in_their_row_and_column(choice, layout):
    a, b = np.ones((7, 9), np.float32), np.ones((9, 19), np.float32)
    a[6, 8], b[0, 18] = np.inf, np.nan
    expected = np.full((7, 19), 9.0)
    expected[6], expected[:, 18] = np.inf, np.nan
    out = np.full((7, 19), np.nan, np.float32)
    np.testing.assert_array_equal(gemm.matmul(LAYOUTS[layout](a), LAYOUTS[layout](b), out=out), expected)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 4, 5), (3, 5, 2)),
        ((2, 1, 4, 5), (3, 5, 1)),
        ((4, 1), (2, 3, 1, 6)),
        ((2, 4, 0), (2, 0, 3)),
        ((0, 4, 5), (1, 5, 3)),
        ((2, 210, 200), (1, 200, 205)),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [*LAYOUTS, "transposed"])
def test_stacks_broadcast(a, b, layout):
    a, b = whole(0, *a), whole(1, *b)
    lay_out = LAYOUTS.get(layout, lambda x: x.mT.copy().mT)
    got = gemm.matmul_stacks(lay_out(a.astype("f")), lay_out(b.astype("f")))
    np.testing.assert_array_equal(got, np.einsum("...mk,...kn->...mn", a, b).astype("f"), strict=True)


@pytest.mark.skipif(not gemm._HAS_TILE, reason="this processor sends every product to the BLAS")
def test_narrow_products_go_to_the_blas_only_once_it_is_named(choice):
    def way(m, n, k, dtype="f"):
        return gemm.cost(np.empty((m, k), dtype), np.empty((k, n), dtype)).tiles

    assert ("BLAS" in way(5000, 64, 64)) == (choice is not None)
    assert ("BLAS" in way(1, 500, 500)) == (choice is not None)
    for large in (way(500, 500, 500), way(5000, 64, 64, "d")):
        assert ("BLAS" in large) == (choice is not None or not cpu.INTEL_512)
    assert way(500000, 1, 64) == "by the BLAS (scipy)"


@pytest.mark.parametrize("width", [pytest.param(32, marks=pytest.mark.slow), 64])
def test_each_vector_width_stays_in_bounds(width):
    environment = {**os.environ, "NERVURE_CHECKED": "1", "NERVURE_VECTOR_BYTES": str(width)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "default and products and not blas_only"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
