"""Mentions, searching, links and emoji, in the scripts that people write."""

import pytest

from ecmsg import words
from ecmsg.cli.chat import markup
from ecmsg.cli.shared import typed_text

URL = "https://x.example/1"


@pytest.mark.parametrize(
    "text",
    [
        *(
            "@bobさん、確認お願いします",
            "请@bob看一下",
            "@bob님 안녕",
            "ขอบคุณ@bobครับ",
            "＠bob これ",
        ),
        *("@alice/@bob look", "@bob/@alice", "done.@Bob, see", "(@bob)", "@bob's", "ask @bob."),
        *("@bob...are you there", "@bob..hello", "@bob--look", "@bob.-x", "@bob…look", "@bob...é"),
        *("@alice...@bob", "@bob...café"),
    ],
)
def test_a_mention_needs_no_space_around_it(text):
    assert words.mentions(text, "bob")
    [(line, _)] = markup.lines(text, "bob")
    marked = [text[span.start + 1 : span.end] for span in line.spans if "reverse" in span.style]
    assert [name.lower() for name in marked] == ["bob"]


@pytest.mark.parametrize(
    "text",
    [
        *("me@bob", "josé@bob", "@bobby", "@bobé", "@bob.example", "@bob@x.example", "bob"),
        *("https://x.example/@bob", "@bob.x@x.example", "@bob\u0301"),
    ],
)
def test_an_address_or_a_longer_name_is_no_mention(text):
    assert not words.mentions(text, "bob")


def test_search_ignores_what_a_keyboard_lacks_but_not_what_makes_another_word(relay):
    found = {
        "don't": "I don’t know",
        "won’t": "it won't",
        "lodz": "Łódź",
        "soren": "Søren",
        "1-2": "1–2",
        "oeuvre": "Œuvre",
        "ежик": "Ёжик",
        "كتب": "كَتَبَ",
        "שלום": "שָׁלוֹם",
        "かぎ": "かき\u3099",
        "かき": "かき",
        "ﾊﾟﾝ": "パン",
        "ハン": "ハン",
        "하": "하나",
        "мой": "мой",
        "мои": "мои",
        "ไม่": "ไม่",
        "ไม้": "ไม้",
        "한": "한국",
        "donau": "Do\u00adnau",
        "οδος": "ΟΔΌΣ",
        "❤ u": "❤\ufe0f U",
    }
    alice = relay.register("alice")
    alice.send_many("alice", list(found.values()))
    results = {typed: [m.text for m in alice.history(search=typed)] for typed in found}
    assert results == {typed: [text] for typed, text in found.items()}


@pytest.mark.parametrize(
    "around",
    [
        "请看 {}。",
        "请看{}，然后",
        "「{}」を",
        "«{}»",
        "“{}”",
        "{}…",
        "{}👍",
        "**{}**.",
        "`{}`",
        "a={}",
    ],
)
def test_a_link_ends_where_the_sentence_goes_on(around):
    assert markup.links(around.format(URL)) == [(around.index("{"), URL)]


def test_brackets_belong_to_a_link_only_in_pairs():
    assert markup.links(f"[{URL}]({URL})") == [(1, URL), (len(URL) + 3, URL)]
    assert markup.links(f"({URL}_(a))") == [(1, f"{URL}_(a)")]


@pytest.mark.parametrize(
    "text", ["https://аpple.example", "https://www.über.example", f"{URL}/北京", f"{URL}/A–B"]
)
def test_no_part_of_an_address_outside_ascii_becomes_a_link(text):
    assert markup.links(text) == []


def test_an_emoji_is_one_reaction_however_it_is_spelt(relay):
    alice, bob = relay.register("alice"), relay.register("bob")
    sent = alice.send("bob", "hello")
    relay.read(bob)
    bob.react(sent.id, "❤")  # As earlier releases send `heart`.
    alice.sync()
    assert alice.react(sent.id, "❤\ufe0f").reactions == {"❤\ufe0f": ["alice", "bob"]}


def test_emoji_go_by_their_usual_names():
    meant = {":thinking:": "🤔", "heart": "❤\ufe0f", "‼": "‼\ufe0f", "Melting Face": "🫠"}
    meant |= {"+1": "👍", "umbrella": "☂\ufe0f", "no such": "no such", "🇩🇪": "🇩🇪"}
    assert {typed: typed_text.emoji(typed) for typed in meant} == meant
