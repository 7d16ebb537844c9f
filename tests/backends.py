"""A real PostgreSQL and a real S3 server, on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from obstore.exceptions import BaseError as StorageError
from obstore.store import S3Store

from neaf.bench.launch import wait_for
from tests.service import program

_KEY, _SECRET, _BUCKET = "neaf-test", "neaf-test-secret", "neaf"


def free_ports(count):
    with ExitStack() as opened:
        listeners = [
            opened.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class Postgres:
    def __init__(self):
        self._programs = program("initdb").resolve().parent
        # It refuses to run as root, and nobody else may enter pytest's own folders.
        self._folder = Path(tempfile.mkdtemp(prefix="neaf-postgres-"))
        self._user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        if self._user:
            os.chown(self._folder, self._user, -1)
        (self._port,) = free_ports(1)
        self.url = f"postgresql://neaf@127.0.0.1:{self._port}/neaf"

    def __enter__(self):
        self._run("initdb", "--username=neaf", "--auth=trust", "--no-sync", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, name, *arguments):
        command = [self._programs / name, *arguments, "--pgdata=data"]
        subprocess.run(
            command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )


class S3:
    """SeaweedFS, with one bucket."""

    def __init__(self, folder):
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self._command = [
            *(program("weed"), "server", "-s3", f"-dir={folder}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=16"),
            *("-volume.minFreeSpace=0", "-s3.port.iceberg=0"),
            *(f"-filer.localSocket={folder}/filer", f"-s3.localSocket={folder}/s3"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        self._folder, self._filer = folder, f"http://127.0.0.1:{ports['filer.port']}"
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self._keys = {"AWS_ACCESS_KEY_ID": _KEY, "AWS_SECRET_ACCESS_KEY": _SECRET}
        self.env = self._keys | {
            "NEAF_BLOB_URL": f"s3://{_BUCKET}/test",
            "AWS_ENDPOINT_URL": endpoint,
        }
        self._store = S3Store(
            _BUCKET,
            prefix="test",
            endpoint=endpoint,
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self._command, env=self._keys, cwd=self._folder, stdout=log, stderr=log
            )
        wait_for(self._takes_writes, "the S3 server")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def keys(self, prefix):
        return [blob["path"] for blob in self._store.list(prefix).collect()]

    def _takes_writes(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(httpx.TransportError, StorageError, FileNotFoundError):
            httpx.post(f"{self._filer}/buckets/{_BUCKET}/")
            self._store.put("probe", bytes(4096))
            return True
