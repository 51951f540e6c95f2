import os
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

from tests.cli.conftest import nervure, refused  # noqa: F401
from tests.storage.servers import Flaky, Seaweed, client_environment, free_ports


def confine(patch, port):
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    for name, value in client_environment(port).items():
        patch.setenv(name, value)
    patch.setitem(fsspec.config.conf, "s3", {"skip_instance_cache": True})


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """Until a test asks for the server, S3 is a closed port on this machine."""
    confine(monkeypatch, *free_ports(1))


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    chosen = os.environ.get("NERVURE_TEST_STORAGE")
    program = Path(chosen or Path(__file__).parents[2] / "build" / "storage").resolve() / "bin" / "weed"
    if not program.exists():
        (pytest.fail if chosen else pytest.skip)(f"no {program}: run scripts/install_storage.sh")
    server = Seaweed(program, tmp_path_factory.mktemp("seaweed"))
    with pytest.MonkeyPatch.context() as patch:
        confine(patch, server.ports["s3.port"])
        server.start()
    yield server
    server.kill()


@pytest.fixture
def s3(seaweed, monkeypatch, tmp_path):
    """The URL of a new folder on the real server."""
    confine(monkeypatch, seaweed.ports["s3.port"])
    return f"s3://tests/{tmp_path.name}"


@pytest.fixture
def flaky(monkeypatch, tmp_path):
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(Flaky, "failing", ())
    yield f"flaky://{tmp_path.name}"
    for path in [path for path in Flaky.store if path.startswith(f"/{tmp_path.name}/")]:
        del Flaky.store[path]


@pytest.fixture
def arrow(tmp_path):
    """fsspec's wrapper of pyarrow's file systems, through which HDFS goes, here over a local folder."""
    from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

    class Arrow(ArrowFSWrapper):
        cachable = False

        def __init__(self):
            super().__init__(SubTreeFileSystem(str(tmp_path / "arrow"), LocalFileSystem()))

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("arrow://")

    (tmp_path / "arrow").mkdir()
    fsspec.register_implementation("arrow", Arrow, clobber=True)
    return "arrow://home"


@pytest.fixture(params=["flaky", "arrow", pytest.param("s3", marks=pytest.mark.slow)])
def remote(request):
    """The URL of a new folder on each kind of store."""
    return request.getfixturevalue(request.param)
