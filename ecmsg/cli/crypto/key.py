"""`ecmsg key`: the curve library on key files, with OpenSSL's defaults."""

import base64
import contextlib
import hashlib
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import click

from ecmsg.cli.shared import output
from ecmsg.cli.shared.given_secrets import given_passphrase, new_passphrase, with_given_passphrase
from ecmsg.cli.shared.options import json_option
from ecmsg.curves import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
    PrivateKey,
    PublicKey,
    ed25519,
    get_curve,
    keys,
)
from ecmsg.curves.hashes import HASHES, OTHER_DEFAULT, hash_name, made_with_other_hash
from ecmsg.curves.x25519 import X25519PrivateKey, X25519PublicKey
from ecmsg.errors import InvalidInput, InvalidKey, InvalidSignature, WrongPassphrase

_MAX_SIGNATURE_FILE = 4096
_SHORTEST_SIGNATURE_TEXT = 56  # Binary data all but never holds so many digits and no other ASCII.
_STDIO = Path("-")
# `openssl dgst -hex` writes "EC-SHA2-256(file)= 3045…", and with -r "3045… *file".
_OPENSSL_LABEL = re.compile(r"\A[\w-]+\(.*\)= | \*.*")
# These sign a structure of their own around the data, so no conversion makes them ours.
_OTHER_SIGNATURES = {
    "BEGIN SSH SIGNATURE": ("an OpenSSH", "ssh-keygen -Y verify"),
    "BEGIN PGP ": ("an OpenPGP", "gpg --verify"),
    "BEGIN CMS": ("a CMS", "openssl cms -verify"),
    "BEGIN PKCS7": ("a PKCS #7", "openssl cms -verify"),
    "untrusted comment:": ("a minisign or signify", "minisign -V"),
}

_Private = PrivateKey | Ed25519PrivateKey
_Public = PublicKey | Ed25519PublicKey

_path = click.Path(path_type=Path, allow_dash=True, readable=False)
_key_argument = click.argument("key_file", metavar="KEY", type=_path)
_out_option = click.option("-o", "--out", type=_path, default="-", help="Write to this new file.")
_force_option = click.option("-f", "--force", is_flag=True, help="Replace the file if it exists.")
_der_option = click.option("--der", is_flag=True, help="Write DER instead of PEM.")
_hash_option = click.option(
    "--hash", metavar="NAME", help=f"{', '.join(HASHES)}.  [default: sha256]".replace("_", "-")
)
_passphrase_option = click.option(
    "--passphrase-file",
    type=click.Path(path_type=Path, readable=False),
    help="Its first line is the passphrase. Otherwise ECMSG_PASSPHRASE, or a prompt.",
)


@click.group()
def key() -> None:
    """Make PEM and DER keys, sign, verify and agree on secrets."""


@key.command()
@click.option(
    "--curve", default="P-256", show_default=True, help="A named curve, Ed25519 or X25519."
)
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
    private = _new_key(curve)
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
    encoding: Literal["pem", "der"] = "der" if der else "pem"
    facts = {"curve": _kind(half)}
    if isinstance(half, Ed25519PublicKey):
        data = half.export(encoding)  # It has only the compressed form.
    else:
        data, digits = half.export(encoding, compressed=compressed), 2 * half.curve.field_bytes
        facts |= {"x": f"{half.x:0{digits}x}", "y": f"{half.y:0{digits}x}"}
    if out != _STDIO or not as_json:
        _write(data, out, force)
    if as_json:
        output.show_json(facts | {"raw": half.raw.hex(), "pem": half.export().decode()})


@key.command()
@_key_argument
@click.argument("file", type=_path, default="-")
@_hash_option
@click.option("--deterministic", is_flag=True, help="Use RFC 6979's nonce, without randomness.")
@click.option("--low-s", is_flag=True, help="Keep s at or below n/2, as Bitcoin demands.")
@_passphrase_option
@_out_option
@_force_option
@json_option
def sign(
    key_file: Path,
    file: Path,
    hash: str | None,
    deterministic: bool,
    low_s: bool,
    passphrase_file: Path | None,
    out: Path,
    force: bool,
    as_json: bool,
) -> None:
    """Sign FILE, or standard input, with the private KEY.

    The signature is DER, or Ed25519's 64 bytes. A terminal and --json get it in hexadecimal.
    """
    _one_from_stdin(key_file, file)
    private = _load_private(key_file, passphrase_file)
    hash = _hash_for(private, hash)
    if isinstance(private, Ed25519PrivateKey):
        signature = private.sign(_whole(file))
    else:
        digest = _digests(file, [hash])[hash]
        made = private.sign_digest(digest, hash, deterministic=deterministic, low_s=low_s)
        signature = made.to_der()
    if out != _STDIO or not (as_json or output.to_terminal()):
        _write(signature, out, force)
    elif not as_json:
        output.show(signature.hex())
    if as_json:
        output.show_json({"curve": _kind(private), "hash": hash, "signature": signature.hex()})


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
    hash: str | None,
    passphrase_file: Path | None,
    as_json: bool,
) -> None:
    """Check that KEY made the SIGNATURE of FILE.

    KEY may also be a certificate, which is not checked, or an OpenSSH public key. The signature
    is DER or r and s at fixed width, as it is or in hexadecimal or Base64.
    """
    _one_from_stdin(key_file, file, signature)
    signer = _load_public(key_file, passphrase_file)
    hash = _hash_for(signer, hash)
    if isinstance(signer, Ed25519PublicKey):
        signer.verify(_load_signature(signature), _whole(file))
    else:
        _verify_ecdsa(signer, _load_signature(signature), file, hash)
    if as_json:
        output.show_json({"valid": True, "curve": _kind(signer), "hash": hash})
    else:
        output.show(f"The signature is valid ({_kind(signer)}, {hash}).")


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
    if isinstance(private, Ed25519PrivateKey) or isinstance(other, Ed25519PublicKey):
        raise InvalidKey(
            "an Ed25519 key is for signatures, not key agreement",
            hint="make a key for that with: ecmsg key generate --curve X25519",
        )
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


