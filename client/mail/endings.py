"""Remember which tokens, shares and requests were revoked, since a restored relay forgets it."""

from ecmsg.client.store import Transaction
from ecmsg.protocol.facts import ENDED, Ending


def note(tx: Transaction, id_: bytes, ending: Ending) -> None:
    # All have one version, so nothing reopens one, and an ending with `discard` beats one without.
    tx.facts.put(ENDED.fact(1, ending, id_.hex()))


def find(tx: Transaction, id_: bytes) -> Ending | None:
    return tx.facts.value(ENDED, id_.hex())


def forget(tx: Transaction, before: float) -> None:
    for subject in tx.facts.subjects(ENDED):
        ending = tx.facts.value(ENDED, subject)
        if ending and ending.expires is not None and ending.expires < before:
            tx.facts.delete(ENDED, subject)
