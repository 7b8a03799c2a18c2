"""Finding words and @names in a text."""

import re
import unicodedata

# Not inside an address, and without the full stop that may end the sentence.
MENTION = re.compile(r"(?<![\w@./-])@([a-z0-9](?:[a-z0-9._-]*[a-z0-9_])?)(?![\w@])", re.IGNORECASE)


def mentions(text: str, name: str) -> bool:
    return "@" in text and any(
        found.lower() == name.rstrip(".-") for found in MENTION.findall(text)
    )


def folded(text: str) -> str:
    """The same whatever the letters' case, accents and composition."""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return "".join(char for char in decomposed if not unicodedata.combining(char))
