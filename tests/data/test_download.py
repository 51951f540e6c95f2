"""Downloads, against a server that the test starts, and archives."""

import gzip
import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import nervure as nv
from nervure.data import check_sha1, download, extract_archive
from nervure.errors import ArgumentError, FileError
from tests.data import raw_files
from tests.io.reading import write

BODY = bytes(range(256)) * 1000
SHA1 = hashlib.sha1(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path.partition("?")[0])
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        cut = len(self.server.asked) <= self.server.breaks
        self.wfile.write((body or b"")[: 100 if cut else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.breaks = {"/data.bin": BODY}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("DGL_REPO", server.url)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_download_shows_progress_and_is_kept(server, tmp_path, capsys):
    path = download(f"{server.url}/data.bin?dl=1", tmp_path, sha1_hash=SHA1)
    assert (Path(path), Path(path).read_bytes()) == (tmp_path / "data.bin", BODY)
    assert "100%" in capsys.readouterr().err

    download(f"{server.url}/data.bin", path, overwrite=False, sha1_hash=SHA1)
    assert len(server.asked) == 1
    Path(path).write_bytes(b"stale")
    download(f"{server.url}/data.bin", path, overwrite=False, sha1_hash=SHA1, log=False)
    assert check_sha1(path, SHA1.upper())
    assert capsys.readouterr().err == ""


def test_a_path_with_a_final_slash_is_a_folder(server, tmp_path):
    download(f"{server.url}/data.bin", f"{tmp_path}/new/", log=False)
    assert (tmp_path / "new/data.bin").read_bytes() == BODY


def test_a_broken_connection_is_tried_again(server, tmp_path):
    server.breaks = 2
    assert Path(download(f"{server.url}/data.bin", tmp_path / "new/copy")).read_bytes() == BODY
    assert len(server.asked) == 3


@pytest.mark.parametrize(
    ("name", "breaks", "sha1", "cause", "attempts"),
    [("none", 0, None, "404", 1), ("data.bin", 9, None, "Error", 5), ("data.bin", 0, "0" * 40, "SHA-1", 1)],
)
def test_a_failure_leaves_nothing_and_says_what_to_put_where(
    server, tmp_path, name, breaks, sha1, cause, attempts
):
    server.breaks, path = breaks, tmp_path / "into" / "file"
    with pytest.raises(FileError, match=f"from {server.url}/{name} .*{cause}.* save it as {path}$"):
        download(f"{server.url}/{name}", path, sha1_hash=sha1)
    assert (list(path.parent.iterdir()), len(server.asked)) == ([], attempts)


def test_a_file_put_there_by_hand_is_used(server, tmp_path):
    path = write(tmp_path, "mine", BODY)
    with pytest.warns(UserWarning, match="could not be downloaded .*; using"):
        assert download(f"{server.url}/gone", path) == str(path)
    with pytest.raises(ArgumentError, match="no file name"):
        download(f"{server.url}/", tmp_path)


@pytest.mark.parametrize(
    ("make", "name", "form", "call"),
    [
        (raw_files.planetoid, "cora_v2", "zip", nv.data.CoraGraphDataset),
        (raw_files.knowledge, "wn18", "gztar", nv.data.WN18Dataset),
    ],
)
def test_a_data_set_is_fetched_once_or_taken_from_where_the_error_said(
    server, home, tmp_path, make, name, form, call
):
    make(tmp_path / "source", name)
    [source] = (tmp_path / "source").iterdir()
    archive, file = (
        Path(shutil.make_archive(tmp_path / name, form, source)),
        name + (".zip" if form == "zip" else ".tgz"),
    )
    with pytest.raises(FileError, match=f"/dataset/{file} .*save it as {home / file}"):
        call()
    shutil.copy(archive, home / file)
    by_hand = call()[0]

    shutil.rmtree(home)
    server.files[f"/dataset/{file}"] = archive.read_bytes()
    assert call()[0].edges()[1].tolist() == call()[0].edges()[1].tolist() == by_hand.edges()[1].tolist()
    assert len(server.asked) == 2


def test_qm9_is_one_file(server, home, tmp_path):
    raw_files.qm9(tmp_path / "source")
    server.files["/dataset/qm9_edge.npz"] = (tmp_path / "source/qm9_edge.npz").read_bytes()
    assert len(nv.data.QM9EdgeDataset()) == len(nv.data.QM9EdgeDataset()) == 3
    assert ([path.name for path in home.iterdir()], len(server.asked)) == (["qm9_edge.npz"], 1)


def packed(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                if isinstance(content, Path):
                    member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def held(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "A.TGZ"])
def test_archives_unpack_into_new_and_existing_folders(tmp_path, name):
    target = tmp_path / "new/folder"
    extract_archive(packed(tmp_path / name, {"x/1": b"old", "./2": b"kept"}), target)
    extract_archive(packed(tmp_path / name, {"x/1": b"new", "x/y/3": b""}), target)
    extract_archive(packed(tmp_path / name, {"x/1": b"not wanted"}), target, overwrite=False)
    extract_archive(write(tmp_path, "4.csv.gz", gzip.compress(b"4")), target)
    assert held(target.parent) == {
        "folder/x/1": b"new",
        "folder/2": b"kept",
        "folder/x/y/3": b"",
        "folder/4.csv": b"4",
    }


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize("member", ["../beside", "x/../../beside", "{}/beside", "link/beside"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name, member):
    (target := tmp_path / "outer/target").mkdir(parents=True)
    (target / "link").symlink_to(target.parent)
    archive = packed(tmp_path / name, {"fine": b"1", member.format(target.parent): b"2"})
    with pytest.raises(FileError, match="lies outside the folder"):
        extract_archive(archive, target)
    assert [path.name for path in (*target.parent.iterdir(), *target.iterdir())] == ["target", "link"]


def test_links_damage_and_other_files_leave_no_folder(tmp_path):
    whole = packed(tmp_path / "whole.zip", {"a": b"1", "b": BODY}).read_bytes()
    for archive, message in [
        (packed(tmp_path / "link.tar", {"up": tmp_path, "up/x": b"1"}), "'up', a link or a device"),
        (write(tmp_path, "short.zip", whole[:-50]), "if it is damaged, delete it"),
        (write(tmp_path, "changed.zip", whole[:5000] + b"??" + whole[5002:]), "CRC"),
        (write(tmp_path, "a.rar", whole), "is not named as an archive"),
    ]:
        with pytest.raises(FileError, match=f"{archive.name}: .*{message}"):
            extract_archive(archive, tmp_path / "out/target")
        assert not list(tmp_path.glob("out/*"))
