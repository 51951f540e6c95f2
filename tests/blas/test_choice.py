"""Choosing among the libraries that the wheels of SciPy and NumPy bring, and refusing bad ones."""

import ctypes
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nervure as nv
from nervure._runtime import blas
from nervure._runtime.blas import _choice, _search
from nervure.errors import ArgumentError, BlasError, DTypeError
from tests.blas.children import run

wheels = pytest.mark.skipif(
    not (_search.bundled("scipy") and _search.bundled("numpy")),
    reason="NumPy and SciPy bundle no OpenBLAS here",
)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's loader")
GEMM = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)


@pytest.fixture(autouse=True)
def _default_afterwards():
    yield
    nv.blas.use(None)


def spied_on(notice):
    """SciPy's library, with `notice` called before each float32 product."""
    real = blas.find("scipy")
    gemm = GEMM(real.routines["sgemm"])
    spy = GEMM(lambda *arguments: (notice(arguments), gemm(*arguments))[1])
    binding = blas.Binding(
        real.library, real.routines | {"sgemm": ctypes.cast(spy, ctypes.c_void_p).value}, real.threads
    )
    binding.spy = spy
    return binding


def test_the_default_is_scipys_and_comes_first():
    found = nv.blas.available()
    assert nv.blas.current() == found[0]
    assert (found[0].name, found[0].integer_bits, found[0].lapack) == ("scipy", 32, True)
    assert len({(library.path, library.integer_bits) for library in found}) == len(found)


@wheels
def test_numpys_ilp64_library_by_name_path_and_entry():
    (path,) = _search.bundled("numpy")
    library = nv.blas.use(Path(path))
    assert (library.name, library.vendor, library.integer_bits) == ("openblas-ilp64", "OpenBLAS", 64)
    a = nv.tensor([[0.0, 2], [4, 0]])
    assert (a @ a.inv()).tolist() == [[1, 0], [0, 1]]
    assert "openblas-ilp64" in nv.plan(a.inv).steps[0].tiles
    assert nv.blas.use(" OpenBLAS-ILP64").integer_bits == 64
    assert nv.blas.use("openblas").integer_bits == 32
    assert nv.blas.use(library) == nv.blas.current() == library
    assert nv.blas.use(None).name == "scipy"


@pytest.mark.parametrize(
    "multiply",
    [
        lambda x: nv.dense.linear(x, x),
        lambda x: (nv.tensor(x) @ x).numpy(),
        lambda x: (nv.tensor(x[None]) @ x[None]).numpy(),
        lambda x: nv.graph.ops.segment_mm(x, x[None], np.array([4])),
    ],
    ids=["linear", "matmul", "stack", "segment_mm"],
)
def test_products_go_through_the_chosen_library(multiply):
    calls = []
    blas.select(spied_on(calls.append))
    assert (multiply(np.ones((4, 4), "f")) == 4).all()
    assert len(calls) == 1


@wheels
def test_the_library_has_one_thread_inside_our_products_and_its_own_outside():
    threads, seen = blas.find("scipy").threads, []
    before = threads.get()
    blas.select(spied_on(lambda _: seen.append(threads.get())))
    x = np.ones((200, 200), "f")
    threads.set(2)
    try:
        callers = [
            threading.Thread(target=lambda: [nv.dense.linear(x, x) for _ in range(20)]) for _ in range(3)
        ]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
        assert (set(seen), threads.get()) == ({1}, 2)
    finally:
        threads.set(before)


def test_the_self_check_notices_a_wrong_product():
    def spoil(arguments):
        ctypes.c_float.from_address(arguments[11]).value += 1

    with pytest.raises(BlasError, match="sgemm gave a wrong product"):
        spied_on(spoil).check()


@wheels
def test_the_default_passes_over_a_broken_library_with_a_warning(monkeypatch):
    def broken():
        raise BlasError("its sgemm gave a wrong product")

    monkeypatch.setattr(_choice, "_scipy", broken)
    with pytest.warns(RuntimeWarning, match="scipy: its sgemm gave a wrong product. Using openblas"):
        assert _choice._default.__wrapped__().library.vendor == "OpenBLAS"


@linux
def test_a_missing_vendor_says_where_we_looked(monkeypatch, tmp_path):
    (tmp_path / "libblis.so.4").write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}::relative")
    monkeypatch.setattr(_search, "_SYSTEM", ())
    with pytest.raises(BlasError) as failure:
        nv.blas.use("blis")
    message = str(failure.value)
    assert "apt install libblis4-openmp" in message
    assert f"libblis* in:\n  {tmp_path}\n" in message
    assert f"{tmp_path}/libblis.so.4 was refused: it cannot be loaded" in message
    assert Path() not in _search.folders()
    assert nv.blas.current().name == "scipy"
    with pytest.raises(BlasError, match="part of macOS"):
        nv.blas.use("accelerate")


@linux
@wheels
def test_a_truncated_library_crashes_only_its_trial(tmp_path):
    whole = Path(np._core._multiarray_umath.__file__)
    libraries = Path(_search.bundled("scipy")[0])
    (tmp_path / "libopenblas.so").write_bytes(libraries.read_bytes()[:20_000])
    with pytest.raises(BlasError, match=r"libopenblas\.so was refused: it ended the process that checked it"):
        nv.blas.use(tmp_path / "libopenblas.so")
    with pytest.raises(BlasError, match="it is none of OpenBLAS, MKL"):
        nv.blas.use(whole.parents[1] / "fft" / whole.name.replace("_multiarray", "_pocketfft"))


def test_bad_names(tmp_path):
    with pytest.raises(ArgumentError, match=r"one of scipy, openblas, mkl, .* got 'cublas'"):
        nv.blas.use("cublas")
    with pytest.raises(BlasError, match="there is no library file"):
        nv.blas.use(tmp_path / "libmkl_rt.so")
    with pytest.raises(DTypeError, match="got 3"):
        nv.blas.use(3)


@wheels
def test_the_environment_variable_and_a_call_that_overrides_it():
    code = """
        try:
            print(nv.blas.current().name)
        except nv.errors.ArgumentError as error:
            print(str(error).partition(": ")[0])
        print(nv.blas.use("scipy").name)
    """
    assert run(code, NERVURE_BLAS="openblas-ilp64").split() == ["openblas-ilp64", "scipy"]
    assert run(code, NERVURE_BLAS="mlk").split() == ["NERVURE_BLAS=mlk", "scipy"]


def test_the_benchmark_covers_what_is_available_and_keeps_the_choice():
    timings = nv.blas.benchmark(32)
    assert {timing.library for timing in timings} == set(nv.blas.available())
    assert [timing.gflops * timing.seconds for timing in timings] == pytest.approx(
        [2 * 32**3 / 1e9] * len(timings)
    )
    assert not blas.is_named()
    with pytest.raises(ArgumentError, match="from 1 to 8192, got 100000"):
        nv.blas.benchmark(100_000)
