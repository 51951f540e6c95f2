import json

import pytest

from tests.cli.samples import write_graph
from tests.distributed import commands
from tests.distributed.ranks import on_ranks, torchrun
from tests.distributed.test_fit import Job

pytestmark = pytest.mark.slow


def other_families(folder):
    return {"commands": commands.train_all(folder, commands.OTHERS)}


def test_every_family_trains_on_two_ranks(tmp_path):
    commands.write_data(tmp_path, others=True)
    job = Job(tmp_path, on_ranks(2, other_families, tmp_path))
    for name in commands.OTHERS:
        commands.check_command(job, name)


def test_a_job_reports_once_and_refuses_once(tmp_path):
    write_graph(tmp_path / "towns")
    line = "-m", "nervure", "train", tmp_path / "towns", "--out", tmp_path / "run"
    done = torchrun(2, *line, "--epochs=3", "--json")
    assert json.loads(done.stdout)["epochs"] == 3
    assert done.stderr.count("Wrote the model") == 1
    done = torchrun(2, *line, "--model=nothing", check=False)
    assert done.returncode
    assert done.stderr.count("unknown model") == 1
