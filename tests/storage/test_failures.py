"""Stores that fail, and URLs that hold secrets."""

import itertools
import sys
import traceback

import fsspec
import numpy as np
import pytest

import nervure as nv
from nervure._cli._folder import Folder
from nervure._secrets import redacted
from nervure.errors import FileError, MissingExtraError
from tests.storage.copies import stored
from tests.storage.servers import Dropped, Flaky


def failures(prepare, write, *, lasting):
    """Break `write` at each of its requests in turn, and give whether it raised."""
    for first in itertools.count():
        prepare()
        Flaky.requests, Flaky.failing = 0, range(first, 10**6 if lasting else first + 1)
        try:
            write()
            raised = False
        except FileError:
            raised = True
        Flaky.failing = ()
        if Flaky.requests <= first:
            assert first > 3
            return
        yield raised


@pytest.mark.parametrize("lasting", [False, True])
def test_a_failed_upload_leaves_the_previous_file(flaky, lasting):
    path = f"{flaky}/state"
    for raised in failures(lambda: nv.io.save("old", path), lambda: nv.io.save("new", path), lasting=lasting):
        assert nv.io.load(path) == ("old" if raised else "new")


@pytest.mark.parametrize("lasting", [False, True])
def test_a_failed_upload_leaves_the_previous_run(flaky, lasting):
    def write(name):
        recipe = {"settings": {"model": "gcn"}, "reading": {}}
        Folder(flaky).write(recipe, name, {"settings": {}, "data": name}, name.encode())

    def run():
        return {name: content for name, content in stored(flaky).items() if not name.startswith(".")}

    new, old = (write(name) or run() for name in ("new", "old"))
    mixed = 0
    for raised in failures(lambda: write("old"), lambda: write("new"), lasting=lasting):
        found, expected = run(), old if raised else new
        assert Folder(flaky).read()[1] == ("old" if raised else "new")
        assert all(found[name] in (old[name], new[name]) for name in old)
        mixed += found != expected
    # Only a store that goes down for good between the final copies can part the notes from their model.
    assert (mixed > 0) == lasting


def test_an_upload_that_is_cut_short_in_silence(flaky, monkeypatch):
    nv.io.save("old", f"{flaky}/state")
    with monkeypatch.context() as patch:
        patch.setattr(
            "fsspec.implementations.memory.MemoryFile.__exit__",
            lambda file, *_: file.truncate(9) and None,
            raising=False,
        )
        with pytest.raises(FileError, match=r"9 of \d+ bytes arrived"):
            nv.io.save("new", f"{flaky}/state")
    assert (list(stored(flaky)), nv.io.load(f"{flaky}/state")) == (["state"], "old")


def test_a_rename_that_loses_the_old_file_keeps_the_new(arrow, monkeypatch):
    def like_hdfs(fs, source, target):
        fs.rm_file(target)
        raise OSError("the name node went away")

    nv.io.save("old", f"{arrow}/state")
    monkeypatch.setattr(fsspec.get_filesystem_class("arrow"), "mv", like_hdfs)
    with pytest.raises(FileError, match="the new content is beside it") as failure:
        nv.io.save("new", f"{arrow}/state")
    [draft] = stored(arrow)
    assert draft in str(failure.value)
    assert nv.io.load(f"{arrow}/{draft}") == "new"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ftp://me:pw@host/a: gone", "ftp://***@host/a: gone"),
        ("s3://KEY:a/b+c@d?e@bucket/x", "s3://***@bucket/x"),
        ("https://token@host/a", "https://***@host/a"),
        ("from https://host/a.csv?sig=b/c@d&e=f. Next", "from https://host/a.csv?***. Next"),
        ('{"data": "https://host:80?sig=a@b", "x": 1}', '{"data": "https://host:80?***", "x": 1}'),
        ("zip://a.csv::sftp://me:pw@host/b.zip", "zip://***@host/b.zip"),
        *((same, same) for same in ("http://host:80/a@b.csv", "hf://a/b@main/c", "me:a@b/what?.csv")),
    ],
)
def test_redaction(text, expected):
    assert redacted(text) == expected


def test_no_traceback_holds_the_password(flaky, monkeypatch):
    def refuse(fs, path, **options):
        raise Dropped("bad login me:hunter/2")

    monkeypatch.setattr(Flaky, "info", refuse)
    url = flaky.replace("://", "://me:hunter%2F2@") + "/a.ply"
    for call in (
        nv.io.read_graph,
        nv.io.read_images,
        nv.io.load,
        lambda url: nv.io.write_points(np.eye(3), url),
    ):
        with pytest.raises(FileError, match=r"flaky://\*\*\*@.*bad login") as failure:
            call(url)
        assert "hunter" not in "".join(traceback.format_exception(failure.value))


def test_a_login_in_an_s3_url_is_refused():
    with pytest.raises(FileError, match=r"^s3://\*\*\*@bucket/a: .* set AWS_ACCESS_KEY_ID"):
        nv.io.load("s3://KEY:hunter/2@bucket/a")


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(MissingExtraError, match=r"pip install 'nervure\[s3\]'"):
        nv.io.load("s3://bucket/a")


def test_an_unknown_protocol():
    with pytest.raises(FileError, match="Protocol not known: s4"):
        nv.io.load("s4://bucket/a")
