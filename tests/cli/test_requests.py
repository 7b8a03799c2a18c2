"""`request`, `requests` and `put`, as processes."""

import filecmp
import os
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from ecmsg.protocol.requests import RequestCode
from tests.support.link import Link
from tests.support.shell import until

MIB = 2**20


@pytest.fixture
def alice(relay, shell):
    shell.run("register", "alice", "--relay", relay.address)


@pytest.fixture
def outside(tmp_path):
    (home := tmp_path / "outsider").mkdir()
    return {"HOME": str(home), "ECMSG_HOME": str(home / "none")}


@pytest.mark.slow
def test_the_line_is_run_and_its_sending_is_read(shell, alice):
    (shell.folder / "scan.pdf").write_text("scan")
    made = shell.run("request", "--max-size", "1M", "--expires", "2d")
    _, *line = made.stdout.split()
    [listed] = shell.json("requests")
    assert (listed["state"], listed["max_size"], "code" in listed) == ("active", MIB, False)
    assert f"ecmsg requests revoke {listed['id']}" in made.stderr
    assert "--file" in shell.run(*line, "scan.pdf", status=2).stderr
    sent = shell.json("put", line[1][:50], line[1][50:], "here", "it is", "--file", "scan.pdf")
    assert [(m["kind"], m["request"]) for m in sent] == [
        (k, listed["id"]) for k in ("text", "file")
    ]
    assert shell.error(*line, "more")["code"] == "request_used"
    for command in ("recv", "history"):
        assert f"request-{listed['id']} (nobody known): here it is" in shell.run(command).stdout
    assert (shell.downloads / "scan.pdf").read_text() == "scan"
    assert "used" in shell.run("requests").stdout


@pytest.mark.slow
def test_the_code_the_text_or_a_file_comes_from_stdin(shell, alice, outside):
    codes = [shell.json("request")[0]["code"] for _ in range(3)]
    shell.run("put", "-", stdin=codes[0], status=2)
    shell.run("put", "-", "first", stdin=f"Please run\r\n> ecmsg put {codes[0]}\r\n", env=outside)
    shell.run("put", codes[1], stdin="second\n", env=outside)
    shell.run("put", codes[2], "--file", "-", stdin="third", env=outside)
    assert [m["text"] or m["name"] for m in shell.json("recv")] == ["first", "second", "stdin"]
    assert not any(Path(outside["HOME"]).iterdir())


def test_one_is_revoked(shell, alice):
    [made] = shell.json("request")
    assert shell.json("requests", "revoke", made["id"][:6].upper())[0]["state"] == "revoked"
    assert shell.error("put", made["code"], "text")["code"] == "request_revoked"
    assert shell.json("requests") == []
    assert "at least a byte" in shell.run("request", "--max-size", "0", status=1).stderr


@pytest.mark.slow
def test_a_killed_put_goes_on(relay, shell, alice, outside):
    (source := shell.folder / "large").write_bytes(os.urandom(12 * MIB))
    code = RequestCode.parse(shell.json("request")[0]["code"])
    with closing(Link(relay.port, rate=3 * MIB)) as link:
        slow = replace(code, port=link.port).export()
        process = shell.start("put", slow, "--file", source, env=outside)
        until(lambda: relay.sql("SELECT 1 FROM blobs WHERE size > ?", 2 * MIB))
        shell.kill(process)
    [(blob, complete)] = relay.sql("SELECT incarnation, complete FROM blobs")
    shell.run("put", code.export(), "--file", source, env=outside)
    assert not complete
    assert relay.sql("SELECT incarnation FROM blobs") == [(blob,)]
    assert filecmp.cmp(shell.json("recv")[0]["path"], source, shallow=False)
    assert not any(Path(outside["HOME"]).iterdir())


@pytest.mark.slow
def test_the_chat_makes_lists_and_revokes_one(shell, alice):
    printed = shell.run("chat", "--plain", stdin="/request 5M\n/requests\n/quit\n").stdout
    [listed] = shell.json("requests")
    assert (RequestCode.parse(printed).id.hex(), listed["max_size"]) == (listed["id"], 5 * MIB)
    shell.run("chat", "--plain", stdin=f"/requests revoke {listed['id']}\n/quit\n")
    assert shell.json("requests") == []
