"""Timing side channels: the leak in double-and-add, and the cures.

    python analysis/timing.py --quick

This is `ecmsg analyze timing`, with the same options. The study itself is in `studies/`.
"""

if __name__ == "__main__":
    try:
        from ecmsg.analysis.frame.registry import run_as_script
    except ModuleNotFoundError:
        raise SystemExit(
            "error: this Python has no ecmsg\n"
            "hint: in the project's folder, run: python3 -m venv .venv && . .venv/bin/activate "
            "&& pip install -e '.[analysis]'"
        ) from None
    run_as_script("timing")
