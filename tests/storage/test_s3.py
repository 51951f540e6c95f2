"""What only a real S3 server shows."""

import json
import socket
import subprocess
import sys

import fsspec
import numpy as np
import pytest

import nervure as nv
from nervure.errors import FileError
from tests.cli.samples import write_graph
from tests.storage.copies import stored, upload

pytestmark = pytest.mark.slow


def command(line):
    return subprocess.run([sys.executable, "-m", "nervure", *line.split()], capture_output=True, text=True)


def test_the_real_command_trains_on_mapped_features(s3, tmp_path):
    label = np.arange(300) % 3
    np.savez(
        tmp_path / "g.npz", src=np.arange(297), dst=np.arange(3, 300), x=np.eye(3, dtype="f4")[label], y=label
    )
    upload(tmp_path, s3)
    done = command(f"train {s3}/g.npz --model sage --fanouts 2,2 --mmap --epochs 30 --out {s3}/run --json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test_accuracy"] == 1
    done = command(f"predict {s3}/run {s3}/g.npz --mmap --out {s3}/p.csv")
    assert done.returncode == 0, done.stderr
    assert [int(row.split(b",")[1]) for row in stored(s3)["p.csv"].splitlines()[1:]] == label.tolist()


def fitted(epochs, checkpoint):
    """The weights of a model whose checkpoint, with Adam's state, takes three parts of 5 MiB."""
    nv.manual_seed(0)
    model, x = nv.nn.Linear(1000, 1000), np.random.default_rng(0).random((4, 1000), dtype=np.float32)
    nv.fit(
        model, [(x, np.arange(4))], loss=nv.dense.cross_entropy, optimizer=nv.optim.Adam(model.parameters()),
        epochs=epochs, checkpoint=checkpoint,
    )  # fmt: skip
    return model.weight.detach().numpy()


@pytest.fixture
def killed_in_an_upload(seaweed, monkeypatch):
    """Calls a function, and kills the server once that has sent it a block of a file. Then restarts it."""
    from s3fs import S3File

    def run(function, blocks=1):
        send, sent = S3File._upload_chunk, []

        def sending(file, final=False):
            outcome = send(file, final)
            sent.append(file.path)
            if len(sent) == blocks:
                seaweed.kill()
            return outcome

        try:
            with monkeypatch.context() as patch:
                patch.setitem(fsspec.config.conf["s3"], "default_block_size", 5 << 20)
                patch.setattr(S3File, "_upload_chunk", sending)
                return function()
        finally:
            seaweed.kill()
            seaweed.start()

    return run


def test_the_server_dies_in_the_upload_of_a_checkpoint(s3, killed_in_an_upload):
    fitted(1, f"{s3}/checkpoint")
    before = stored(s3)
    with pytest.raises(FileError, match="cannot be written"):
        killed_in_an_upload(lambda: fitted(3, f"{s3}/checkpoint"))
    assert stored(s3) == before
    assert np.array_equal(fitted(3, f"{s3}/checkpoint"), fitted(3, None))


def test_the_server_dies_in_the_upload_of_a_run(nervure, s3, killed_in_an_upload, tmp_path, monkeypatch):
    from nervure._cli._folder import Folder

    write_graph(tmp_path / "towns")
    nervure(f"train towns --epochs 1 --out {s3}")
    before, write = stored(s3), Folder.write
    monkeypatch.setattr(Folder, "write", lambda *run: killed_in_an_upload(lambda: write(*run), blocks=2))
    assert "cannot be" in nervure(f"train towns --epochs 2 --out {s3}", fails=True).err.splitlines()[-1]
    after = stored(s3)
    assert {name: after[name] for name in before} == before


def test_a_file_that_another_client_has_written_is_seen(s3, monkeypatch):
    other, root = fsspec.url_to_fs(s3)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"max_concurrency": 3})  # one shared client, as users have
    other.pipe_file(f"{root}/edges.csv", b"0,1\n")
    assert nv.io.read_graph(s3).num_edges() == 1
    other.pipe_file(f"{root}/edges.csv", b"0,1\n1,2\n")
    assert nv.io.read_graph(s3).num_edges() == 2


def test_a_missing_bucket_is_named_and_not_made(s3, refused, tmp_path):
    write_graph(tmp_path / "towns")
    assert "there is no bucket 'typo'" in refused("train towns --out s3://typo/run")
    for call in (nv.io.read_graph, lambda url: nv.io.save([], url), lambda url: fitted(1, url)):
        with pytest.raises(FileError, match="there is no bucket 'typo'"):
            call("s3://typo/a")
    assert fsspec.filesystem("s3").ls("") == ["tests"]


@pytest.mark.parametrize("variable", ["AWS_SECRET_ACCESS_KEY=hunter2", "AWS_ACCESS_KEY_ID=reader"])
def test_credentials_that_cannot_write_are_refused_before_training(
    s3, refused, tmp_path, monkeypatch, variable
):
    write_graph(tmp_path / "towns")
    monkeypatch.setenv(*variable.split("="))
    message = refused(f"train towns --out {s3}/run")
    assert "access is denied" in message
    assert "hunter2" not in message


def test_a_closed_port_and_a_silent_server(refused, monkeypatch):
    pytest.importorskip("s3fs")
    assert "Could not connect" in refused("train s3://tests/towns")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr("nervure.io._urls._PATIENCE", 1)
        assert "gave no answer in 1 s" in refused("train s3://tests/towns")
