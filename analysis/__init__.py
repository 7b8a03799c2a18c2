"""The studies, and algorithms that exist to be studied. docs/analysis.md is the manual."""

# `python -m ecmsg.analysis.timing` finds each study here too. Code imports them from `studies`.
__path__.append(f"{__path__[0]}/studies")
