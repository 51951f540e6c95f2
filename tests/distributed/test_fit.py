"""`fit` on several ranks. One job does all the work, and the tests read what its ranks saw."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest

import nervure as nv
from nervure._training._buckets import _BYTES
from nervure.errors import FileError
from tests.distributed import agreements, commands
from tests.distributed.ranks import on_ranks
from tests.distributed.test_collectives import collectives
from tests.distributed.trainings import ENGINES, TRAININGS, kit, normed, samples, trained


def everything(folder):
    nv.distributed.init()
    return {
        "collectives": collectives(folder),
        "commands": commands.train_all(folder, commands.QUICK),
        **{name: run() for name, run in TRAININGS.items()},
        **{name: run(folder) for name, run in agreements.AGREEMENTS.items()},
    }


class Job(NamedTuple):
    folder: object
    ranks: list

    def saw(self, name):
        return [found[name] for found in self.ranks]


def assert_same(found, wanted, tolerance=0.0):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], tolerance, tolerance, err_msg=name)


def check_one_process(job, name):
    first, *others = job.saw(name)
    for other in others:
        assert_same(other, first)
    # Sums in another order differ by 1e-16, which a dozen steps and Adam's division magnify.
    assert_same(first, TRAININGS[name](), 1e-10)


def check_resumed(job, name):
    for unbroken, broken in (pair for pairs in job.saw(name) for pair in pairs):
        assert_same(broken, unbroken)
    assert not (job.folder / "unused").exists()


def check_another_count_of_ranks(job):
    def run(**options):
        k = kit("built-in")
        return trained(k, normed(k), nv.data.DataLoader(samples(30, 5), 8, True), **options)

    assert_same(run(checkpoint=shutil.copy(job.folder / "half", job.folder / "copy")), run(), 1e-10)
    fit = agreements.noisy("built-in", "sharded weights")[1]
    with pytest.raises(FileError, match=rf"on {len(job.ranks)} rank.*cannot move to 1"):
        fit(checkpoint=job.folder / "built-in sharded weights 0")


def check_stops(job):
    for found in job.saw("stops"):
        assert found == {
            "callback": ("callback", 8),
            "max_seconds": ("max_seconds", 1),
            "checkpoint_seconds": [3, 7, 11],
            "interrupt": (6, 6),
        }


def check_float16(job, engine):
    (skipped, weights), *others = job.saw(f"float16 {engine}")
    assert 0 < skipped == agreements.float16(None, engine)[0] < 20
    for other in others:
        assert other[0] == skipped
        assert_same(other[1], weights)


def check_overlap(job, engine):
    assert set(job.saw(f"overlap {engine}")) == {_BYTES}


def check_local_norms(job):
    (local, joint), *others = job.saw("local_norms")
    assert abs(local["0.weight"] - joint["0.weight"]).max() > 1e-4
    for other in others:
        assert_same(other[0], local)


def check_draws(job):
    inside, after = zip(*job.saw("draws"), strict=True)
    assert len(np.unique(inside)) == 2 * len(job.ranks)
    assert len(set(after)) == 1


def check_refusals(job):
    wanted = {
        "models": "the same model, but the shape, dtype and requires_grad of 'weight' are ((3, 5)",
        **dict.fromkeys(("data", "loaders", "lengths"), "the ranks have different batches"),
        "lazy": "Run one batch through the model first",
        "nan": "the loss is nan at epoch 1, step 1",
        "nothing": "gave no samples",
        "file": "notes",
    }
    for found in job.saw("refusals"):
        for name, text in wanted.items():
            assert text in found[name]


def check_alone(job):
    assert_same(job.saw("alone")[-1], agreements.alone(None))


CHECKS = [
    *((commands.check_command, name) for name in commands.QUICK),
    *((check_one_process, name) for name in TRAININGS),
    *((check_resumed, name) for name in agreements.AGREEMENTS if name.startswith("resumed")),
    *((check, engine) for check in (check_float16, check_overlap) for engine in ENGINES),
    *((check,) for check in (check_another_count_of_ranks, check_stops, check_local_norms, check_draws)),
    *((check,) for check in (check_refusals, check_alone)),
]


def check_all(job):
    failures = []
    for check, *arguments in CHECKS:
        try:
            check(job, *arguments)
        except Exception as failure:
            failure.add_note(" ".join([check.__name__, *arguments]))
            failures.append(failure)
    if failures:
        raise ExceptionGroup("some checks failed", failures)


@pytest.mark.parametrize("count", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_ranks_train_as_one_process_and_agree(count, tmp_path):
    """One test, so that the job runs once however the tests are spread over workers."""
    commands.write_data(tmp_path, others=False)
    check_all(Job(tmp_path, on_ranks(count, everything, tmp_path)))
