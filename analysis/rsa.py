"""ECC against RSA at equal strength: speed and sizes.

    python analysis/rsa.py --quick

This is `ecmsg analyze rsa`, with the same options. The study itself is in `studies/`.
"""

if __name__ == "__main__":
    try:
        from ecmsg.analysis.frame.registry import run_as_script
    except ModuleNotFoundError:
        raise SystemExit(
            "error: this Python has no ecmsg\nhint: run `pip install .` in the project's folder"
        ) from None
    run_as_script("rsa")
