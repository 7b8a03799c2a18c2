"""The parts of `messenger` that time `ecmsg` commands as new processes."""

import secrets
from statistics import median

from benchmarks.relay_load import ratio
from benchmarks.rig import Rig, require, seconds, texts_in_turns
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.transit import applying
from ecmsg.protocol.content import Kind
from ecmsg.protocol.roster import MAX_MEMBERS

HISTORY = 100_000


def fill_history(account, sender, count=HISTORY):
    """The rows that so many texts leave once they are read, without their cryptography."""
    with account._store.write() as tx:
        for _ in range(count):
            body = secrets.token_hex(40).encode()
            content = queueing.new_content(tx, Kind.TEXT, body, to=account.name)
            applying.accept(tx, Arrival(tx.peers.pinned(sender), b"", content))
            tx.seen.add_envelope(secrets.token_bytes(16), [content.id])
    account.mark_read(account.unread())
    stored = account.history(limit=1)[0].cursor
    require(stored >= count, "the history was not stored")


def history(bench, options):
    rig = Rig(bench)
    accounts = alice, bob, *_ = *rig.pair("alice", "bob"), *rig.pair("carol", "dave")
    fill_history(alice, "bob")
    fill_history(bob, "alice")
    for account in accounts:
        account.close()
    full, empty = texts_in_turns(
        bench,
        lambda: rig.pass_text("alice", "bob").seconds,
        lambda: rig.pass_text("carol", "dave").seconds,
    )
    print(f"A text after {HISTORY:,}: {median(full):.2f} s, and {median(empty):.2f} s if empty")
    bench.judge("time", ratio(full, empty), "×", at_most=1.2)


def group(bench, options):
    rig = Rig(bench)
    alice, _ = rig.pair("alice", "bob")
    members = [rig.register(f"member{number}") for number in range(MAX_MEMBERS - 1)]
    creating = seconds(alice.create_group, "all", [member.name for member in members])

    def send(to):
        return seconds(rig.shell.run, "--as", "alice", "send", to, "news")

    def everyone_reads():
        return [rig.texts(member).count("news") for member in members]

    send("bob")  # Compiles the bytecode.
    everyone_reads()
    times = []
    for _ in range(bench.rounds):
        times.append((send("+all"), send("+all"), send("bob")))
        require(set(everyone_reads()) == {2}, "a member missed a message")
    answered, again, single = map(median, zip(*times, strict=True))
    print(f"A group of {MAX_MEMBERS}: {creating:.2f} s to create, with a handshake for each member")
    print(f"  send: {answered:.2f} s with a receipt waiting from each, {again:.2f} s with none")
    print(f"  send to one person: {single:.2f} s")
