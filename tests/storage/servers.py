"""A real S3 server on loopback, and file systems that fail when told to."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from fsspec.implementations.memory import MemoryFileSystem

KEY, SECRET = "tester", "not-a-real-secret"


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def client_environment(port):
    """With these, an S3 client reads none of the user's settings and asks no other address."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class Seaweed:
    def __init__(self, program, home):
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        self.ports, self._home = dict(zip(names, free_ports(len(names)), strict=True)), home
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
            for key, actions in {KEY: ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}.items()
        ]
        (home / "s3.json").write_text(json.dumps({"identities": identities}))
        self._command = [
            program, "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
            "-master.telemetry=false", "-master.electionTimeout=1s",
            "-master.volumeSizeLimitMB=256", "-volume.max=100",
            "-s3", f"-s3.config={home / 's3.json'}", "-s3.port.iceberg=0",
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]  # fmt: skip

    def start(self):
        """Return once the bucket "tests" takes an object."""
        from s3fs import S3FileSystem

        with open(self._home / "log", "ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._home, stdout=log, stderr=log)
        client = S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=f"http://127.0.0.1:{self.ports['s3.port']}",
            config_kwargs={"retries": {"total_max_attempts": 1}},
            skip_instance_cache=True,
        )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(Exception):
                client.makedirs("tests", exist_ok=True)
                client.pipe_file("tests/ready", bytes(100_000))
                return
            time.sleep(0.5)
        self.kill()
        raise RuntimeError(f"SeaweedFS did not start:\n{(self._home / 'log').read_text()[-2000:]}")

    def kill(self):
        self._process.kill()
        self._process.wait()
        for port in self.ports.values():  # it has no flag that puts them all elsewhere
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


class Dropped(Exception):
    """Like the errors of real clients, it is no OSError."""


class Flaky(MemoryFileSystem):
    """An object store that takes any login in its URLs.

    `failing` holds the numbers, from 0, of the requests that fail.
    """

    protocol, cachable = "flaky", False
    requests, failing = 0, ()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://").rpartition("@")[2])

    def _request(self):
        Flaky.requests += 1
        if Flaky.requests - 1 in Flaky.failing:
            raise Dropped("the connection was dropped")

    def _open(self, path, mode="rb", **options):
        self._request()
        return super()._open(path, mode, **options)

    def info(self, path, **options):
        self._request()
        return super().info(path, **options)

    def cp_file(self, source, target, **options):
        self._request()
        super().cp_file(source, target, **options)

    def rm_file(self, path):
        self._request()
        self._rm(path)
