"""Every error that ecmsg raises on purpose. Each says what happened and what to do next."""


class EcmsgError(Exception):
    """`str(error)` is the cause, `hint` the next step, and `code` a stable name for scripts."""

    code = "error"
    exit_code = 1

    def __init__(self, message: str, *, hint: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint
        if code is not None:
            self.code = code


class InvalidInput(EcmsgError):
    """Something that the user typed or supplied cannot be used."""

    code = "invalid_input"


class InvalidCurve(InvalidInput):
    code = "invalid_curve"


class InvalidPoint(InvalidInput):
    code = "invalid_point"


class InvalidKey(InvalidInput):
    code = "invalid_key"


class InvalidSignature(InvalidInput):
    code = "invalid_signature"


class WrongPassphrase(InvalidInput):
    code = "wrong_passphrase"
