"""Each page's `python` blocks run in order, as one script, in an empty folder."""

import os
import runpy
import subprocess
import sys

import pytest

from scripts.examples import PAGES, ROOT, program, write_program

# These declare an op, choose a BLAS or take over `import dgl`, for the rest of their process.
APART = {"docs/adding-an-op.md", "docs/blas.md", "docs/command.md"}
SLOW = {
    "docs/ctc.md",  # 20,000 frames
    "docs/frameworks.md",  # TensorFlow and JAX
    "docs/graph-layers.md",  # torch.compile, which also needs a C++ compiler
    "docs/keras.md",
    "docs/start/points.md",  # these two train for seconds
    "docs/start/sequences.md",
}

NAMES = [page.relative_to(ROOT).as_posix() for page in PAGES if program(page)]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []) for name in NAMES]
)
def test_the_examples_run(name, tmp_path, monkeypatch):
    script = write_program(ROOT / name, tmp_path)
    if name in APART:
        paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
        subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    else:
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(script), run_name="__main__")


def test_the_pages_that_are_singled_out_have_examples():
    assert (APART | SLOW) - set(NAMES) == set()


def test_a_program_has_the_blocks_that_can_run_on_their_own_lines(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Text\n```python\na = 1\n```\n```py\nb = 2\n```\n```python\nc = 3\n```\n")
    assert program(page).splitlines() == ["", "", "a = 1", "", "", "", "", "", "c = 3"]
