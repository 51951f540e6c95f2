"""Each reader and writer does with a URL what it does with a path."""

import functools
import hashlib
import http.server
import shutil
import threading
import zipfile

import numpy as np
import pytest

import nervure as nv
from nervure import data
from nervure.errors import FileError
from tests.cli.samples import write_graph, write_images
from tests.data import raw_files
from tests.real_dgl import assert_same, described
from tests.storage.copies import stored, upload

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def ring():
    g = nv.graph.graph(([0, 1, 2, 3], [1, 2, 3, 0]))
    g.ndata.update(feat=X, none=X[:, :0])
    return g


def test_writers_store_the_bytes_that_they_would_on_a_disk(remote, tmp_path):
    cloud = nv.io.PointCloud(X, {"intensity": X[:, 0], "label": np.arange(4)})
    for home in (tmp_path / "disk", remote) * 2:  # the second time over the first
        nv.io.save({"x": X}, f"{home}/a/b/state")
        nv.io.save_graphs(f"{home}/g.bin", ring(), {"y": X})
        nv.io.write_array(X, f"{home}/x.csv")
        for name in ("c.ply", "c.pcd", "c.laz", "c.xyz", "sweep.bin"):
            nv.io.write_points(cloud, f"{home}/{name}")
    assert stored(remote) == stored(tmp_path / "disk")
    assert nv.io.load(f"{remote}/a/b/state")["x"].tolist() == X.tolist()
    assert nv.io.load_graphs(f"{remote}/g.bin")[0][0].ndata["feat"].tolist() == X.tolist()
    assert nv.io.load_labels(f"{remote}/g.bin")["y"].tolist() == X.tolist()
    assert nv.io.read_array(f"{remote}/x.csv", X.shape).tolist() == X.tolist()
    for name in ("c.ply", "c.pcd", "c.laz", "c.xyz", "sweep.bin"):
        np.testing.assert_allclose(nv.io.read_points(f"{remote}/{name}").points, X, atol=1e-6)
    assert nv.io.read_points(f"{remote}/sweep.bin").attributes["label"].tolist() == [0, 1, 2, 3]
    with pytest.raises(FileError, match="is a folder"):
        nv.io.save([], f"{remote}/a")
    with pytest.raises(FileError, match="no such file"):
        nv.io.read_graph(f"{remote}/absent.npz")


def test_readers_of_folders(remote, tmp_path):
    (home := tmp_path / "disk").mkdir()
    write_graph(home / "towns")
    write_images(home / "stripes")
    upload(home, remote)
    here, there = (nv.io.read_graph(f"{place}/towns/") for place in (home, remote))
    assert_same(described(there), described(here))
    here, there = (nv.io.read_images(f"{place}/stripes", split="test") for place in (home, remote))
    assert np.array_equal(there.images, here.images)


@pytest.mark.parametrize("name", ["g.npz", "g.bin", "arrays"])
def test_mapped_features_come_from_a_temporary_copy(remote, tmp_path, name, monkeypatch):
    arrays = {"src": np.arange(4), "dst": np.arange(4)[::-1], "x": X}
    (tmp_path / "disk/arrays").mkdir(parents=True)
    np.savez(tmp_path / "disk/g.npz", **arrays)
    nv.io.save_graphs(tmp_path / "disk/g.bin", ring())
    for key, values in arrays.items():
        np.save(tmp_path / f"disk/arrays/{key}.npy", values)
    upload(tmp_path / "disk", remote)
    features = nv.io.read_graph(f"{remote}/{name}", mmap=True).ndata["feat"]
    assert isinstance(features, np.memmap)
    assert features.tolist() == X.tolist()
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=9)
    )
    with pytest.raises(FileError, match=r"9 are free .* TMPDIR"):
        nv.io.read_graph(f"{remote}/{name}", mmap=True)


@pytest.mark.slow
def test_pretrained_weights(remote):
    model = nv.models.ResNet(18, 3)
    nv.io.save(model, f"{remote}/hub/model.safetensors")
    loaded = nv.models.ResNet(18, 3, weights=f"{remote}/hub").state_dict()
    assert all(np.array_equal(loaded[name].numpy(), x.numpy()) for name, x in model.state_dict().items())


@pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")
@pytest.mark.parametrize(
    ("write", "make"),
    [
        (lambda home: raw_files.fraud(home, "yelp"), lambda **where: data.FraudDataset("yelp", **where)),
        (lambda home: raw_files.rdf(home, "aifb"), lambda **where: data.AIFBDataset(**where)),
        (raw_files.reddit, lambda **where: data.RedditDataset(**where)),
        (raw_files.qm9, lambda **where: data.QM9Dataset(["mu"], **where)),
    ],
    ids=["matlab", "rdf", "npz", "one file"],
)
def test_data_sets_in_a_remote_folder(remote, tmp_path, monkeypatch, write, make):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nervure.data._download._fetch", lambda url, *_: pytest.fail(f"asked for {url}"))
    write(home := tmp_path / "disk")
    upload(home, remote)
    expected = described(make(raw_dir=home)[0])
    for _ in ("built", "from its cache, if it has one"):
        assert_same(described(make(raw_dir=remote)[0]), expected)
    assert stored(remote) == stored(home)
    assert not list(tmp_path.glob("*:")), "the URL was taken for a local path"


def test_download_and_unpack_between_stores(remote, tmp_path):
    (tmp_path / "disk").mkdir()
    for name, members in {"good.zip": ["./a", "b/c"], "bad.zip": ["a", "../c"]}.items():
        with zipfile.ZipFile(tmp_path / "disk" / name, "w") as archive:
            for member in members:
                archive.writestr(member, member)
    upload(tmp_path / "disk", f"{remote}/mirror")
    sha1 = hashlib.sha1((tmp_path / "disk/good.zip").read_bytes()).hexdigest()
    path = data.download(f"{remote}/mirror/good.zip", f"{remote}/raw/", sha1_hash=sha1)
    assert path == f"{remote}/raw/good.zip"
    for target in (f"{remote}/set", tmp_path / "set"):
        with pytest.raises(FileError, match="lies outside"):
            data.extract_archive(f"{remote}/mirror/bad.zip", target)
        data.extract_archive(path, target)
        assert stored(target) == {"a": b"./a", "b/c": b"b/c"}
    with pytest.raises(FileError, match=r"could not be downloaded from .* \(no such file"):
        data.download(f"{remote}/mirror/absent.zip", tmp_path)


def test_a_signed_web_address(tmp_path):
    pytest.importorskip("aiohttp")

    class Signed(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith("?sig=a/b.c") else self.send_error(403)

    np.savez(tmp_path / "g.npz", src=[0], dst=[3], x=X)
    nv.io.save([1], tmp_path / "state")
    handler = functools.partial(Signed, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            for mmap in (False, True):
                assert (
                    nv.io.read_graph(f"{site}/g.npz?sig=a/b.c", mmap=mmap).ndata["feat"].tolist()
                    == X.tolist()
                )
            assert nv.io.load(f"{site}/state?sig=a/b.c") == [1]
            with pytest.raises(FileError, match="no such file"):
                nv.io.load(f"{site}/absent?sig=a/b.c")
            with pytest.raises(FileError, match="403") as refusal:
                nv.io.read_graph(f"{site}/g.npz?sig=hunter2")
            assert "hunter2" not in str(refusal.value)
            with pytest.raises(FileError, match="can only be read"):
                nv.io.save([2], f"{site}/state")
        finally:
            server.shutdown()
