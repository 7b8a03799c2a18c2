"""What programs write for a terminal is readable, and none of it is obeyed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg import words
from ecmsg.escaping import UNSAFE, visible
from ecmsg.terminal_text import plain, styled_lines

PIECES = [
    *("\x1b", "[", "]", "m", "31", ";", "8", "K", "\r", "\n", "\x08", "\x07", "\x9b", "\u202e"),
    *("word", " ", "5%", "\x1b[", "\x1b[8m", "\x1b[41m", "\x1b[2K", "\x1b[A", "\x1b]8;;"),
]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[31mFAILED\x1b[0m", "FAILED"),
        ("\x1b[01;31m\x1b[Kgrep\x1b[m\x1b[K, \x1b[1mtput\x1b(B\x1b[m", "grep, tput"),
        ("10%\r60%\r100%, done\r\nnext\r\n", "100%, done\nnext\n"),
        ("\x1b[?25l\x1b[2K\x1b[1Gget 1 %\x1b[2K\x1b[1Gget 2 %\r   \r\x1b[?25h", "get 2 %"),
        ("N\x08NO\x08O _\x08w_\x08ay", "NO way"),
        ("\x1b]8;;https://a.example\x1b\\b.example\x1b]8;;\x1b\\", "b.example (https://a.example)"),
        # No word is lost to what would have covered it.
        ("pay 100\rpay 5", "pay 100\npay 5"),
        ("fee 90%\rtax 5%", "fee 90%\ntax 5%"),
        ("yes\n\x1b[1A\x1b[2Kno", "yes\nno"),
        ("\x1b[8mconcealed", "concealed"),
        ("no\x08\x08ok \x1b[2J\x1b]0;title\x07", "no\x08\x08ok \x1b[2J\x1b]0;title\x07"),
    ],
)
def test_what_is_shown(written, shown):
    assert plain(written) == shown


@pytest.mark.parametrize(
    ("codes", "style"),
    [
        *((codes, "color(1)") for codes in ("31", "91", "38;5;196", "38;2;255;0;0", "31;41")),
        ("1;4;32", "bold underline color(2)"),
        *((codes, None) for codes in ("2;5;7;8;9", "30", "37", "90", "97", "38;2;1;1;1", "44")),
    ],
)
def test_only_a_style_that_stays_legible_is_kept(codes, style):
    lines = styled_lines(f"\x1b[{codes}mone\ntwo")
    assert [[str(span.style) for span in line.spans] for line in lines] == [
        [style] * bool(style)
    ] * 2


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_no_control_is_left_and_colours_change_no_letter(text):
    lines = [line.plain for line in styled_lines(text)]
    assert lines == [visible(line) for line in plain(text).split("\n")]
    assert not UNSAFE.search("".join(lines))
    assert "\r" not in plain(text)


def test_a_name_in_colour_is_mentioned():
    assert words.mentions("\x1b[1m@ana\x1b[0m look", "ana")
