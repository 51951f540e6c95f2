"""OpenBLAS, MKL, BLIS and ATLAS for real, from the folder that scripts/install_blas.sh fills."""

import os
import sys
from pathlib import Path

import pytest

from tests.blas.children import run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def libraries():
    chosen = os.environ.get("NERVURE_TEST_BLAS")
    folder = Path(chosen or Path(__file__).parents[2] / "build" / "blas").resolve()
    if not (folder / "complete").exists():
        (pytest.fail if chosen else pytest.skip)(f"no libraries in {folder}: run scripts/install_blas.sh")
    return folder / "lib"


EXERCISE = """
    import os
    if sys.argv[1] == "torch":
        import torch
        torch.set_num_threads(2)
        make = torch.tensor
    else:
        make = nv.tensor
    library, rng = nv.blas.current(), np.random.default_rng(0)
    for dtype in "fd":
        x, w, g = (rng.integers(-3, 4, shape) for shape in ((700, 90), (130, 90), (700, 130)))
        leaves = [make(a.astype(dtype), requires_grad=True) for a in (x, w)]
        nv.set_num_threads(1)
        plan = nv.plan(nv.dense.linear, *leaves)
        assert library.name in plan.steps[0].tiles
        nv.set_num_threads(2)
        out = nv.dense.linear(*leaves)
        out.backward(make(g.astype(dtype)))
        for got, want in zip((out, *(leaf.grad for leaf in leaves)), (x @ w.T, g @ w, g.T @ x)):
            assert np.array_equal(got.detach().numpy(), want)

        a = rng.standard_normal((3, 150, 150)).astype(dtype)
        spd = nv.tensor(a) @ a.mT + 150 * np.eye(150, dtype=dtype)
        assert np.allclose((spd @ spd.inv()).numpy(), np.eye(150), atol=1e-4)
        assert np.allclose(spd.cholesky().numpy(), np.linalg.cholesky(spd.numpy()), atol=1e-4)
        assert (library.name if library.lapack else "scipy") in nv.plan(spd.inv).steps[0].tiles
        for fails in (nv.Tensor.inv, nv.Tensor.cholesky):
            try:
                fails(spd * 0)
                raise AssertionError("a zero matrix was factorised")
            except nv.errors.ArgumentError:
                pass

    # The library starts no threads of its own, on our workers either, and our bits do not depend on ours.
    big, results = rng.standard_normal((600, 600), np.float32), set()
    nv.dense.linear(big[:, :50], big[:, :50])
    tasks = len(os.listdir("/proc/self/task"))
    for threads in (1, 2, 2, 2):
        nv.set_num_threads(threads)
        results.add(nv.dense.linear(big, big).tobytes())
    assert len(results) == 1 and len(os.listdir("/proc/self/task")) == tasks
    assert sys.argv[1] != "torch" or torch.get_num_threads() == 2
    assert "libiomp5" not in open("/proc/self/maps").read()
    print(library.vendor, library.integer_bits, library.lapack, library.threading, sep=",")
"""


@pytest.mark.parametrize("engine", ["nervure", "torch"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("openblas", "OpenBLAS,32,True,pthreads"),
        ("openblas-ilp64", "OpenBLAS,64,True,pthreads"),
        ("{}/openblas-pthread/libopenblas.so.0", "OpenBLAS,32,True,pthreads"),
        ("{}/openblas-openmp/libopenblas.so.0", "OpenBLAS,32,True,OpenMP"),
        ("{}/openblas64-pthread/libopenblas64.so.0", "OpenBLAS,64,True,pthreads"),
        ("mkl", "MKL,32,True,GNU OpenMP"),
        ("mkl-ilp64", "MKL,64,True,GNU OpenMP"),
        ("blis", "BLIS,32,False,OpenMP"),
        ("blis-ilp64", "BLIS,64,False,OpenMP"),
        ("atlas", "ATLAS,32,True,none"),
    ],
)
def test_a_vendor_multiplies_and_solves(libraries, name, expected, engine):
    variables = {"NERVURE_BLAS": name.format(libraries), "OMP_NUM_THREADS": 2, "LD_LIBRARY_PATH": libraries}
    assert run(EXERCISE, engine, **variables) == expected


