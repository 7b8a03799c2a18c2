"""Command lines and codes as people really give them."""

import os
import re
import select
import textwrap
from email.message import EmailMessage

import pytest

from ecmsg.client import Account

pytestmark = pytest.mark.slow
MAIL = "Grüß dich,\n\nplease run\n\n  {}\n\nand tell me how it went.\n\n-- \nLea\n"


@pytest.fixture
def alice(relay, shell):
    with Account.register("alice", relay=relay.address, home=shell.home) as account:
        yield account


@pytest.fixture
def ana(relay, alice):
    account = relay.register("ana")
    relay.register("tom")
    alice.create_group("team", ["ana", "tom"])
    return account


def test_a_second_recipient_is_refused_and_nothing_goes(relay, shell, alice, ana):
    (shell.folder / "log").write_text("log")
    token = {"ECMSG_TOKEN": alice.create_token("ci", ["ana", "tom"]).token}
    for arguments, options in [
        (["ana", "tom", "build failed"], {}),
        (["ana", "@Tom,", "build", "failed"], {}),
        (["ana", "tom", "--", "build failed"], {}),
        (["ana", "+team", "build failed"], {}),
        (["+team", "tom", "build failed"], {}),
        (["ana,tom", "build failed"], {}),
        (["ana", "tom", "--file", "log"], {}),
        (["ana", "tom"], {"stdin": "build failed"}),
        (["ana", "tom", "build failed"], {"env": token}),
    ]:
        assert "group create" in shell.run("send", *arguments, status=2, **options).stderr
    assert "no recipient" in shell.run("share", "tom", "hunter2", status=2).stderr
    assert ([m for m in relay.read(ana) if m.kind != "notice"], alice.shares()) == ([], [])


def test_a_name_can_still_begin_a_text(relay, shell, ana):
    for line in ("ana -- tom is late", "ana Ana, hello", "+team @tom look", "ana zoe is late"):
        shell.run("send", *line.split())
    shell.run("send", "ana", "tom is late")
    assert shell.start("send", "ana", "tom").wait(60) == 0
    texts = ["tom is late", "Ana, hello", "@tom look", "zoe is late", "tom is late", "tom"]
    assert relay.texts(ana) == texts


def test_a_daily_report_goes_once_and_says_what_it_held_back(relay, shell, ana):
    command = "send", "ana", "--id", "disk-today"
    for _ in range(2):
        assert shell.run(*command, "--quiet", stdin="71% full").stderr == ""
    assert "NOT sent" in shell.run(*command, "--quiet", stdin="72% full").stderr
    assert "nothing new went" in shell.run(*command, stdin="72% full").stdout
    assert relay.texts(ana) == ["71% full"]


@pytest.mark.parametrize("encoding", [None, "quoted-printable", "base64"])
def test_join_and_get_take_a_whole_mail(shell, alice, encoding):
    def mail(line):
        if encoding is None:  # As an old Windows program saves it.
            return MAIL.format(line).encode("cp1252").decode(errors="surrogateescape")
        message = EmailMessage()
        message.set_content(MAIL.format(line), cte=encoding)
        message.add_alternative(f"<p>{'<wbr>'.join(textwrap.wrap(line, 90))}</p>", subtype="html")
        return message.as_string()

    line = f"ecmsg join {alice.invite(['zoe'])[0].code}"
    assert "Registered zoe" in shell.run("--home", "zoe", "join", "-", stdin=mail(line)).stdout
    line = f"ecmsg get {alice.share('hunter2').code}"
    assert shell.run("get", "-", stdin=mail(line)).stdout == "hunter2"


def test_a_mail_pasted_at_the_prompt_is_read_whole_and_unseen(shell, alice):
    keyboard, terminal = os.openpty()
    process = shell.start("get", "-", stdin=terminal, stderr=terminal)
    assert b"Share code" in os.read(keyboard, 1000)
    os.write(keyboard, MAIL.format(f"ecmsg get {alice.share('hunter2').code}").encode())
    assert process.communicate(timeout=60)[0] == "hunter2"
    assert b"ecmsg get" not in os.read(keyboard, 1000)
    assert select.select([terminal], [], [], 0)[0] == [], "the shell would run the rest"
    os.close(keyboard)
    os.close(terminal)


def test_a_recovery_code_is_printed_in_groups_and_typed_back(shell, alice):
    printed = shell.run("recovery-code").stdout
    assert re.fullmatch("([a-z2-7]{4}-)+[a-z2-7]{1,4}\n", printed)
    assert shell.json("recovery-code")[0]["code"] == printed.strip().replace("-", "")
    rows = textwrap.wrap(printed.upper().replace("I", "1").replace("-", " "), 30)
    typed = "".join(f"{number}. {row}\n" for number, row in enumerate(rows, 1))
    assert "Recovered alice" in shell.run("--home", "new", "recover", stdin=typed).stdout


def test_a_line_of_spaces_is_no_message(relay, shell, ana):
    shell.run("send", "ana", "--lines", stdin="one\r\n \t\r\n two\r\n")
    assert relay.texts(ana) == ["one", " two"]
