"""`ecmsg key`: the curve library on key files, with OpenSSL's defaults."""

import base64
import contextlib
import hashlib
import os
import sys
from pathlib import Path
from typing import BinaryIO, Literal

import click

from ecmsg.cli.shared import output
from ecmsg.cli.shared.options import given_passphrase, json_option
from ecmsg.curves import PrivateKey, PublicKey, Signature, get_curve
from ecmsg.curves.hashes import HASHES, hash_name
from ecmsg.curves.keys import load_key
from ecmsg.curves.x25519 import X25519PrivateKey, X25519PublicKey
from ecmsg.errors import InvalidInput, InvalidKey, WrongPassphrase

_MAX_SIGNATURE_FILE = 4096
_STDIO = Path("-")

_path = click.Path(path_type=Path, allow_dash=True, readable=False)
_key_argument = click.argument("key_file", metavar="KEY", type=_path)
_out_option = click.option("-o", "--out", type=_path, default="-", help="Write to this new file.")
_force_option = click.option("-f", "--force", is_flag=True, help="Replace the file if it exists.")
_der_option = click.option("--der", is_flag=True, help="Write DER instead of PEM.")
_hash_option = click.option(
    "--hash", default="sha256", show_default=True, metavar="NAME", help=f"{', '.join(HASHES)}."
)
_passphrase_option = click.option(
    "--passphrase-file",
    type=click.Path(path_type=Path, readable=False),
    help="Its first line is the passphrase. Otherwise ECMSG_PASSPHRASE, or a prompt.",
)


@click.group()
def key() -> None:
    """Make keys, sign, verify and agree on secrets, with PEM and DER files."""


@key.command()
@click.option("--curve", default="P-256", show_default=True, help="A named curve, or X25519.")
@click.option(
    "--format",
    type=click.Choice(["pkcs8", "sec1"], case_sensitive=False),
    default="pkcs8",
    show_default=True,
    help="The private key's structure.",
)
@click.option("--encrypt", is_flag=True, help="Protect the key with a passphrase.")
@_passphrase_option
@_der_option
@_out_option
@_force_option
def generate(
    curve: str,
    format: Literal["pkcs8", "sec1"],
    encrypt: bool,
    passphrase_file: Path | None,
    der: bool,
    out: Path,
    force: bool,
) -> None:
    """Make a private key."""
    is_x25519 = curve.strip().lower().replace("-", "") == "x25519"
    private = X25519PrivateKey.random() if is_x25519 else PrivateKey.generate(get_curve(curve))
    passphrase = _new_passphrase(passphrase_file) if encrypt or passphrase_file else None
    data = private.export("der" if der else "pem", format=format, passphrase=passphrase)
    _write(data, out, force, secret=True)


@key.command()
@_key_argument
@click.option("--compressed", is_flag=True, help="Store x and one bit of y.")
@_passphrase_option
@_der_option
@_out_option
@_force_option
@json_option
def public(
    key_file: Path,
    compressed: bool,
    passphrase_file: Path | None,
    der: bool,
    out: Path,
    force: bool,
    as_json: bool,
) -> None:
    """Write the public half of KEY."""
    half = _load_public(key_file, passphrase_file)
    if out != _STDIO or not as_json:
        _write(half.export("der" if der else "pem", compressed=compressed), out, force)
    if as_json:
        digits = 2 * half.curve.field_bytes
        x, y = f"{half.x:0{digits}x}", f"{half.y:0{digits}x}"
        output.show_json({"curve": _kind(half), "x": x, "y": y, "pem": half.export().decode()})


@key.command()
@_key_argument
@click.argument("file", type=_path, default="-")
@_hash_option
@click.option("--deterministic", is_flag=True, help="Use RFC 6979's nonce, without randomness.")
@_passphrase_option
@_out_option
@_force_option
@json_option
def sign(
    key_file: Path,
    file: Path,
    hash: str,
    deterministic: bool,
    passphrase_file: Path | None,
    out: Path,
    force: bool,
    as_json: bool,
) -> None:
    """Sign FILE, or standard input, with the private KEY.

    The signature is DER. A terminal and --json get it in hexadecimal.
    """
    _one_from_stdin(key_file, file)
    private, hash = _load_private(key_file, passphrase_file), hash_name(hash)
    der = private.sign_digest(_digest(file, hash), hash, deterministic=deterministic).to_der()
    if out != _STDIO or not (as_json or sys.stdout.isatty()):
        _write(der, out, force)
    elif not as_json:
        output.show(der.hex())
    if as_json:
        output.show_json({"curve": private.curve.name, "hash": hash, "signature": der.hex()})


