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


class Malformed(InvalidInput):
    """Bytes from elsewhere that break the protocol's format."""

    code = "malformed"


class Undecryptable(InvalidInput):
    """A ciphertext that does not authenticate under any key that we hold."""

    code = "undecryptable"


class NoAccount(EcmsgError):
    code = "no_account"


class MissingExtra(EcmsgError):
    code = "missing_extra"


class WeakCurve(EcmsgError):
    code = "weak_curve"


class KeyChanged(EcmsgError):
    code = "key_changed"
    exit_code = 3

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name}'s identity key has changed, so nothing was sent to {name}",
            hint=f"compare safety numbers in person or by phone (ecmsg verify {name}), "
            f"then run: ecmsg trust {name}",
        )


class WrongPin(EcmsgError):
    code = "wrong_pin"


class Refused(EcmsgError):
    """The relay answered, and said no. `code` says why."""

    code = "refused"


class TryLater(EcmsgError):
    """Nothing is wrong that waiting cannot mend. What was queued stays queued."""

    code = "try_later"
    exit_code = 75


class RelayAway(TryLater):
    code = "relay_away"
