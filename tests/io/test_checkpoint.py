import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, FileError

ARRAYS = [
    np.float32([[1, np.nan], [-np.inf, 2]]).T,
    np.array(3, np.int8),
    np.zeros((0, 4)),
    np.array([True, False]),
    np.arange(3, dtype=">u4"),
    np.float16([1.5]),
]


@pytest.mark.parametrize("remote", [False, True])
def test_round_trip(remote, tmp_path):
    path = f"memory://{tmp_path.name}/state.gz" if remote else tmp_path / "new" / "state[1].gz"
    plain = {1: (None, True, 2**100, -np.inf, "é\n"), "1": [], "array": {"dict": {}}}
    nv.io.save("earlier", path)
    nv.io.save({"plain": plain, "a": ARRAYS, "a.0": np.ones(1), "__metadata__": np.ones(2)}, path)
    found = nv.io.load(path)
    assert found["plain"] == plain
    for got, wanted in zip(
        [*found["a"], found["a.0"], found["__metadata__"]], [*ARRAYS, np.ones(1), np.ones(2)], strict=True
    ):
        np.testing.assert_array_equal(got, wanted.astype(wanted.dtype.newbyteorder("<")), strict=True)
        assert got.flags.writeable


def test_models_cross_between_engines_and_other_readers(tmp_path):
    ours, twin, plain = nv.nn.Linear(3, 2), nv.torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    nv.io.save(ours, tmp_path / "a")
    twin.load_state_dict(nv.io.load(tmp_path / "a"))
    nv.io.save(twin, tmp_path / "b")
    plain.load_state_dict(safetensors.torch.load_file(tmp_path / "b"))
    assert plain.weight.tolist() == ours.weight.tolist()
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_file_of_another_origin_is_flat_and_bfloat16_is_widened(tmp_path):
    weight = torch.tensor([[1.5, -3e30]], dtype=torch.bfloat16)
    safetensors.torch.save_file({"a.weight": weight}, tmp_path / "theirs", {"format": "pt"})
    nv.io.save({"a.weight": weight}, tmp_path / "ours")
    for name in ("theirs", "ours"):
        assert {k: v.tolist() for k, v in nv.io.load(tmp_path / name).items()} == {
            "a.weight": weight.tolist()
        }
    assert nv.io.load(tmp_path / "theirs")["a.weight"].dtype == np.float32


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_keeps_its_values(dtype, tmp_path):
    theirs = torch.tensor([[1.5, -torch.inf], [0.1, 3e-6]], dtype=getattr(torch, dtype))
    array = theirs.float().numpy().astype(dtype)
    nv.io.save([theirs, nv.tensor(array), array.T.copy().T, array[:0], array[0, 0, ...]], tmp_path / "a")
    found = nv.io.load(tmp_path / "a")
    assert [x.dtype.name for x in found] == ["float32" if dtype == "bfloat16" else dtype] * 2 + [dtype] * 3
    assert [x.tolist() for x in found] == [theirs.tolist()] * 3 + [[], 1.5]
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "a")["2"], theirs, rtol=0, atol=0)
    ours, twin = nv.nn.Linear(3, 2).to(dtype), nv.torch.nn.Linear(3, 2)
    nv.io.save(ours, tmp_path / "b")
    twin.load_state_dict(nv.io.load(tmp_path / "b"))
    assert twin.weight.tolist() == ours.weight.tolist()


def test_every_truncation_and_flipped_bit_is_noticed(tmp_path):
    path = tmp_path / "state"
    nv.io.save({"w": np.float32([1, 2]), "step": 7}, path)
    whole = path.read_bytes()
    marker = range(
        whole.index(b"nervure"), whole.index(b"nervure") + 7
    )  # without it the file is a foreign one
    damaged = [whole[:size] for size in range(len(whole))]
    damaged += [
        whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole)) if i not in marker
    ]
    for content in [*damaged, pickle.dumps({"w": 1})]:
        path.write_bytes(content)
        with pytest.raises(FileError, match="state: "):
            nv.io.load(path)


def test_a_newer_version_and_a_missing_file(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "newer", {"nervure": json.dumps({"version": 2})})
    for name, match in (("newer", "version 2"), ("absent", "no such file"), ("", "cannot be read")):
        with pytest.raises(FileError, match=match):
            nv.io.load(tmp_path / name)


def test_a_failed_save_leaves_the_earlier_file_alone(tmp_path, monkeypatch):
    path, loop = tmp_path / "state", []
    loop.append(loop)
    nv.io.save([1], path)
    for obj, error in (
        ({"f": len}, DTypeError),
        (np.array(["a"]), DTypeError),
        ({0.5: 1}, DTypeError),
        (loop, ArgumentError),
    ):
        with pytest.raises(error, match="save: "):
            nv.io.save(obj, path)
    with pytest.raises(FileError, match="folder"):
        nv.io.save([2], tmp_path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space left"):
        nv.io.save([2], path)
    assert (os.listdir(tmp_path), nv.io.load(path)) == (["state"], [1])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
def test_a_kill_in_the_middle_of_a_write_leaves_the_earlier_file_whole(tmp_path):
    nv.io.save([1], tmp_path / "state")
    # The kernel kills the process at the moment that the new file passes 100 kB.
    script = """
import resource, signal, numpy as np
from nervure.io import save
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
save(np.ones(1_000_000), "state")
"""
    assert subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path).returncode < 0
    assert max(path.stat().st_size for path in tmp_path.iterdir()) == 100_000
    assert nv.io.load(tmp_path / "state") == [1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and modes")
def test_a_link_and_the_permissions_survive(tmp_path):
    nv.io.save([1], tmp_path / "state")
    (tmp_path / "state").chmod(0o600)
    (tmp_path / "link").symlink_to("state")
    nv.io.save([2], tmp_path / "link")
    assert (nv.io.load(tmp_path / "state"), (tmp_path / "state").stat().st_mode & 0o777) == ([2], 0o600)
