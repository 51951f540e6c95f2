"""Ctrl-C, a full disk, a read-only install and no OpenMP."""

import _ctypes
import errno
import sys
from pathlib import Path

import numpy as np
import pytest

import nervure as nv
from nervure._runtime import cache, compiler, team
from nervure._runtime.kernel import kernel


def _raising(error):
    def fail(*_):
        raise error

    return fail


def test_ctrl_c_while_compiling_leaves_no_entry_and_the_next_call_works(tmp_path, monkeypatch):
    @kernel
    def mark(start, stop, out):
        out[0] = 7

    monkeypatch.setenv("NERVURE_CACHE_DIR", str(tmp_path))
    out = np.zeros(1, np.int64)
    for step in [(compiler, "_compile"), (Path, "replace")]:
        with monkeypatch.context() as patch:
            patch.setattr(*step, _raising(KeyboardInterrupt))
            with pytest.raises(KeyboardInterrupt):
                mark.serial(1, out)
        assert not list(tmp_path.iterdir())
    mark.serial(1, out)
    assert out[0] == 7


def test_ctrl_c_while_saving_leaves_the_earlier_file_and_no_draft(tmp_path, monkeypatch):
    nv.io.save([1], tmp_path / "state")
    monkeypatch.setattr("os.fsync", _raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        nv.io.save([2], tmp_path / "state")
    assert [*map(nv.io.load, tmp_path.iterdir())] == [[1]]


def test_a_cache_that_fills_the_disk_warns_and_keeps_no_part_of_the_entry(tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as stream:
            stream.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("NERVURE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.warns(RuntimeWarning, match="No space left.*NERVURE_CACHE_DIR"):
        cache.write("a", b"machine code")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="HOME does not move its cache folder")
def test_nothing_is_written_into_the_installed_package(python, tmp_path):
    # Permissions would not stop root, so the script watches instead. Python's own bytecode is optional.
    script = """
        import os, sys
        written = []
        def watch(event, arguments):
            if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                written.append(os.path.realpath(str(arguments[0])))
        sys.addaudithook(watch)

        import numpy as np, nervure as nv
        print(nv.dense.relu(np.float32([-1, 2])).tolist())
        for home in (os.path.dirname(nv.__file__), os.environ["HOME"]):
            print(any(path.startswith(os.path.realpath(home)) for path in written))
    """
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], tmp_path)
    finish = python(script, NERVURE_CACHE_DIR="", NUMBA_CACHE_DIR="", PYTHONDONTWRITEBYTECODE=1, **homes)
    assert finish().splitlines()[-3:] == ["[0.0, 2.0]", "False", "True"]


def test_a_library_without_openmp_has_no_team(tmp_path):
    assert team.find_team(str(tmp_path / "absent.so"), int) is None
    if library := getattr(_ctypes, "__file__", None):  # unless it is built into the interpreter
        assert team.find_team(library, int) is None
