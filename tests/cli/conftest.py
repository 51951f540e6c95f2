from typing import NamedTuple

import pytest

from nervure._cli import main
from tests.cli.samples import write_graph


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def nervure(capsys, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, and expects it to succeed unless `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, fails=False):
        outcome = Outcome(main([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert bool(outcome.status) == fails, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(nervure):
    """The one line with which the command refuses."""

    def run(line, *more):
        outcome = nervure(line, *more, fails=True)
        [message] = outcome.err.splitlines()
        assert message.startswith("error: ")
        assert outcome.out == ""
        return message

    return run


@pytest.fixture
def towns(tmp_path):
    """The class of each node of the graph in the folder "towns"."""
    return write_graph(tmp_path / "towns")
