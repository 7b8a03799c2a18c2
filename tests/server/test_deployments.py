"""What operators really put around a relay: shells, balancers, poolers, TLS and read-only disks."""

import datetime
import ipaddress
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ecmsg.errors import EcmsgError
from ecmsg.server.storage import Location
from tests.server import services
from tests.server.devices import RawDevice
from tests.server.process import get
from tests.support.shell import COMMAND, until

MANUAL = (Path(__file__).parents[2] / "docs" / "relay.md").read_text(encoding="utf-8")
pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def test_the_relay_has_an_sqlite_that_cannot_corrupt_its_log(node):
    [(version,)] = node.relay.database.query("SELECT sqlite_version()")
    assert tuple(map(int, version.split("."))) > (3, 51, 2)


@pytest.mark.slow
@pytest.mark.parametrize("backups", [1, 2])
def test_a_backup_that_was_appended_restores(relays, location, alice, shell, backups):
    file, blob = shell.folder / "appended.zip", alice.upload(b"a file")
    for number in range(backups):
        alice.deposit(alice.parcel(b"%d" % number))
        with file.open("ab") as appending:
            command = "relay", "backup", "-", "--data", location.data
            assert shell.start(*command, stdout=appending).communicate()[1].startswith("It holds")
    shell.run("relay", "restore", file, "--data", "moved")
    alice = alice.again(relays.start(location=Location(shell.folder / "moved")).address)
    assert (len(alice.take()), alice.chunk(blob)) == (backups, b"a file")


@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS"])
def test_a_balancer_may_ask_by_any_usual_method(relays, method):
    url = relays.start("disk-reserve=1000TiB", metrics_port=0).metrics_address
    assert get(f"{url}/ready", method) == (200, "" if method == "HEAD" else "ok\n")
    assert [get(url + path, method)[0] for path in ("/health", "/health/", "/")] == [503, 503, 404]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [[], ["server_round_robin = 1"], ["default_pool_size = 1"]])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_connections_is_named(postgres, relays, location, mode, settings):
    with services.pgbouncer(postgres, mode, *settings) as url, pytest.raises(EcmsgError) as caught:
        relays.start(location=replace(location, database=url, blobs=location.data.as_uri()))
    assert "pool_mode = session" in caught.value.hint


@pytest.mark.slow
def test_a_pooler_by_session_serves(postgres, relays, location):
    with services.pgbouncer(postgres, "session") as url:
        pooled = replace(location, database=url, blobs=location.data.as_uri())
        alice = RawDevice("alice").join(relays.start(location=pooled).address)
        for _ in range(10):
            alice.deposit(alice.parcel())
        assert len(alice.again(relays.start(location=pooled).address).take()) == 10
        relays.stop()


def certify(server):
    """Give a PostgreSQL a certificate for its address, and return that file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=database"), datetime.timedelta(1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(addresses, False).sign(key, hashes.SHA256())
    [(folder,)], pem = server.run("SHOW data_directory"), serialization.Encoding.PEM
    private = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    files = {"server.crt": signed.public_bytes(pem), "server.key": key.private_bytes(pem, *private)}
    for file, data in files.items():
        Path(folder, file).touch(0o600)
        Path(folder, file).write_bytes(data)
        os.chown(Path(folder, file), Path(folder).stat().st_uid, -1)
    server.run("ALTER SYSTEM SET ssl = on")
    server.run("SELECT pg_reload_conf()")
    until(lambda: server.run("SHOW ssl") == [("on",)])
    return f"{folder}/server.crt"


@pytest.mark.slow
@pytest.mark.usefixtures("postgres")
def test_the_documented_tls_works_and_its_failure_keeps_the_advice(relays, location, monkeypatch):
    monkeypatch.setenv("HOME", str(location.data.parent))
    [options] = re.findall(r"\?(sslmode=verify-full&sslrootcert=)", MANUAL)
    with services.postgres() as server:
        authority, url = certify(server), server.url("postgres")
        bare = replace(
            location, database=f"{url}?sslmode=verify-full", blobs=location.data.as_uri()
        )
        with pytest.raises(EcmsgError, match=r"root\.crt.*Either provide the file") as caught:
            relays.start(location=bare)
        assert server.password not in str(caught.value)
        node = relays.start(location=replace(bare, database=f"{url}?{options}{authority}"))
        sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        assert node.relay.database.query(sql) == [(True,)]
        relays.stop()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--blobs", "--data"])
def test_a_read_only_folder_is_named_at_the_start(relays, location, shell, option):
    """As under the unit's `ProtectSystem=strict`, with a folder that has served before."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace of its own")
    blobs = shell.folder / "files"
    relays.start(location=replace(location, blobs=blobs.as_uri()))
    relays.stop()
    folder = blobs if option == "--blobs" else location.data
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    shell.command = ["unshare", "-rm", "sh", "-c", script, folder, *COMMAND]
    serving = shell.start("serve", "--port=0", "--data", location.data, "--blobs", blobs.as_uri())
    _, error = serving.communicate(timeout=60)
    assert serving.returncode == 1
    assert f"which {option} needs" in error
    assert f"ReadWritePaths={folder}" in error
    assert "ReadWritePaths=" in MANUAL
