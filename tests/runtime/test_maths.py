import mpmath
import numpy as np
import pytest
from scipy import special

from nervure._runtime import maths
from nervure._runtime.kernel import kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, lanes, load, store
from nervure._runtime.tracing import traced

# name: the error that its docstring states, a float64 oracle, and an exact one
FUNCTIONS = {
    "exp": (1.1, np.exp, mpmath.exp),
    "exp_nonpositive": (1.1, np.exp, mpmath.exp),
    "expm1": (2, np.expm1, mpmath.expm1),
    "log": (1, np.log, mpmath.log),
    "log1p": (1, np.log1p, mpmath.log1p),
    "sigmoid": (2.5, lambda x: np.exp(-np.logaddexp(0, -x)), mpmath.sigmoid),
    "tanh": (3, np.tanh, mpmath.tanh),
    "erfc": (8, special.erfc, mpmath.erfc),
    "erf": (1.5, special.erf, mpmath.erf),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@traced
def _call(number, x):
    return getattr(maths, list(FUNCTIONS)[number])(x)


@kernel
def _evaluate(start, stop, out, x, by_scalars, *, number):
    if by_scalars:
        for at in range(start, stop):
            store(out, at, _call(number, item(x, at)))
    else:
        for at in range(start, stop, lanes(x)):
            count = min(lanes(x), stop - at)
            store(out, at, _call(number, load(x, at, count)), count)


def evaluate(name, x, by_scalars=False):
    out = np.empty_like(x)
    launch(_evaluate, x.size, x.size, out, x, by_scalars, number=list(FUNCTIONS).index(name))
    return out


def in_domain(name, x):
    return x[~(x > 0)] if name == "exp_nonpositive" else x


def oracle(name, x):
    exact = FUNCTIONS[name][1](x.astype(np.float64))
    return np.where(exact < np.finfo(x.dtype).tiny, 0, exact) if name == "exp_nonpositive" else exact


def worst_float32_error(name, patterns):
    x = in_domain(name, patterns.view(np.float32))
    got, exact = evaluate(name, x), oracle(name, x)
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert np.array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    return (abs(got - exact) / np.spacing(abs(rounded))).max(initial=0, where=finite)


@every_function
def test_float32_over_a_sweep_of_bit_patterns(name):
    assert worst_float32_error(name, np.arange(0, 2**32, 4099, dtype=np.uint32)) <= FUNCTIONS[name][0]


@pytest.mark.slow
@every_function
def test_every_float32(name):
    run = np.arange(2**18, dtype=np.uint32)
    worst = max(worst_float32_error(name, run + np.uint32(first)) for first in range(0, 2**32, run.size))
    assert worst <= FUNCTIONS[name][0]


@every_function
def test_float64_against_exact_values(name):
    rng = np.random.default_rng(0)
    tiny = 10.0 ** rng.uniform(-323, 0, 100)
    x = np.r_[rng.uniform(-2, 2, 600), rng.uniform(-30, 30, 300), rng.uniform(-745, 709, 200), tiny, -tiny]
    if name.startswith("log"):
        x = np.r_[x[x > (0 if name == "log" else -1)], 10.0 ** rng.uniform(0, 308, 100)]
    if name == "exp_nonpositive":
        x = -abs(x[abs(x) < 708])
    with mpmath.workdps(40):
        for argument, got in zip(x.tolist(), evaluate(name, x).tolist(), strict=True):
            exact = FUNCTIONS[name][2](argument)
            assert abs(got - exact) / np.spacing(abs(float(exact))) <= FUNCTIONS[name][0], argument


@every_function
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_in_vectors_and_scalars(name, dtype):
    info = np.finfo(dtype)
    edges = np.array([0, 1, np.inf, np.nan, info.smallest_subnormal, info.tiny, info.max], dtype)
    x = in_domain(name, np.r_[edges, -edges])
    got, want = evaluate(name, x), oracle(name, x).astype(dtype)

    np.testing.assert_allclose(got, want, rtol=FUNCTIONS[name][0] * info.eps, atol=0)
    assert np.array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    np.testing.assert_array_equal(evaluate(name, x, by_scalars=True), got)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_nonpositive_is_exact_at_its_ends_and_never_subnormal(dtype):
    tiny = np.finfo(dtype).tiny
    edge = np.log(tiny)
    near = evaluate("exp_nonpositive", (edge + np.arange(-50, 50) * np.spacing(edge)).astype(dtype))

    assert evaluate("exp_nonpositive", np.array([0, -0.0, -np.inf], dtype)).tolist() == [1, 1, 0]
    assert 48 <= np.count_nonzero(near) <= 52
    assert np.all((near == 0) | (near >= tiny))
