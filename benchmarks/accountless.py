"""The parts of `messenger` for tokens, shares and requests."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.payloads import random_file
from benchmarks.relay_load import ratio
from benchmarks.rig import LARGER, Rig, check_and_delete, peak_mib, require, seconds, texts_in_turns
from ecmsg.protocol.roster import MAX_MEMBERS
from tests.support.world import row_counts

RUNS, AT_ONCE = 200, 16
PUT_MEBIBYTES, PUT_ROUNDS = 256, 5
# The tables that have a row for any message, whoever sends it.
PER_MESSAGE = {"messages", "seen", "seen_envelopes"}


def _with_token(rig):
    """Return Bob, and a function that sends him a text from a process with no home."""
    bob, token = rig.register("bob"), rig.register("alice").create_token("ci", ["bob"]).token
    (temporary := rig.folder / "tmp").mkdir()
    nowhere = str(rig.folder / "nowhere")
    env = {"ECMSG_TOKEN": token, "HOME": nowhere, "ECMSG_HOME": nowhere, "TMPDIR": str(temporary)}
    return bob, lambda text: rig.shell.run("send", "bob", text, env=env)


def token_time(bench, options):
    rig, numbers = Rig(bench), itertools.count()
    _, run = _with_token(rig)

    def first_send():
        rig.register(name := f"sender{next(numbers)}").close()
        return seconds(rig.shell.run, "--as", name, "send", "bob", "hello")

    runs, first_sends = texts_in_turns(bench, partial(seconds, run, "hello"), first_send)
    print(f"A token's run: {median(runs):.3f} s, and a first send: {median(first_sends):.3f} s")
    bench.judge("time", ratio(runs, first_sends), "×", at_most=1)


def token_runs(bench, options):
    rig = Rig(bench)
    bob, run = _with_token(rig)
    run("first")
    rig.texts(bob)
    before, texts = row_counts(bob), [f"build {number}" for number in range(RUNS)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        took = seconds(lambda: list(pool.map(run, texts)))
    require(sorted(rig.texts(bob)) == sorted(texts), "texts were lost or doubled, or notices came")
    left = [*(rig.folder / "tmp").iterdir(), *rig.folder.glob("nowhere")]
    require(not left, f"the runs left {left}")
    grown = {table: rows - before[table] for table, rows in row_counts(bob).items()}
    beyond = sum(abs(rows - RUNS * (table in PER_MESSAGE)) for table, rows in grown.items())
    print(f"{RUNS} runs, {AT_ONCE} at a time: all arrived once, with no notice, in {took:.1f} s")
    bench.judge("rows beyond the messages' own", beyond, "", at_most=0)


def put_time(bench, options):
    """Time `put` beside `share`, which has an account and makes the same upload."""
    rig = Rig(bench)
    alice, source = rig.register("alice"), random_file(rig.folder / "source", PUT_MEBIBYTES)

    def put(*what):
        took = seconds(rig.shell.run, "put", alice.request().code, *what)
        for message in alice.receive(out=rig.out):
            if message.path:
                check_and_delete(message.path, source)
        return took

    def share(*what):
        took = seconds(rig.shell.run, "share", *what)
        alice.revoke_share(alice.shares()[0].id)
        return took

    for label, what in (("A text", ["hello"]), (f"{PUT_MEBIBYTES} MiB", ["--file", source])):
        puts, shares = zip(*((put(*what), share(*what)) for _ in range(PUT_ROUNDS)), strict=True)
        print(f"{label}: put {median(puts):.2f} s, and share {median(shares):.2f} s")
        bench.judge(label, ratio(puts, shares), "×", at_most=1.2)


def token_group(bench, options):
    rig = Rig(bench)
    alice = rig.register("alice")
    members = [rig.register(f"member{number}") for number in range(MAX_MEMBERS - 1)]
    alice.create_group("all", [member.name for member in members])
    env = {"ECMSG_TOKEN": alice.create_token("ci", ["+all", "alice"]).token}

    def send(to):
        return seconds(partial(rig.shell.run, "send", to, "alert", env=env))

    send("alice")  # Compiles the bytecode.
    times = [(send("+all"), send("alice")) for _ in range(bench.rounds)]
    counts = {rig.texts(member).count("alert") for member in members}
    require(counts == {bench.rounds}, "a member missed an alert, or got one twice")
    to_all, to_one = map(median, zip(*times, strict=True))
    print(f"A token's run: {to_all:.2f} s to {MAX_MEMBERS} members, and {to_one:.2f} s to one")


def _share_peaks(bench, mebibytes):
    rig = Rig(bench)
    rig.register("alice")
    source, printed = random_file(rig.folder / "source", mebibytes), rig.folder / "printed"
    with printed.open("w") as stream:
        share = peak_mib(rig.shell.start("share", "--file", source, stdout=stream))
    get = peak_mib(rig.shell.start("get", printed.read_text(), "--out", rig.out))
    check_and_delete(rig.out / source.name, source)
    return {"share": share, "get": get}


def share_memory(bench, options):
    _share_peaks(bench, 8)  # Compiling takes memory of its own.
    size, larger_size = options.mebibytes // LARGER, options.mebibytes
    small, large = _share_peaks(bench, size), _share_peaks(bench, larger_size)
    print(f"Peak memory at {size} MiB and at {larger_size} MiB")
    for name in small:
        print(f"  {name}: {small[name]:.0f} and {large[name]:.0f} MiB")
    bench.judge("growth", max(large[name] / small[name] for name in small), "×", at_most=1.1)
