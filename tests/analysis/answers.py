import re


def answer_of(drawn):
    """Return a study's answer, having checked that it has one, of one sentence."""
    (answer,) = (text for text in drawn.headlines if "timing is unsound" not in text)
    assert answer.endswith(".")
    assert not re.search(r"\. [A-Z]", answer)
    return answer
