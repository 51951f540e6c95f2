"""The package as a user gets it: in a new environment, outside the checkout, at first with no extras.

NERVURE_TEST_PYTHONS lists the interpreters to try, separated as in PATH. The default is this one.
"""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from scripts.examples import QUICK_STARTS, program, write_program

ROOT = Path(__file__).parents[2]
PYTHONS = os.environ.get("NERVURE_TEST_PYTHONS", sys.executable).split(os.pathsep)
pytestmark = pytest.mark.slow


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, folder=folder)
    (built,) = folder.glob("nervure-*-py3-none-any.whl")
    assert "nervure/py.typed" in zipfile.ZipFile(built).namelist()
    return built.as_uri()


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+file://localhost{ROOT.as_uri().removeprefix('file://')}"  # an older pip wants a host


def run_quick_starts(folder, *, with_digits):
    pages = [page for page in QUICK_STARTS if ("sklearn" in program(page)) == with_digits]
    assert pages
    for page in pages:  # each asserts its own accuracy
        run("env/bin/python", write_program(page, folder), folder=folder)


@pytest.mark.parametrize("python", PYTHONS, ids=os.path.basename)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_command_and_the_quick_starts_run_after_an_install(source, python, tmp_path):
    run(python, "-m", "venv", "env", folder=tmp_path)
    url = source(tmp_path)
    run("env/bin/python", "-m", "pip", "install", url, folder=tmp_path)
    (tmp_path / "rings").mkdir()
    nodes = [f"{i},{i // 50},{i // 50 + i % 7 / 10}" for i in range(100)]
    edges = [f"{i},{i // 50 * 50 + (i + 1) % 50}" for i in range(100)]
    (tmp_path / "rings/nodes.csv").write_text("\n".join(["id,label,x", *nodes]))
    (tmp_path / "rings/edges.csv").write_text("\n".join(["src,dst", *edges]))

    output = run(
        "env/bin/nervure", "train", "rings", "--model", "gcn", "--out", "run", "--json", folder=tmp_path
    )

    assert json.loads(output)["test_accuracy"] > 0.9
    installed = run("env/bin/python", "-m", "pip", "freeze", folder=tmp_path)
    assert not {"torch", "matplotlib", "pyarrow"} & {line.split("==")[0] for line in installed.split()}
    run_quick_starts(tmp_path, with_digits=False)

    run("env/bin/python", "-m", "pip", "install", f"nervure[demo] @ {url}", folder=tmp_path)
    run_quick_starts(tmp_path, with_digits=True)
