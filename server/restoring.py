"""What must not work again when a relay is restored from a backup that may be out of date.

Accounts, tokens, requests and accounts' invitations are left alone, since devices end them again as
they log in. Nobody keeps such a record of a share's downloads or of the operator's invitations, so
those all end here.
"""

import time
from typing import NamedTuple

from ecmsg.server import invitations, prekeys, shares
from ecmsg.server.database import Transaction


class Ended(NamedTuple):
    shares: int = 0
    invitations: int = 0


def end_what_may_be_spent(tx: Transaction) -> Ended:
    prekeys.forget_those_that_may_be_erased(tx, time.time())
    return Ended(shares.forget_usable(tx), invitations.revoke_the_operators(tx, time.time()))