def _new_key(curve: str) -> _Private:
    match curve.strip().lower().replace("-", ""):
        case "ed25519":
            return Ed25519PrivateKey.generate()
        case "x25519":
            return X25519PrivateKey.random()
        case _:
            return PrivateKey.generate(get_curve(curve))


def _hash_for(loaded: _Private | _Public, given: str | None) -> str:
    if _kind(loaded) != "Ed25519":
        return hash_name("sha256" if given is None else given)
    if given is not None and hash_name(given) != "sha512":
        raise InvalidInput("Ed25519 always hashes with SHA-512", hint="leave out --hash")
    return "sha512"


def _verify_ecdsa(signer: PublicKey, signature: bytes, file: Path, hash: str) -> None:
    other = OTHER_DEFAULT.get(hash)
    read_once = file == _STDIO or not file.is_file()
    digests = _digests(file, [hash, other] if other and read_once else [hash])
    try:
        signer.verify_digest(signature, digests[hash], hash)
    except InvalidSignature as mismatch:
        if other is None:
            raise
        digest = digests.get(other) or _digests(file, [other])[other]
        try:
            signer.verify_digest(signature, digest, other)
        except InvalidSignature:
            raise mismatch from None
        raise made_with_other_hash(hash, f"--hash {other}") from None


def _kind(loaded: _Private | _Public) -> str:
    if isinstance(loaded, Ed25519PrivateKey | Ed25519PublicKey):
        return "Ed25519"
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


def _whole(path: Path) -> bytes:
    """Ed25519 hashes its data twice, and data that changed in between would give away the key."""
    with _open(path) as stream:
        return stream.read()


def _digests(path: Path, hashes: list[str]) -> dict[str, bytes]:
    running = {name: hashlib.new(name) for name in hashes}
    with _open(path) as stream:
        while chunk := stream.read(1 << 20):
            for digest in running.values():
                digest.update(chunk)
    return {name: digest.digest() for name, digest in running.items()}


def _load(
    path: Path, passphrase_file: Path | None, *, prefer_private: bool = False
) -> _Private | _Public:
    # pycryptodome takes a while to import, and `ecmsg --help` imports this module.
    from ecmsg.curves.keyfiles import read
    from ecmsg.curves.pem import MAX_FILE_BYTES

    with _open(path) as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    passphrase = given_passphrase(passphrase_file)
    unlock = partial(read, data, prefer_private=prefer_private)
    try:
        try:
            stored = with_given_passphrase(unlock, passphrase_file)
        except WrongPassphrase:
            if passphrase is not None or not output.can_prompt():
                raise
            stored = unlock(output.ask_secret(f"Passphrase for {output.visible(str(path))}"))
        return ed25519.key_from(stored) if stored.kind == "Ed25519" else keys.key_from(stored)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}", hint=error.hint, code=error.code) from None


def _load_public(path: Path, passphrase_file: Path | None) -> _Public:
    loaded = _load(path, passphrase_file)
    return loaded.public_key if isinstance(loaded, _Private) else loaded


def _load_private(path: Path, passphrase_file: Path | None) -> _Private:
    loaded = _load(path, passphrase_file, prefer_private=True)
    if not isinstance(loaded, _Private):
        raise InvalidKey(f"{path} is a public key", hint="give your private key file first")
    return loaded


def _load_signature(path: Path) -> bytes:
    from ecmsg.curves.pem import text_of

    with _open(path) as stream:
        data = stream.read(_MAX_SIGNATURE_FILE)
    if not data:
        raise InvalidSignature(f"{path} is empty", hint="check the command that was to write it")
    text = text_of(data).strip()
    for mark, (kind, command) in _OTHER_SIGNATURES.items():
        if mark in text:
            raise InvalidSignature(
                f"{path} is {kind} signature, which ecmsg does not read",
                hint=f"check it with: {command}",
            )
    text = "".join(_OPENSSL_LABEL.sub("", text).replace(":", "").split()).strip("\"'")
    if len(text) >= _SHORTEST_SIGNATURE_TEXT:
        for decode in (bytes.fromhex, partial(base64.b64decode, validate=True)):
            with contextlib.suppress(ValueError):
                return decode(text)
    return data


def _new_passphrase(passphrase_file: Path | None) -> str:
    from ecmsg.protocol.vault import refuse_temporary

    if passphrase := new_passphrase(passphrase_file):
        refuse_temporary(passphrase)
        return passphrase
    if not output.can_prompt():
        raise InvalidInput(
            "there is no passphrase to encrypt the key with",
            hint="give it with --passphrase-file or ECMSG_PASSPHRASE",
        )
    return output.ask_secret("New passphrase", confirm=True)


def _write(data: bytes, out: Path, force: bool, *, secret: bool = False) -> None:
    if out == _STDIO:
        if output.to_terminal() and not data.startswith(b"-----BEGIN"):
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
        if secret and out.is_file() and hasattr(os, "fchmod"):  # Windows has no such modes.
            os.fchmod(descriptor, 0o600)  # A replaced file would keep its old mode.
        stream.write(data)
    output.note(f"Wrote {out}.")
