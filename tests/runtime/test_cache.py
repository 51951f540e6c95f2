"""The compile cache and the modes that change machine code. Each needs interpreters of its own."""

from nervure._runtime import cache

# Prints how many kernels it compiled, then the result.
SCRIPT = """
    import os
    import numpy as np
    from nervure._runtime import compiler, simd
    from nervure._runtime.kernel import kernel

    compiled, compile = [], compiler._compile
    compiler._compile = lambda *arguments: compiled.append(1) or compile(*arguments)

    @kernel
    def count(start, stop, x, at, out):
        out[0] = simd.sum_lanes(simd.load(x, at))

    out = np.zeros(1, np.float32)
    try:
        count.serial(1, np.ones(64, np.float32), int(os.environ.get("AT", 0)), out)
        print(len(compiled), int(out[0]))
    except IndexError as error:
        print(error)
"""
NARROW = {"NERVURE_VECTOR_BYTES": 16, "NERVURE_CHECKED": 0}


def test_a_second_process_loads_and_a_damaged_entry_is_compiled_again(python, tmp_path):
    def run():
        return python(SCRIPT, NERVURE_CACHE_DIR=tmp_path / "cache", **NARROW)()

    assert run() == "1 4"
    assert run() == "0 4"

    (entry,) = (tmp_path / "cache").iterdir()
    stored = bytearray(entry.read_bytes())
    stored[len(stored) // 2] ^= 1
    entry.write_bytes(stored)
    assert run() == "1 4"
    assert entry.read_bytes() != stored


def test_several_processes_may_compile_at_once(python, tmp_path):
    running = [python(SCRIPT, NERVURE_CACHE_DIR=tmp_path / "cache", **NARROW) for _ in range(3)]

    assert [finish().split()[1] for finish in running] == ["4"] * 3
    assert [file.suffix for file in (tmp_path / "cache").iterdir()] == [".kernel"]


def test_a_cache_that_cannot_be_written_warns_and_the_kernel_runs(python, tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    output = python(SCRIPT, NERVURE_CACHE_DIR=tmp_path / "file" / "cache", **NARROW)()

    assert "Set NERVURE_CACHE_DIR" in output
    assert output.endswith("1 4")


def test_vector_width_and_checked_mode_have_their_own_code(python, tmp_path):
    def run(**changes):
        return python(SCRIPT, NERVURE_CACHE_DIR=tmp_path / "cache", **{**NARROW, **changes})()

    assert run() == "1 4"
    assert run(NERVURE_VECTOR_BYTES=64) == "1 16"
    assert run(NERVURE_CHECKED=1, AT=61) == "kernel count reached outside an array"
    assert run(NERVURE_CHECKED=1, AT=60) == "0 4"


def test_editing_a_helper_beside_a_kernel_changes_its_key(tmp_path):
    def key():
        cache._digest_sources.cache_clear()
        return cache.key(tmp_path / "kernel.py", "float32")

    (tmp_path / "kernel.py").write_text("from helper import step")
    (tmp_path / "helper.py").write_text("step = 1")
    before = key()
    assert key() == before
    (tmp_path / "helper.py").write_text("step = 2")
    assert key() != before


def test_a_truncated_or_renamed_entry_reads_as_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("NERVURE_CACHE_DIR", str(tmp_path))
    cache.write("a", b"machine code")
    whole = (tmp_path / "a.kernel").read_bytes()
    assert cache.read("a") == b"machine code"

    (tmp_path / "b.kernel").write_bytes(whole)
    assert cache.read("b") is None
    for size in range(len(whole)):
        (tmp_path / "a.kernel").write_bytes(whole[:size])
        assert cache.read("a") is None
