"""The record of a large account: its size, what a change costs, and how long a recovery takes.

    python -m benchmarks.record [--contacts N] [--groups N] [--members N]

Every contact has an account and a prekey, and stays offline. The relay runs in this process, and
times are the CPU time of the client's own thread.
"""

import argparse
import random
import secrets
import time
from collections import Counter
from contextlib import closing, contextmanager
from statistics import mean, median
from unittest.mock import patch

from benchmarks.rig import require, scratch_folder
from ecmsg.client.mail.groups import membership
from ecmsg.client.mail.people import trust
from ecmsg.client.sync import loop
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.handshake import LocalDevice, OwnPrekey
from ecmsg.protocol.roster import Role, Roster, Seat
from ecmsg.quantities import size_text
from ecmsg.transport.dialer import Connection
from tests.server.devices import RawDevice
from tests.support.record import pages
from tests.support.world import World

CHANGES = 100


def new_contact(world, name):
    device = RawDevice(name).join(world.node.address)
    prekey = OwnPrekey.generate(
        LocalDevice(device.profile, device.id, device.key), last_resort=True
    )
    device.call(calls.Restock([calls.StockedPrekey(prekey.id, True, encode(prekey.signed))]))
    device.connection.close()
    return device.profile


def fill(account, profiles, options):
    rng = random.Random(0)
    with account._store.write() as tx:
        for profile in profiles:
            trust.learn(tx, profile)
        for number in range(options.groups):
            cards = [profile.card for profile in rng.sample(profiles, options.members - 1)]
            seats = [Seat(card.name, card.fingerprint, 1, Role.MEMBER) for card in cards]
            seats.append(Seat(tx.name, tx.card.fingerprint, 1, Role.ADMIN))
            roster = Roster(tx.card.fingerprint, secrets.token_bytes(16), f"group{number}", seats)
            membership.add(tx, roster.title, roster.merged([]))


@contextmanager
def measured():
    """Yield a counter, which gets the block's `seconds` and the `bytes` of the pages it wrote."""
    cost, real_start, began = Counter(), Connection.start, time.thread_time()

    def start(connection, request, *more):
        cost["bytes"] += len(request.page) if isinstance(request, calls.WriteRecord) else 0
        return real_start(connection, request, *more)

    with patch.object(Connection, "start", start):
        yield cost
    cost["seconds"] = time.thread_time() - began


def cost_of(work, *arguments):
    with measured() as cost:
        work(*arguments)
    return cost


def time_recovery(world, code):
    """Return the account, the seconds until it had read its record, and those until its end."""
    began, moments, real_send_out = time.thread_time(), [], loop.send_out

    def send_out(*arguments, **options):
        moments.append(time.thread_time() - began)
        return real_send_out(*arguments, **options)

    with patch.object(loop, "send_out", send_out):
        account = world.recover(code, "recovered")
    return account, moments[0], time.thread_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--contacts", type=int, default=1000)
    parser.add_argument("--groups", type=int, default=100)
    parser.add_argument("--members", type=int, default=20)
    options = parser.parse_args()
    with scratch_folder() as folder, closing(World(folder)) as world:
        alice = world.register("alice")
        profiles = [new_contact(world, f"contact{n}") for n in range(options.contacts)]
        fill(alice, profiles, options)
        world.sql("DELETE FROM record_pages")
        whole = cost_of(alice.sync)
        idle = [cost_of(alice.sync)["seconds"] for _ in range(CHANGES)]
        changes = [cost_of(alice.block, f"pest{n}") for n in range(CHANGES)]
        count = len(pages(world))
        recovered, until_read, in_all = time_recovery(world, alice.recovery_code())
        known = len(recovered.contacts()), len(recovered.groups())
        require(known == (options.contacts, options.groups), f"the recovery knows {known}")
    print(f"The whole record: {size_text(whole['bytes'])}, written in {whole['seconds']:.2f} s")
    print(f"An exchange with no change: {median(idle) * 1000:.1f} ms")
    for title, average in ("A block", median), ("A block, with its share of compaction", mean):
        size, seconds = (average(cost[key] for cost in changes) for key in ("bytes", "seconds"))
        print(f"{title}: {size_text(size)}, {seconds * 1000:.1f} ms")
    print(f"A recovery: {until_read:.2f} s until it has read {count} pages")
    print(f"A recovery: {in_all:.2f} s until it has also written to every contact")


if __name__ == "__main__":
    main()
