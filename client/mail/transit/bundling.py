"""Decide which copies share an envelope. What is queued for one device leaves together."""

from collections import Counter
from collections.abc import Container

from ecmsg.client.store import Copy
from ecmsg.protocol.content import MAX_CONTENTS

# Beyond this a signature costs little beside the bytes, and a loss would repeat too much.
_LARGEST_BUNDLE = 2**16


def bundles(copies: list[Copy], singly: Container[bytes]) -> list[list[Copy]]:
    """Group the copies by envelope, in each device's order. Those of `singly` share none.

    A bundle whose first copy has no `wire` is yet to be sealed.
    """
    _drop_outdated_envelopes(copies, singly)
    found: list[list[Copy]] = []
    sealed: dict[bytes, list[Copy]] = {}
    # For each device, the bundle that its next copy may join, and that bundle's size.
    filling: dict[bytes, tuple[list[Copy], int]] = {}
    for copy in copies:
        bundle, size = filling.pop(copy.device, ([], 0))
        if copy.envelope_id:
            bundle = sealed.setdefault(copy.envelope_id, [])
        elif copy.content is None or copy.blob or copy.device in singly:
            bundle = []  # A parcel claims one blob, and the relay is asked after each by itself.
        else:
            if len(bundle) == MAX_CONTENTS or size + len(copy.content) > _LARGEST_BUNDLE:
                bundle, size = [], 0
            filling[copy.device] = bundle, size + len(copy.content)
        if not bundle:
            found.append(bundle)
        bundle.append(copy)
    return found


def _drop_outdated_envelopes(copies: list[Copy], singly: Container[bytes]) -> None:
    """An envelope must not go once one of its copies was cancelled, changed or erased."""
    present = Counter(copy.envelope_id for copy in copies)
    usable = {
        copy.envelope_id
        for copy in copies
        if copy.wire
        and copy.weight == present[copy.envelope_id]
        and (copy.weight == 1 or copy.device not in singly)
    }
    for copy in copies:
        if copy.envelope_id not in usable:
            copy.envelope_id = copy.wire = None
