"""The parts of `messenger` that go over a link with a delay or a rate, as new processes."""

import os
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from blake3 import blake3

from benchmarks.payloads import random_file
from benchmarks.relay_load import MIB, ratio
from benchmarks.rig import Rig, check_and_delete, in_turns, require, seconds
from benchmarks.wormhole import Wormhole
from ecmsg.protocol import symmetric
from ecmsg.transport import certificate
from ecmsg.transport.framing import VettedConnection
from ecmsg.transport.pyro import message
from ecmsg.transport.tls import TlsSocket

FAR = {"round_trip": 0.1, "rate": 10_000_000}


def _behind_a_link(bench, **shape):
    rig = Rig(bench)
    return rig, rig.pair_behind_a_link(**shape)


def _file_commands(source, out):
    send = "--as", "alice", "send", "bob", "--file", source
    return send, ("--as", "bob", "recv", "--out", out, "--max-size", "16GiB")


def _pass_file(rig, source):
    """Seconds up, and down."""
    took = [seconds(rig.shell.run, *command) for command in _file_commands(source, rig.out)]
    check_and_delete(rig.out / source.name, source)
    return took


def trips(bench, options):
    rig, link = _behind_a_link(bench, round_trip=0.1)
    tiny = []
    for number in range(30):
        (path := rig.folder / f"tiny-{number}").write_text(str(number))
        tiny += ["--file", path]
    for what, arguments, most in (("a text", ["hello"], 4), ("30 tiny files", tiny, 12)):
        print(f"Round trips for {what}, TLS counted")
        for name, command in (("alice", ["send", "bob", *arguments]), ("bob", ["recv"])):
            link.reset_counts()
            took = seconds(rig.shell.run, "--as", name, *command)
            bench.judge(f"{command[0]}, in {took:.2f} s", link.round_trips, "", at_most=most)


def distance(bench, options):
    rig, link = _behind_a_link(bench)
    source = random_file(rig.folder / "source", 256)

    def at(round_trip):
        link.round_trip = round_trip
        return sum(_pass_file(rig, source))

    near, far = in_turns(bench.rounds, lambda: at(0), lambda: at(0.1))
    print(f"256 MiB up and down: {median(near):.1f} s at 0 ms, {median(far):.1f} s at 100 ms")
    bench.judge("time", ratio(far, near), "×", at_most=2)


def share(bench, options):
    for rate, mebibytes in ((30_000, 2), (10_000_000, 256)):
        rig, link = _behind_a_link(bench, round_trip=0.1, rate=rate)
        link.reset_counts()
        took = _pass_file(rig, random_file(rig.folder / "source", mebibytes))
        extra = max(link.carried) / (mebibytes * MIB) - 1
        print(f"{mebibytes} MiB at {rate:,} B/s and 100 ms, {extra:.1%} more on the wire")
        for way, each in zip(("up", "down"), took, strict=True):
            bench.judge(f"share {way}", 100 * mebibytes * MIB / each / rate, "%", at_least=85)


def slow(bench, options):
    for rate in (60_000, 30_000, 10_000):
        rig, link = _behind_a_link(bench, round_trip=0.1, rate=rate)
        up, down = _pass_file(rig, random_file(rig.folder / "source", 5))
        print(f"5 MiB at {rate:,} bytes a second: {up:.0f} s up, {down:.0f} s down")
        bench.judge("on the wire", max(link.carried) / (5 * MIB), "×", at_most=1.1)


def far(bench, options):
    rig, _ = _behind_a_link(bench, **FAR)
    wormhole = Wormhole(bench.stack, rig.folder, options.wormhole, **FAR)
    wormhole.pass_text()
    ours, theirs = in_turns(
        bench.rounds,
        lambda: rig.pass_text("alice", "bob").seconds,
        lambda: wormhole.pass_text().seconds,
    )
    print("At 100 ms and 10 MB/s, beside wormhole")
    print(f"  a text: {median(ours):.2f} s and {median(theirs):.2f} s: {ratio(theirs, ours):.2f}×")
    source = random_file(rig.folder / "source", options.mebibytes)
    ours = rig.pass_file_to_waiting_reader(source).seconds
    theirs = wormhole.pass_file(source, rig.folder / "copy").seconds
    print(f"  {options.mebibytes} MiB: {ours:.0f} s and {theirs:.0f} s: {theirs / ours:.2f}×")


def interrupt(bench, options):
    rig, link = _behind_a_link(bench)
    source = random_file(rig.folder / "source", 8)
    send, recv = _file_commands(source, rig.out)
    print("From Ctrl-C in a stalled transfer to the exit")
    for name, command in (("send", send), ("recv", recv)):
        link.stall_after = 3 * MIB
        link.stalled.clear()
        process = rig.shell.start(*command)
        require(link.stalled.wait(60), "the transfer never stalled")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        bench.judge(name, seconds(process.wait), " s", at_most=1)
        link.stall_after = None
        rig.shell.run("--as", "alice", "sync")


def _tls_seconds(chunk, count):
    """CPU for both ends of one connection."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    server = certificate.server_context(certificate.generate())

    def move(plain, context):
        tls = TlsSocket(plain, context, server=context is server)
        frames = VettedConnection(tls, message.MSG_INVOKE, 60)
        frames.shake_hands()
        buffer = memoryview(bytearray(len(chunk)))
        for _ in range(count):
            if context is server:
                frames.send_chunk(chunk)
            else:
                frames.read_chunk(buffer)

    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        socket.create_connection(listening.getsockname()) as near,
        listening.accept()[0] as far,
        ThreadPoolExecutor(2) as pool,
    ):
        started = time.process_time()
        list(pool.map(move, (near, far), (client, server)))
    return time.process_time() - started


def floor(bench, options):
    key, chunk, count = os.urandom(32), os.urandom(MIB), 128
    costs = {
        "EAX": seconds(lambda: all(symmetric.encrypt(key, chunk, b"") for _ in range(count))),
        "BLAKE3": seconds(lambda: all(blake3(chunk).digest() for _ in range(count))),
        "TLS at both ends": _tls_seconds(chunk, count),
    }
    print("A MiB costs", ", ".join(f"{1e3 * s / count:.2f} ms of {n}" for n, s in costs.items()))
    # The sender hashes twice: once for the offer, and once for the nonces.
    total = (2 * sum(costs.values()) + costs["BLAKE3"]) / count * options.mebibytes
    print(f"  {options.mebibytes} MiB up and down need {total:.1f} s of CPU for these alone")
