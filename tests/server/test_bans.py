"""A restored relay takes back its own bans from devices, and no others."""

from ecmsg.protocol import calls
from ecmsg.server import backup, directory
from tests.server.devices import RawDevice, refused


def test_only_the_relays_own_proof_removes_somebody(
    relays, location, new_location, node, alice, bob, carol, tmp_path
):
    backup.write(location, tmp_path / "relay.zip")
    directory.remove(node.relay.database, "bob")
    [ban] = alice.call(calls.ListBans()).bans
    elsewhere = relays.start(location=new_location("sqlite"))
    for each in (carol, dave := RawDevice("dave")):
        each.join(elsewhere.address)
    directory.remove(elsewhere.relay.database, "carol")
    [foreign] = dave.call(calls.ListBans()).bans

    target = new_location("postgres+s3" if location.database else "sqlite")
    backup.restore(target, tmp_path / "relay.zip")
    restored = relays.start(location=target)
    for each in (alice, bob):
        each.connect(restored.address).log_in()
    alice.call(calls.RepeatBans([foreign, calls.Ban(carol.fingerprint, ban.proof), ban, ban]))
    assert alice.call(calls.ListBans()).bans == [ban]
    assert [name for name, _ in alice.call(calls.ListUsers()).users] == ["alice", "carol"]
    with refused("logged_out"):
        bob.letters()
