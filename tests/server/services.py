"""Real PostgreSQL and S3 servers on loopback, each in a temporary folder of its own."""

import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.shell import until

_ROOT = Path(__file__).parents[2]
_BUCKET = "ecmsg"


def free_port():
    """Below the range that outgoing connections draw from, so it stays free over a restart."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def _program(name, folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    assert found, f"{name} is not installed: run `bash .ci/services install` as root"
    return found


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self._folder = folder
        # It refuses to run as root.
        self._as = {"user": "postgres", "cwd": folder} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(folder, "postgres")
        initdb = _program("initdb", sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])
        self._postgres = Path(initdb).with_name("postgres")
        self.password = secrets.token_hex(8)
        (folder / "password").write_text(self.password)
        options = ["-U", "ecmsg", "-A", "password", "--pwfile", folder / "password", "--no-sync"]
        command = [initdb, "-D", folder / "data", "-E", "UTF8", "--no-locale", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as)

    def url(self, name):
        return f"postgresql://ecmsg:{self.password}@127.0.0.1:{self.port}/{name}"

    def run(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def new_database(self):
        name = f"relay_{secrets.token_hex(6)}"
        self.run(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_schema(self):
        """As empty as a new database, and far quicker to make and to delete."""
        name = f"relay_{secrets.token_hex(6)}"
        self.run(f"CREATE SCHEMA {name}")
        return self.url(f"postgres?options=-csearch_path%3D{name}&application_name={name}")

    def start(self):
        import psycopg

        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self._folder / "log").open("ab") as log:
            command = [self._postgres, "-D", self._folder / "data", *options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)

        def answers():
            assert self.process.poll() is None, (self._folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.run("SELECT 1")

        until(answers)

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the write-ahead log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory(prefix="ecmsg-postgres-") as folder:
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.crash()


@contextmanager
def pgbouncer(server, mode, *settings):
    """Yield the URL of a new database, by way of a pooler."""
    port, url = free_port(), server.new_database()
    with tempfile.TemporaryDirectory(prefix="ecmsg-pgbouncer-") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"ecmsg" "{server.password}"\n')
        lines = [
            *("[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"),
            *("listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir ="),
            *(f"auth_file = {folder}/users", f"pool_mode = {mode}", *settings),
        ]
        (folder / "ini").write_text("\n".join(lines))
        folder.chmod(0o755)
        user = {"user": "postgres"} if os.geteuid() == 0 else {}
        command = [_program("pgbouncer", ["/usr/sbin"]), "-q", folder / "ini"]
        process = subprocess.Popen(command, cwd=folder, **user)

        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(listens)
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()
            process.wait()


class S3:
    def __init__(self, port):
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "ecmsg",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
        }

    def new_prefix(self):
        return f"s3://{_BUCKET}/{secrets.token_hex(6)}"

    def takes_objects(self):
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        store = S3Store(
            _BUCKET,
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        with suppress(BaseError, OSError):
            # The first put makes the bucket. The second waits out its volumes' slow start.
            return all(store.put(name, bytes(2**20)) for name in ("first", "second"))
        time.sleep(0.2)
        return None


@contextmanager
def seaweedfs():
    weed = _program("weed", [_ROOT / ".services/seaweedfs/bin"])
    parts = ("master", "volume", "filer", "s3")
    ports = {f"-{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    server = S3(ports["-s3.port"])
    keys = {"accessKey": "ecmsg", "secretKey": server.environment["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "ecmsg", "credentials": [keys], "actions": ["Admin"]}
    with tempfile.TemporaryDirectory(prefix="ecmsg-s3-") as name:
        folder = Path(name)
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(weed, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=32"),
            *("-volume.minFreeSpace=0", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=folder, env={"HOME": name}
            )

        def ready():
            assert process.poll() is None, (folder / "log").read_text()[-2000:]
            return server.takes_objects()

        try:
            until(ready, 120)
            yield server
        finally:
            process.kill()
            process.wait()
