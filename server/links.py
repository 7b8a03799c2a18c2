"""Where a new device leaves its sealed request for the account's first device."""

from ecmsg.errors import Refused
from ecmsg.protocol import calls, linking
from ecmsg.server.database import Transaction
from ecmsg.server.relay import Caller, Relay


def open_link(relay: Relay, caller: Caller, call: calls.OpenLink) -> calls.LinkState:
    """Make the slot if it is new, in place of the account's last one, and show what it holds."""
    sql = "SELECT request FROM links WHERE slot = ? AND name = ?"
    if rows := relay.database.query(sql, call.slot, caller.name):
        return calls.LinkState(rows[0][0])

    def work(tx: Transaction) -> None:
        tx.query("DELETE FROM links WHERE name = ?", caller.name)
        tx.query(
            "INSERT INTO links VALUES (?, ?, NULL, ?) ON CONFLICT DO NOTHING",
            *(call.slot, caller.name, relay.clock() + linking.LIFETIME),
        )

    relay.database.write(work)
    return calls.LinkState(None)


def close_link(relay: Relay, caller: Caller, call: calls.CloseLink) -> calls.Done:
    sql = "DELETE FROM links WHERE slot = ? AND name = ?"
    relay.database.write(lambda tx: tx.query(sql, call.slot, caller.name))
    return calls.Done()


def join_link(relay: Relay, peer: str, call: calls.JoinLink) -> calls.CurrentProfile:
    """The first request stays. Its sender asks again until the profile lists it."""

    def find() -> list[tuple[bytes | None, bytes]]:
        return relay.database.query(
            "SELECT request, profile FROM links JOIN accounts USING (name) "
            "WHERE slot = ? AND expires > ?",
            *(call.slot, relay.clock()),
        )

    rows = find()
    if rows and rows[0][0] is None:
        sql = "UPDATE links SET request = ? WHERE slot = ? AND request IS NULL"
        relay.database.write(lambda tx: tx.query(sql, call.request, call.slot))
        rows = find()
    if not rows or rows[0][0] != call.request:
        raise Refused("the link code was used, cancelled or has expired", code="bad_link_code")
    return calls.CurrentProfile(rows[0][1])