def test_all_vendors_share_one_process(libraries):
    code = """
        found = nv.blas.available()
        assert "libmkl" not in open("/proc/self/maps").read()
        for library in found * 2:
            nv.blas.use(library)
            assert (nv.dense.linear(np.ones((300, 200), "f"), np.ones((250, 200), "f")) == 200).all()
        print(*{timing.library.name for timing in nv.blas.benchmark(64)})
    """
    names = {"scipy", "atlas", *(v + width for v in ("openblas", "mkl", "blis") for width in ("", "-ilp64"))}
    assert set(run(code, LD_LIBRARY_PATH=libraries).split()) == names


GLOBAL_GOMP = """
    import ctypes, glob
    ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
    mkl = ctypes.CDLL(glob.glob(sys.argv[1] + "/libmkl_rt.so*")[0])

    def threaded_product():
        a, c, one = np.ones((512, 512), "f"), np.zeros((512, 512), "f"), ctypes.c_float(1)
        mkl.MKL_Set_Num_Threads(2)
        mkl.cblas_sgemm(101, 111, 111, 512, 512, 512, one, a.ctypes, 512, a.ctypes, 512, one, c.ctypes, 512)
        return "right" if (c == 512).all() else "wrong"
"""


def test_the_openmp_clash_is_prevented(libraries):
    code = GLOBAL_GOMP + '    print(nv.blas.use("mkl").threading, threaded_product())'
    assert run(code, libraries, LD_LIBRARY_PATH=libraries, MKL_THREADING_LAYER="INTEL") == "GNU OpenMP right"


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="MKL starts no second thread on one core")
def test_a_clash_that_has_already_happened_is_refused(libraries):
    code = (
        GLOBAL_GOMP
        + """
    mkl.MKL_Set_Threading_Layer(0)
    print(threaded_product())
    try:
        nv.blas.use("mkl")
    except nv.errors.BlasError as error:
        print(error)
    print(nv.blas.current().name)
    """
    )
    first, *message, last = run(code, libraries, LD_LIBRARY_PATH=libraries).splitlines()
    assert (first, last) == ("wrong", "scipy")
    assert "Set MKL_THREADING_LAYER=GNU" in message[-1]


def test_mkl_that_is_already_ilp64(libraries):
    code = (
        GLOBAL_GOMP
        + """
    mkl.MKL_Set_Interface_Layer(1)
    print(nv.blas.use("mkl").name, nv.tensor([[0.0, 2], [4, 0]]).solve([2, 4]).tolist())
    """
    )
    assert run(code, libraries, LD_LIBRARY_PATH=libraries) == "mkl-ilp64 [1.0, 1.0]"


def test_an_incomplete_mkl_would_exit_the_process(libraries, tmp_path):
    (whole,) = libraries.glob("libmkl_rt.so*")
    (tmp_path / whole.name).write_bytes(whole.read_bytes())
    code = """
        try:
            nv.blas.use(sys.argv[1])
        except nv.errors.BlasError as error:
            print(error)
    """
    assert "ended the process that checked it" in run(code, tmp_path / whole.name, LD_LIBRARY_PATH="")


@pytest.mark.skipif(sys.platform != "darwin", reason="Accelerate is part of macOS, and has never been run")
def test_accelerate():
    code = "a = nv.tensor([[0.0, 2], [4, 0]]); print(nv.blas.current().vendor, (a @ a.inv()).tolist())"
    assert run(code, NERVURE_BLAS="accelerate") == "Accelerate [[1.0, 0.0], [0.0, 1.0]]"
