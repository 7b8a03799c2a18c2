"""The parts of `messenger` that time `ecmsg` commands as new processes."""

import filecmp
import os
import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.relay_load import MIB, ratio
from benchmarks.rig import Rig, in_turns, require, seconds
from benchmarks.wormhole import Wormhole
from ecmsg.client.mail import applying, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.protocol.content import Kind
from ecmsg.protocol.roster import MAX_MEMBERS

FILE_MIB, LARGE_FILE_MIB = 512, 5 * 1024
HISTORY = 100_000
# A text is quick and its time is noisy, so it gets more turns than a file.
TEXTS_A_ROUND = 4


def texts_in_turns(bench, *contenders):
    in_turns(1, *contenders)  # Compiles the bytecode.
    return in_turns(TEXTS_A_ROUND * bench.rounds, *contenders)


def text(bench, options):
    rig = Rig(bench)
    rig.pair("alice", "bob")
    wormhole = Wormhole(bench.stack, rig.folder, options.wormhole)
    ours, theirs = texts_in_turns(bench, lambda: rig.pass_text("alice", "bob"), wormhole.pass_text)
    print(f"A text: {median(ours):.2f} s, and {median(theirs):.2f} s by wormhole")
    bench.judge("speed", ratio(theirs, ours), "×", at_least=2)


def random_file(path, mebibytes):
    with path.open("wb") as stream:
        for _ in range(mebibytes):
            stream.write(os.urandom(MIB))
        os.fsync(stream.fileno())
    return path


def file_commands(source, out):
    send = "--as", "alice", "send", "bob", "--file", source
    return send, ("--as", "bob", "recv", "--out", out, "--max-size", "16GiB")


def check_and_delete(copy, source):
    require(copy.exists() and filecmp.cmp(copy, source, shallow=False), "a file came out changed")
    copy.unlink()


def file(bench, options):
    rig = Rig(bench)
    rig.pair("alice", "bob")
    wormhole = Wormhole(bench.stack, rig.folder, options.wormhole)
    source = random_file(rig.folder / "source", FILE_MIB)
    copy = rig.folder / "out" / source.name
    copy.parent.mkdir()

    def by_ecmsg():
        took = [seconds(rig.shell.run, *command) for command in file_commands(source, copy.parent)]
        check_and_delete(copy, source)
        return took

    def by_wormhole():
        took = wormhole.pass_file(source, copy)
        check_and_delete(copy, source)
        return took

    rig.pass_text("alice", "bob")  # These two compile the bytecode.
    wormhole.pass_text()
    halves, theirs = in_turns(bench.rounds, by_ecmsg, by_wormhole)
    ours = [sum(both) for both in halves]
    sending, receiving = map(median, zip(*halves, strict=True))
    print(
        f"{FILE_MIB} MiB: {median(ours):.1f} s (send {sending:.1f}, recv {receiving:.1f}), "
        f"and {median(theirs):.1f} s by wormhole"
    )
    bench.judge("speed", ratio(theirs, ours), "×", at_least=0.9)
    source.unlink()


def _peak_mib(process):
    """Read from /proc while it runs, since the figure of `wait4` counts this process too."""
    status, peak = Path(f"/proc/{process.pid}/status"), None
    while process.poll() is None:
        with suppress(IndexError):  # It has just ended.
            peak = int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
        time.sleep(0.02)
    require(process.returncode == 0, process.communicate()[1])
    return peak


def _peaks(bench, mebibytes):
    rig = Rig(bench)
    rig.pair("alice", "bob")
    source, out = rig.folder / "source", rig.folder / "out"
    with source.open("wb") as stream:
        stream.truncate(mebibytes * MIB)  # Nothing compresses, so zeros serve.
    send, recv = (_peak_mib(rig.shell.start(*command)) for command in file_commands(source, out))
    check_and_delete(out / source.name, source)
    return {"send": send, "recv": recv, "relay": rig.relay.memory("VmHWM") / MIB}


def memory(bench, options):
    _peaks(bench, 8)  # Compiling takes memory of its own.
    small, large = _peaks(bench, FILE_MIB), _peaks(bench, LARGE_FILE_MIB)
    print(f"Peak memory at {FILE_MIB} MiB and at {LARGE_FILE_MIB} MiB")
    for name in small:
        print(f"  {name}: {small[name]:.0f} and {large[name]:.0f} MiB")
    bench.judge("largest", max(*small.values(), *large.values()), " MiB", at_most=100)
    bench.judge("growth", max(large[name] / small[name] for name in small), "×", at_most=1.1)


def _fill_history(account, sender):
    """The rows that so many texts leave once they are read, without their cryptography."""
    with account._store.write() as tx:
        for _ in range(HISTORY):
            body = secrets.token_hex(40).encode()
            content = queueing.new_content(tx, Kind.TEXT, body, to=account.name)
            applying.accept(tx, Arrival(tx.peers.pinned(sender), b"", content))
            tx.seen.add_envelope(secrets.token_bytes(16), content.id)
    account.mark_read(account.unread())
    stored = account.history(limit=1)[0].cursor
    require(stored >= HISTORY, "the history was not stored")


def history(bench, options):
    rig = Rig(bench)
    accounts = alice, bob, *_ = *rig.pair("alice", "bob"), *rig.pair("carol", "dave")
    _fill_history(alice, "bob")
    _fill_history(bob, "alice")
    for account in accounts:
        account.close()
    full, empty = texts_in_turns(
        bench, partial(rig.pass_text, "alice", "bob"), partial(rig.pass_text, "carol", "dave")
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
