import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
import torch

import nervure as nv
from nervure._runtime import pool
from nervure._runtime.kernel import kernel
from nervure._runtime.launch import launch
from nervure._runtime.native import atomic_add, atomic_load, pause

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")


@kernel
def _visit(start, stop, visits):
    for i in range(start, stop):
        atomic_add(visits, i, 1)


@kernel
def _meet(start, stop, words, count):
    # Ends early only if `count` threads are inside at once.
    atomic_add(words, 0, 1)
    for _ in range(2_000_000_000):
        if atomic_load(words, 0) >= count:
            atomic_add(words, 1, 1)
            break
        pause(words)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 3, 100_003])
def test_every_item_runs_once(threads, count):
    nv.set_num_threads(threads)
    visits = np.zeros(count, np.int64)
    for _ in range(20):
        launch(_visit, count, 1 << 24, visits)
    assert (visits == 20).all()


def test_ranges_really_run_side_by_side():
    nv.set_num_threads(3)
    words = np.zeros(2, np.int64)
    launch(_meet, 3, 1 << 24, words, 3)
    assert words.tolist() == [3, 3]


def _layer(convert=np.asarray):
    """A product and a sum over a graph with a hub, both large enough for threads."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(3000, size=(2, 40_000))
    dst[:20_000] = 5
    x, weight = (rng.standard_normal((rows, 64), np.float32) for rows in (3000, 64))
    g = nv.graph.graph((convert(src), convert(dst)), num_nodes=3000)
    return np.asarray(nv.graph.ops.copy_u_sum(g, nv.dense.linear(convert(x), convert(weight)))).tobytes()


@pytest.fixture
def one_thread():
    nv.set_num_threads(1)
    result = _layer()
    nv.set_num_threads(2)
    return result


@pytest.mark.parametrize("threads", [2, 7])
def test_bits_do_not_depend_on_the_thread_count(one_thread, threads):
    nv.set_num_threads(threads)
    assert _layer() == one_thread
    assert _layer(torch.from_numpy) == one_thread


def test_four_python_threads_get_the_same_bits(one_thread):
    together = threading.Barrier(4)

    def work(number):
        together.wait()
        return {_layer(torch.from_numpy if number % 2 else np.asarray) for _ in range(8)}

    with ThreadPoolExecutor(4) as workers:
        assert list(workers.map(work, range(4))) == [{one_thread}] * 4


def _in_worker(_):
    default = nv.get_num_threads()
    serial = _layer(torch.from_numpy)
    nv.set_num_threads(2)
    return default, serial, _layer(torch.from_numpy)


@needs_fork
def test_a_forked_loader_worker_gets_the_same_bits(one_thread):
    assert _layer(torch.from_numpy) == _layer() == one_thread  # both kinds of thread now exist in the parent
    loader = torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=_in_worker, multiprocessing_context="fork", timeout=200
    )
    assert list(loader) == [(1, one_thread, one_thread)] * 2


@needs_fork
def test_a_child_that_was_forked_before_the_import_keeps_off_openmp(python):
    script = """
        import multiprocessing, numpy, torch

        def child():
            import nervure as nv

            default = nv.get_num_threads()
            nv.set_num_threads(2)
            x = torch.from_numpy(numpy.ones(1 << 20, "float32"))
            print(default, nv.dense.relu(x).numpy().sum(), flush=True)

        torch.set_num_threads(2)
        torch.ones(1 << 22).exp()
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(200)
        print(process.exitcode)
    """
    default, total, code = python(script)().split()
    assert (default, float(total), code) == ("1", 1 << 20, "0")


def test_the_thread_counts_of_torch_and_blas_are_left_alone(one_thread):
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        pools = threadpoolctl.threadpool_info()
        assert _layer(torch.from_numpy) == one_thread
        assert torch.get_num_threads() == 3
        assert threadpoolctl.threadpool_info() == pools
    finally:
        torch.set_num_threads(before)


def test_torch_ops_need_no_openmp(one_thread, monkeypatch):
    monkeypatch.setattr("nervure._frameworks.torch_eager.TEAM", None)
    assert _layer(torch.from_numpy) == one_thread


def test_a_worker_that_never_gets_a_core_delays_nobody(monkeypatch):
    # This is what a spinning BLAS pool or a busy process does to our workers, taken to its limit.
    starved = pool._Pool()
    starved.workers = 1
    monkeypatch.setattr(pool, "_pool", starved)
    nv.set_num_threads(2)
    visits = np.zeros(1000, np.int64)
    launch(_visit, len(visits), 1 << 24, visits)
    assert (visits == 1).all()


def test_the_count_is_shared_by_python_threads_and_may_exceed_the_cores():
    nv.set_num_threads(os.cpu_count() + 3)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(nv.get_num_threads).result() == os.cpu_count() + 3


@pytest.mark.parametrize(
    ("function", "value", "error"),
    [
        (nv.set_num_threads, 0, ValueError),
        (nv.set_num_threads, 10**6, ValueError),
        (nv.set_num_threads, 1.5, TypeError),
        (nv.manual_seed, -1, ValueError),
        (nv.manual_seed, "7", TypeError),
    ],
)
def test_a_bad_setting_names_its_value(function, value, error):
    with pytest.raises(error, match=f"{function.__name__}.*got {value!r}"):
        function(value)


def test_import_loads_no_compiler_and_no_framework(python):
    script = """
        import sys, nervure

        print(nervure.get_num_threads(), sorted({"numba", "scipy", "torch"} & set(sys.modules)))
    """
    assert python(script, NERVURE_NUM_THREADS=3)() == "3 []"
