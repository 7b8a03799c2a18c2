"""The keys of removed and unregistered accounts.

A backup may be older than a ban. So devices keep each ban with a proof, which comes from the
relay's private key and so outlives any restore, and hand back those that the relay has lost.
"""

import hmac
import secrets

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import ID_SIZE, labelled
from ecmsg.server.database import Reader, Transaction, set_setting
from ecmsg.server.relay import Caller, Relay


def add(tx: Transaction, fingerprint: bytes) -> None:
    tx.query("INSERT INTO banned VALUES (?) ON CONFLICT DO NOTHING", fingerprint)
    set_setting(tx, "bans", secrets.token_bytes(6))


def has(reader: Reader, fingerprint: bytes) -> bool:
    return bool(reader.query("SELECT 1 FROM banned WHERE fingerprint = ?", fingerprint))


def refuse_if_banned(reader: Reader, fingerprint: bytes) -> None:
    if has(reader, fingerprint):
        raise Refused(
            "its operator removed this account, or it was unregistered", code="account_removed"
        )


def mark(reader: Reader) -> int:
    """Return a number that changes with the list. After a restore, a count alone could recur."""
    sql = "SELECT COUNT(*), (SELECT value FROM settings WHERE name = 'bans') FROM banned"
    [(count, random)] = reader.query(sql)
    return int(count) + int.from_bytes(random or b"")


def listed(relay: Relay, caller: Caller, call: calls.ListBans) -> calls.Bans:
    sql = "SELECT fingerprint FROM banned WHERE fingerprint > ? ORDER BY fingerprint LIMIT ?"
    rows = relay.database.query(sql, call.after or b"", calls.MAX_BATCH)
    secret = _secret(relay.database)
    return calls.Bans([calls.Ban(key, _proof(secret, key)) for (key,) in rows])


def forgotten(reader: Reader, bans: list[calls.Ban]) -> list[bytes]:
    """Return the keys of those bans that this relay has made, and does not have."""
    secret = _secret(reader)
    own = (ban for ban in bans if hmac.compare_digest(ban.proof, _proof(secret, ban.fingerprint)))
    return sorted(key for key in {ban.fingerprint for ban in own} if not has(reader, key))


def _secret(reader: Reader) -> bytes:
    [(private_pem,)] = reader.query("SELECT value FROM settings WHERE name = 'certificate'")
    return bytes(private_pem)


def _proof(secret: bytes, fingerprint: bytes) -> bytes:
    return hmac.digest(secret, labelled("ban", fingerprint), "sha256")[:ID_SIZE]
