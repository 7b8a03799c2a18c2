from ecmsg.client.sync.paging import read_all
from ecmsg.protocol.calls import MAX_BATCH

NAMES = [f"{number:04}" for number in range(2 * MAX_BATCH)]


def test_every_page_is_read():
    def page_after(after):
        return [name for name in NAMES if name > (after or "")][:MAX_BATCH]

    assert read_all(page_after, str) == NAMES


def test_a_relay_that_repeats_a_page_does_not_keep_us():
    assert len(read_all(lambda after: NAMES[:MAX_BATCH], str)) == 2 * MAX_BATCH


def test_a_list_that_never_ends_is_read_up_to_a_limit():
    def page_after(after):
        return [f"{int(after or 0) + 1 + number:08}" for number in range(MAX_BATCH)]

    assert len(read_all(page_after, str, limit=3 * MAX_BATCH)) == 3 * MAX_BATCH
