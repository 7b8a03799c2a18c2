"""Recognise a variable's name that a shell or a CI system has left in place of its value."""

import re

_FORMS = r"\$\([\w.]+\)|\$\{[\w.]+\}|\$\{\{[\w. ]+\}\}|\$(env:)?[A-Z_]+|%[A-Z_]+%"
HINT = "check that the job has that secret, and the quotes around it"


def is_placeholder(text: str) -> bool:
    return bool(re.fullmatch(_FORMS, text.strip()))
