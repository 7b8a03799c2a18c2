"""`passphrase --remember`, with GNOME's keyring on a bus of its own."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from ecmsg.client import Account
from tests.support.shell import until

pytestmark = pytest.mark.slow

PASSPHRASE = "correct horse"
GIVEN = {"ECMSG_PASSPHRASE": PASSPHRASE}
BUS = "DBUS_SESSION_BUS_ADDRESS"
# This bus starts no service by itself, so no prompt reaches the developer's screen.
CONFIG = (
    "<busconfig><listen>unix:tmpdir=/tmp</listen><policy context='default'>"
    "<allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/>"
    "</policy></busconfig>"
)


class Keyring:
    def __init__(self, connection):
        import secretstorage

        self.connection = connection
        until(lambda: secretstorage.check_service_availability(connection))
        self.collection = until(lambda: self._login(secretstorage))

    def _login(self, secretstorage):
        found = secretstorage.get_all_collections(self.connection)
        return next((each for each in found if each.collection_path.endswith("login")), None)

    def secrets(self):
        return [item.get_secret() for item in self.collection.get_all_items()]

    def lock(self):
        self.collection.lock()

    def lock_with_a_prompt_that_nobody_answers(self):
        from jeepney import message_bus

        self.lock()
        name = message_bus.RequestName("org.gnome.keyring.SystemPrompter")
        self.connection.send_and_get_reply(name)

    def reset(self):
        for item in self.collection.get_all_items():
            item.delete()

    def garble(self):
        for item in self.collection.get_all_items():
            item.set_secret(b"something else")


@pytest.fixture
def keyring(shell, tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("gnome-keyring-daemon"):
        assert not os.environ.get("ECMSG_TEST_SERVICES"), "gnome-keyring is missing"
        pytest.skip("gnome-keyring is not installed")
    from jeepney.io.blocking import open_dbus_connection

    folder = tmp_path_factory.mktemp("keyring")
    (folder / "bus.conf").write_text(CONFIG)
    daemon = "gnome-keyring-daemon --foreground --components=secrets --unlock"
    script = f"echo ${BUS}; exec {daemon} >/dev/null"
    with subprocess.Popen(
        ["dbus-run-session", "--config-file", folder / "bus.conf", "--", "sh", "-c", script],
        env={"PATH": os.environ["PATH"], "HOME": folder, "XDG_RUNTIME_DIR": folder},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as session:
        try:
            with session.stdin:
                session.stdin.write("the keyring's password")
            shell.environment[BUS] = session.stdout.readline().strip()
            with closing(open_dbus_connection(shell.environment[BUS])) as connection:
                yield Keyring(connection)
        finally:
            os.killpg(session.pid, signal.SIGTERM)


@pytest.fixture
def remembered(pair, keyring):
    [state] = pair.json("passphrase", "--remember", env={"ECMSG_NEW_PASSPHRASE": PASSPHRASE})
    assert state == {"name": "alice", "locked": True, "remembered": True}
    return pair


def test_commands_do_not_ask_until_it_is_forgotten(remembered, keyring):
    shell = remembered
    shell.run("send", "bob", "hello")
    assert shell.json("passphrase", "--remember")[0]["remembered"]
    assert [entry["remembered"] for entry in shell.json("accounts")] == [True, False]
    assert shell.error("history", env={"ECMSG_PASSPHRASE": "x"})["code"] == "wrong_passphrase"
    shell.run("status", "--all", env={"ECMSG_PASSPHRASE": "that of another account"})
    [secret] = keyring.secrets()
    assert PASSPHRASE.encode() not in secret

    [state] = shell.json("passphrase", "--forget")
    assert state == {"name": "alice", "locked": True, "remembered": False}
    assert keyring.secrets() == []
    assert shell.error("history")["code"] == "passphrase_needed"
    shell.run("passphrase", "--remember", env={"ECMSG_PASSPHRASE": "x"}, status=1)
    shell.run("passphrase", "--remember", env=GIVEN | {"ECMSG_NEW_PASSPHRASE": "for backups"})
    shell.run("history")
    shell.run("history", env=GIVEN)


def test_a_program_remembers_only_the_right_passphrase(pair, keyring):
    program = """
from ecmsg.client import Account
from ecmsg.errors import InvalidInput
import pytest
with Account.open() as alice:
    with pytest.raises(InvalidInput, match="no passphrase"):
        alice.remember_passphrase("right")
    alice.set_passphrase("right")
    with pytest.raises(InvalidInput, match="wrong"):
        alice.remember_passphrase("other")
    alice.remember_passphrase("right")
with Account.open() as alice:
    alice.forget_passphrase()
with pytest.raises(InvalidInput, match="needed"):
    Account.open()
"""
    subprocess.run([sys.executable, "-c", program], env=pair.environment, check=True)


def test_the_keyring_follows_a_change(remembered, keyring):
    remembered.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": "another"})
    remembered.run("history")
    assert len(keyring.secrets()) == 1
    keyring.lock()
    new = {"ECMSG_PASSPHRASE": "another", "ECMSG_NEW_PASSPHRASE": PASSPHRASE}
    assert "not remembered" in remembered.run("passphrase", env=new).stderr
    assert not Account.entries(remembered.home)[0].remembered
    remembered.run("history", env=GIVEN)


@pytest.mark.parametrize("command", ["passphrase --remove", "unregister --yes"])
def test_the_entry_goes_with_its_passphrase(remembered, keyring, command):
    remembered.run(*command.split())
    assert keyring.secrets() == []


@pytest.mark.parametrize("fault", ["lock", "lock_with_a_prompt_that_nobody_answers"])
def test_a_locked_keyring_hangs_nothing(remembered, keyring, fault):
    getattr(keyring, fault)()
    assert remembered.error("history")["code"] == "passphrase_needed"
    remembered.run("history", env=GIVEN)
    assert remembered.error("passphrase", "--remember", env=GIVEN)["code"] == "no_keyring"
    assert not remembered.json("passphrase", "--forget", env=GIVEN)[0]["remembered"]


@pytest.mark.parametrize("fault", ["reset", "garble"])
def test_a_reset_keyring_locks_nobody_out(remembered, keyring, fault):
    getattr(keyring, fault)()
    assert remembered.error("history")["code"] == "passphrase_needed"
    remembered.run("passphrase", "--remember", env=GIVEN)
    remembered.run("history")


def test_without_a_keyring_the_passphrase_opens(remembered):
    turned_off = {"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}
    error = remembered.error("passphrase", "--remember", env=GIVEN | turned_off)
    assert error["code"] == "no_keyring"
    remembered.run("history")
    del remembered.environment[BUS]  # As under cron.
    assert remembered.error("history")["code"] == "passphrase_needed"
    assert remembered.error("passphrase", "--remember", env=GIVEN)["code"] == "no_keyring"
    remembered.run("history", env=GIVEN)


def test_only_a_remembered_account_imports_the_keyring(remembered):
    def imports_it(*arguments, status=0):
        env = {"PYTHONPROFILEIMPORTTIME": "1"}
        return " keyring\n" in remembered.run(*arguments, env=env, status=status).stderr

    assert imports_it("status")
    assert not imports_it("accounts")
    assert not imports_it("--as", "bob", "status")
    assert not imports_it("--as", "bob", "passphrase", "--remove")
    remembered.run("passphrase", "--forget")
    assert not imports_it("status", status=1)