@key.command()
@_key_argument
@click.argument("file", type=_path)
@click.argument("signature", type=_path)
@_hash_option
@_passphrase_option
@json_option
def verify(
    key_file: Path,
    file: Path,
    signature: Path,
    hash: str,
    passphrase_file: Path | None,
    as_json: bool,
) -> None:
    """Check that KEY made the SIGNATURE of FILE.

    The signature file holds DER, as it is or in hexadecimal or Base64.
    """
    _one_from_stdin(key_file, file, signature)
    signer, hash = _load_public(key_file, passphrase_file), hash_name(hash)
    signer.verify_digest(_load_signature(signature), _digest(file, hash), hash)
    if as_json:
        output.show_json({"valid": True, "curve": signer.curve.name, "hash": hash})
    else:
        output.show(f"The signature is valid ({signer.curve.name}, {hash}).")


@key.command()
@_key_argument
@click.argument("peer", type=_path)
@_passphrase_option
@_out_option
@_force_option
@json_option
def derive(
    key_file: Path, peer: Path, passphrase_file: Path | None, out: Path, force: bool, as_json: bool
) -> None:
    """Print the ECDH secret of the private KEY and the public PEER.

    It is printed in hexadecimal; --out writes the bytes. Put it through a KDF before use.
    """
    _one_from_stdin(key_file, peer)
    private, other = _load_private(key_file, passphrase_file), _load_public(peer, passphrase_file)
    if _kind(private) != _kind(other):
        raise InvalidKey(
            f"{key_file} is a {_kind(private)} key, but {peer} is a {_kind(other)} key",
            hint=f"make a matching one with: ecmsg key generate --curve {_kind(other)}",
        )
    secret = private.exchange(other)
    if out != _STDIO:
        _write(secret, out, force, secret=True)
    if as_json:
        result = {"secret": secret.hex()} if out == _STDIO else {"path": str(out)}
        output.show_json({"curve": _kind(private), **result})
    elif out == _STDIO:
        output.show(secret.hex())


def _kind(loaded: PrivateKey | PublicKey) -> str:
    return "X25519" if isinstance(loaded, X25519PrivateKey | X25519PublicKey) else loaded.curve.name


def _one_from_stdin(*paths: Path) -> None:
    if paths.count(_STDIO) > 1:
        raise click.UsageError("Only one input can come from standard input.")


def _open(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    if path != _STDIO:
        return path.open("rb")
    if sys.stdin is None:
        raise InvalidInput("standard input is closed", hint="name a file instead")
    return contextlib.nullcontext(sys.stdin.buffer)


def _digest(path: Path, hash: str) -> bytes:
    digest = hashlib.new(hash)
    with _open(path) as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


def _load(path: Path, passphrase_file: Path | None) -> PrivateKey | PublicKey:
    # pycryptodome takes a while to import, and `ecmsg --help` imports this module.
    from ecmsg.curves.pem import MAX_FILE_BYTES

    with _open(path) as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    passphrase = given_passphrase(passphrase_file)
    try:
        try:
            return load_key(data, passphrase)
        except WrongPassphrase:
            if passphrase is not None or not output.can_prompt():
                raise
        return load_key(data, output.ask_secret(f"Passphrase for {output.visible(str(path))}"))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}", hint=error.hint, code=error.code) from None


def _load_public(path: Path, passphrase_file: Path | None) -> PublicKey:
    loaded = _load(path, passphrase_file)
    return loaded.public_key if isinstance(loaded, PrivateKey) else loaded


def _load_private(path: Path, passphrase_file: Path | None) -> PrivateKey:
    loaded = _load(path, passphrase_file)
    if not isinstance(loaded, PrivateKey):
        raise InvalidKey(f"{path} is a public key", hint="give your private key file first")
    return loaded


def _load_signature(path: Path) -> Signature:
    from ecmsg.curves.pem import text_of

    with _open(path) as stream:
        data = stream.read(_MAX_SIGNATURE_FILE)
    if b"\x02" not in data:  # The tag of DER's integers, which no text holds.
        text = "".join(text_of(data).split())
        with contextlib.suppress(ValueError):
            data = bytes.fromhex(text) if text.startswith("30") else base64.b64decode(text)
    return Signature.from_der(data)


def _new_passphrase(passphrase_file: Path | None) -> str:
    if passphrase := given_passphrase(passphrase_file):
        return passphrase
    if not output.can_prompt():
        raise InvalidInput(
            "there is no passphrase to encrypt the key with",
            hint="give it with --passphrase-file or ECMSG_PASSPHRASE",
        )
    return output.ask_secret("New passphrase", confirm=True)


def _write(data: bytes, out: Path, force: bool, *, secret: bool = False) -> None:
    if out == _STDIO:
        if sys.stdout.isatty() and not data.startswith(b"-----BEGIN"):
            raise InvalidInput("DER is not for a terminal", hint="name a file with --out")
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if force else os.O_EXCL)
    try:
        descriptor = os.open(out, flags, 0o600 if secret else 0o666)
    except FileExistsError:
        raise InvalidInput(
            f"{out} already exists", hint="choose another name, or replace it with --force"
        ) from None
    with os.fdopen(descriptor, "wb") as stream:
        if secret and out.is_file():
            os.fchmod(descriptor, 0o600)  # A replaced file would keep its old mode.
        stream.write(data)
    output.note(f"Wrote {out}.")
