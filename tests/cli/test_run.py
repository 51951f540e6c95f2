"""`nervure run`, against plain `python` with the same arguments."""

import json
import os
import signal
import subprocess
import sys

import pytest

RUN = [sys.executable, "-m", "nervure", "run"]
SURROUNDINGS = """
import json, sys, __main__
heavy = sorted({"nervure", "numpy", "torch"} & set(sys.modules))
print(json.dumps([sys.argv, sys.path, __name__, __main__.__file__, sys.stdin.read(), heavy]))
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome(*command, **options):
    done = subprocess.run(command, input="typed", capture_output=True, text=True, timeout=300, **options)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("program", [["deep/tool.py"], ["-m", "deep.tool"], ["-mdeep.tool"]], ids=" ".join)
def test_the_program_sees_what_python_would_show_it(tmp_path, program):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/tool.py").write_text(SURROUNDINGS)
    arguments = [*program, "--help", "-m", "--", "two words", "", "-h"]

    status, out, err = outcome(*RUN, *arguments)

    assert (status, out, err) == outcome(sys.executable, *arguments)
    argv, *_, typed, heavy = json.loads(out)
    assert (argv[1:], typed, heavy) == (arguments[len(program) :], "typed", [])


@pytest.mark.parametrize(
    ("code", "status"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM)],
)
def test_failures_are_the_programs_own(tmp_path, code, status):
    (tmp_path / "fails.py").write_text(code)
    got = outcome(*RUN, "fails.py")
    assert got == outcome(sys.executable, "fails.py")
    assert got[0] == status


def test_a_signal_reaches_the_program(tmp_path):
    (tmp_path / "waits.py").write_text(
        "import signal, sys, time\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(42))\n"
        "print('ready', flush=True)\ntime.sleep(60)"
    )
    with subprocess.Popen([*RUN, "waits.py"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == 42


def test_the_users_sitecustomize_still_runs_once(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('mine')\nOWNER = 'me'")
    (tmp_path / "shows.py").write_text(
        "import importlib.util, sitecustomize, sys\n"
        "print(sitecustomize.OWNER, bool(importlib.util.find_spec('dgl')), 'numpy' in sys.modules)"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    assert outcome(*RUN, "shows.py", env=environment) == (0, "mine\nmine\nme True False\n", "")


def test_a_child_without_nervure_is_left_alone(tmp_path):
    outcome(sys.executable, "-m", "venv", "--without-pip", "bare")
    (tmp_path / "dgl.py").write_text("print('their own')")
    (tmp_path / "starts.py").write_text(
        "import subprocess\nsubprocess.run(['bare/bin/python', '-c', 'import dgl'])"
    )
    assert outcome(*RUN, "starts.py") == (0, "their own\n", "")


@pytest.mark.parametrize("line", ["run", "run -m", "run -I tool.py"])
def test_a_program_must_be_named(refused, line):
    assert "see nervure run --help" in refused(line)


def test_help_is_ours_before_the_script(nervure):
    assert "DGL" in nervure("run --help").out
