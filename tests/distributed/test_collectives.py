import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nervure import _ranks
from nervure._runtime.precision import BFLOAT16
from nervure.errors import ArgumentError, DTypeError


def collectives(folder):
    import torch

    own, count = _ranks.rank(), _ranks.world_size()
    assert _ranks.all_gather({"rank": own}) == [{"rank": other} for other in range(count)]
    assert _ranks.gather("x" * own) == ([] if own else ["x" * other for other in range(count)])
    assert _ranks.scatter([] if own else [-other for other in range(count)]) == -own
    assert _ranks.from_first(lambda: [own]) == [0]
    base = np.arange(6).reshape(2, 3)
    for make in (np.array, torch.tensor):
        for op, factor in (("sum", count * (count + 1) // 2), ("min", 1), ("max", count)):
            for x in (make(base * (own + 1.0)), make(base.T.copy() * (own + 1)).T):
                assert _ranks.all_reduce(x, op) is x
                assert x.tolist() == (base * factor).tolist()
        assert _ranks.all_reduce(make(1.0)).item() == count
        assert _ranks.all_reduce(make(np.zeros((0, 3)))).shape == (0, 3)
        assert _ranks.broadcast(make(base > own).T, count - 1).tolist() == (base > count - 1).T.tolist()

        # Rank a sends a * b rows to rank b, so rank 0 neither sends nor receives.
        sent = own * np.arange(count)
        rows = make(np.repeat([[own, other] for other in range(count)], sent, axis=0).astype(np.int16))
        for known in (None, sent):
            before = _ranks.bytes_sent()
            got, counts = _ranks.all_to_all(rows, sent, known)
            assert got.tolist() == [[other, own] for other in range(count) for _ in range(own * other)]
            assert (type(got), counts.tolist()) == (type(rows), sent.tolist())
        assert _ranks.bytes_sent() - before == 4 * (sent.sum() - own * own)
        assert _ranks.all_to_all(rows[:0], [0] * count)[0].shape == (0, 2)
    assert _ranks.all_reduce(np.ones(3, BFLOAT16)).tolist() == [count] * 3
    with ThreadPoolExecutor(1) as pool:
        aside = pool.submit(_ranks.all_gather, -own, _ranks.new_group())
        _ranks.barrier()
        assert aside.result() == [-other for other in range(count)]
    return own


def test_collectives_in_a_lone_process():
    assert collectives(None) == 0


def test_a_lone_process_imports_no_pytorch():
    code = "import sys, nervure.distributed as d; d.init(); d.barrier(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: _ranks.all_reduce([1.0]), DTypeError, "got list"),
        (lambda: _ranks.all_reduce(np.ones(2, bool)), DTypeError, "got bool"),
        (lambda: _ranks.all_reduce(np.ones(2), "mean"), ArgumentError, "'mean'"),
        (lambda: _ranks.all_reduce(np.broadcast_to(1.0, 2)), ArgumentError, "read-only"),
        (lambda: _ranks.broadcast(np.ones(2), 1), ArgumentError, "from 0 to 0, got 1"),
        (lambda: _ranks.all_to_all(np.ones(2), [1, 1]), ArgumentError, "each of the 1 ranks"),
        (lambda: _ranks.all_to_all(np.ones(2), [3]), ArgumentError, "add up to 3 rows"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"LOCAL_WORLD_SIZE": "3", "OMP_NUM_THREADS": "1"}, 5),
        ({"LOCAL_WORLD_SIZE": "32", "OMP_NUM_THREADS": "1"}, 1),
        ({"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "3"}, 3),
        ({"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "NERVURE_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "1"}, 1),
    ],
)
def test_the_ranks_of_a_host_share_its_16_cores(variables, threads):
    code = "import os; os.sched_getaffinity = lambda _: range(16)"
    code += "; import nervure; print(nervure.get_num_threads())"
    others = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=others | variables)) == threads
