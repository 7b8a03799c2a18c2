import pytest

from ecmsg.errors import InvalidInput
from ecmsg.quantities import count_text, duration_text, parse_duration, parse_size, size_text


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("512b", 512),
        ("1k", 1024),
        ("2G", 2**31),
        (" 2 gib\r\n", 2**31),
        ("2GB", 2 * 10**9),
        ("1.5MiB", 3 * 2**19),
        ("999999999999999T", 2**53),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h 30m", 5400), ("7 Days", 604800), ("1.5hrs", 5400), ("2w", 1209600)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "-1m", "m", "1e9", "nan", "1 moon", "٣m", "9" * 5000 + "m"])
def test_what_is_no_quantity_gets_an_example(parse, text):
    with pytest.raises(InvalidInput) as caught:
        parse(text)
    assert "like" in caught.value.hint


def test_a_duration_needs_its_unit():
    with pytest.raises(InvalidInput):
        parse_duration("30")


def test_quantities_in_words():
    sizes = [size_text(size) for size in (1023, 1024, 2**34, 2**41)]
    assert sizes == ["1023 B", "1.0 KiB", "16.0 GiB", "2.0 TiB"]
    durations = [duration_text(seconds) for seconds in (1, 90, 3600, 604800)]
    assert durations == ["1 second", "90 seconds", "1 hour", "7 days"]
    assert count_text(10_000, "file") == "10,000 files"
