"""An account's signature makes a token only of a name under its own."""

import pytest

from ecmsg.curves import get_curve
from ecmsg.protocol.address import Address
from ecmsg.protocol.identity import DEFAULT_CURVE, Profile, new_identity
from ecmsg.protocol.tokens import TokenCode


@pytest.mark.parametrize(
    ("name", "is_hers"),
    [("alice.ci", True), ("bob.ci", False), ("bob", False), ("alice", False), ("alice2.ci", False)],
)
def test_a_tokens_name_begins_with_its_owners(name, is_hers):
    alice, _, identity = new_identity("alice", get_curve(DEFAULT_CURVE))
    code = TokenCode.issue(Address("localhost", 1, bytes(32)), alice.card, identity, name, [], 1)
    assert Profile.verify(code.profile).token_owner() == (alice.card if is_hers else None)
