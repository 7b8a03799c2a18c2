"""`ecmsg key`, both ways against the `openssl` command."""

import base64
import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner

from ecmsg.cli.crypto.key import key as key_group
from ecmsg.curves import Signature, get_curve
from ecmsg.curves.named import BRAINPOOL_CURVES
from ecmsg.errors import InvalidInput, InvalidKey, InvalidSignature


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ECMSG_PASSPHRASE", raising=False)
    Path("letter").write_text("Hello, Bob!")


def key(arguments, stdin=None):
    result = CliRunner().invoke(key_group, arguments, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout_bytes


def openssl(arguments):
    if not shutil.which("openssl"):
        pytest.skip("the openssl command is not installed")
    return subprocess.run(["openssl", *arguments.split()], check=True, capture_output=True).stdout


def openssl_secret(own, peer, options=""):
    return openssl(f"pkeyutl -derive -inkey {own} -peerkey {peer} {options}").hex().encode()


@pytest.mark.parametrize(
    "curve",
    [
        *("prime192v1", "secp224r1", "prime256v1", "secp384r1", "secp521r1", "secp256k1"),
        *BRAINPOOL_CURVES,
    ],
)
def test_both_ways_against_openssl(curve):
    key(f"generate --curve {curve} -o ours")
    key("public ours -o ours.pub")
    openssl(f"ecparam -genkey -name {curve} -out theirs")
    openssl("pkey -in theirs -pubout -out theirs.pub")
    assert openssl("pkey -in ours -pubout") == Path("ours.pub").read_bytes()
    assert key("public theirs") == Path("theirs.pub").read_bytes()

    key("sign ours letter -o ours.sig")
    assert b"OK" in openssl("dgst -sha256 -verify ours.pub -signature ours.sig letter")
    openssl("dgst -sha512 -sign theirs -out theirs.sig letter")
    assert b"valid" in key("verify theirs.pub letter theirs.sig --hash SHA-512")
    assert key("derive ours theirs.pub").strip() == openssl_secret("theirs", "ours.pub")


@pytest.mark.parametrize(
    ("curve", "algorithm", "options"),
    [
        ("X25519", "X25519", ""),
        ("B-163", "EC -pkeyopt ec_paramgen_curve:B-163", "-pkeyopt ecdh_cofactor_mode:1"),
    ],
)
def test_other_agreements_against_openssl(curve, algorithm, options):
    try:
        openssl(f"genpkey -algorithm {algorithm} -out theirs")
    except subprocess.CalledProcessError:
        pytest.skip(f"this openssl lacks {curve}")
    key(f"generate --curve {curve} -o ours")
    key("public ours -o ours.pub")
    assert openssl("pkey -in ours -pubout") == Path("ours.pub").read_bytes()
    assert key("derive ours theirs").strip() == openssl_secret("theirs", "ours.pub", options)


def test_ed25519_both_ways_against_openssl():
    key("generate --curve ed25519 -o ours")
    key("public ours -o ours.pub")
    assert openssl("pkey -in ours -pubout") == Path("ours.pub").read_bytes()
    signature = openssl("pkeyutl -sign -rawin -inkey ours -in letter")
    assert key("sign ours letter") == signature
    for text in (signature, signature.hex(), base64.b64encode(signature)):
        assert b"valid (Ed25519" in key("verify ours.pub letter -", stdin=text)
    with pytest.raises(InvalidInput, match="always hashes with SHA-512"):
        key("sign ours letter --hash sha256")
    with pytest.raises(InvalidKey, match="not key agreement"):
        key("derive ours ours.pub")


def test_sha_3_low_s_and_a_certificate_against_openssl():
    key("generate -o key")
    openssl("req -x509 -key key -subj /CN=alice -out certificate")
    openssl("dgst -sha3-256 -sign key -out theirs letter")
    assert b"valid" in key("verify certificate letter theirs --hash sha3-256")
    for _ in range(8):
        key("sign key letter --hash SHA3-256 --low-s -f -o ours")
        assert 2 * Signature.from_der(Path("ours").read_bytes()).s < get_curve("P-256").order
    assert b"OK" in openssl("dgst -sha3-256 -prverify key -signature ours letter")


@pytest.mark.parametrize("file", ["letter", "-"])
def test_a_signature_with_the_librarys_default_hash_is_recognised(file):
    key("generate -o key")
    key("sign key letter --hash sha512 -o signature")
    with pytest.raises(InvalidSignature, match="but does under SHA-512") as raised:
        key(f"verify key {file} signature", stdin="Hello, Bob!")
    assert "--hash sha512" in raised.value.hint


@pytest.mark.slow
def test_passphrases_both_ways(monkeypatch):
    Path("phrase").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    key("generate --passphrase-file phrase -o ours")
    assert b"ENCRYPTED" in Path("ours").read_bytes()
    openssl("pkcs8 -topk8 -scrypt -in ours -passin pass:sesame -passout pass:other -out theirs")
    with pytest.raises(InvalidInput, match="theirs: the key file needs a passphrase"):
        key("public theirs")
    with pytest.raises(InvalidInput, match="no passphrase"):
        key("generate --encrypt")
    monkeypatch.setenv("ECMSG_PASSPHRASE", "other")
    assert key("public theirs") == openssl("pkey -in theirs -passin pass:other -pubout")


SESAME = "-passin pass:sesame -passout pass:sesame"
CONVERTIBLE = {
    "a PKCS#12 bundle": "pkcs12 -export -nocerts -inkey key",
    "encrypted with PBE-SHA1-3DES": "pkcs8 -topk8 -v1 PBE-SHA1-3DES -in key",
    "encrypted with Camellia": "pkcs8 -topk8 -v2 camellia-256-cbc -in key -outform DER",
    "encrypted with the cipher 'CAMELLIA-128-CBC'": "ec -camellia128 -in key",
    "encrypted with the algorithm 1.2.840.113549.2.6": "pkcs8 -topk8 -v2prf hmacWithMD5 -in key",
    "spells out its curve": "ec -param_enc explicit -in key",
}


@pytest.mark.parametrize("cause", CONVERTIBLE)
def test_a_file_that_needs_converting_is_named_and_the_hints_command_works(cause, monkeypatch):
    key("generate -o key")
    openssl(f"{CONVERTIBLE[cause]} -out FILE {SESAME}")
    with pytest.raises(InvalidInput, match=cause) as raised:
        key("public FILE")  # No passphrase is asked for, since none would help.
    openssl(f"{raised.value.hint.partition(': openssl ')[2]} {SESAME}")
    monkeypatch.setenv("ECMSG_PASSPHRASE", "sesame")
    assert key("public NEW") == key("public key")


@pytest.mark.parametrize("curve", ["P-256", "Ed25519"])
def test_a_private_key_behind_its_public_key_signs(curve):
    key(f"generate --curve {curve} -o key")
    Path("both").write_bytes(key("public key") + Path("key").read_bytes())
    assert b"valid" in key("verify both letter -", stdin=key("sign both letter"))


def test_der_sec1_and_compressed_points_against_openssl():
    key("generate --der --format sec1 -o ours")
    expected = openssl("ec -inform DER -in ours -pubout -outform DER -conv_form compressed")
    assert key("public ours --der --compressed") == expected


@pytest.mark.parametrize("curve", ["m511", "p256"])
def test_signatures_through_pipes_and_as_text(curve):
    Path("key").write_bytes(key(f"generate --curve {curve}"))
    der = key("sign key --deterministic", stdin="Hello, Bob!")
    record = json.loads(key("sign key letter --deterministic --json"))
    assert record["signature"] == der.hex()
    for text in (der, f"{der.hex().upper()}\r\n".encode("utf-16"), base64.encodebytes(der)):
        assert json.loads(key("verify key letter - --json", stdin=text))["valid"]
    with pytest.raises(InvalidSignature, match="not an ECDSA signature"):
        key("verify key letter letter")


def test_a_large_file_is_streamed():
    key("generate -o key")
    with Path("large").open("wb") as stream:
        stream.truncate(64 << 20)
    key("sign key letter")
    tracemalloc.start()
    try:
        key("sign key large -o signature")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20
    assert b"valid" in key("verify key large signature")


def test_secrets_are_private_and_never_replaced_by_accident():
    key("generate -o key")
    before = Path("key").read_bytes()
    with pytest.raises(InvalidInput, match="already exists"):
        key("generate -o key")
    assert Path("key").read_bytes() == before
    key("derive key key -o letter --force")
    assert Path("letter").read_bytes().hex() == json.loads(key("derive key key --json"))["secret"]
    assert {Path(name).stat().st_mode & 0o777 for name in ("key", "letter")} == {0o600}


def test_keys_of_the_wrong_kind():
    key("generate -o p256")
    key("generate --curve x25519 -o x25519")
    key("public p256 -o public")
    for arguments, cause in {
        "sign public letter": "is a public key",
        "sign x25519 letter": "not signatures",
        "derive p256 x25519": "P-256 key, but",
    }.items():
        with pytest.raises(InvalidKey, match=cause):
            key(arguments)


def test_a_changed_file_exits_with_1_and_a_hint():
    key("generate -o key")
    key("sign key -o signature", stdin="Hello, Eve!")
    command = [sys.executable, "-m", "ecmsg", "key", "verify", "key", "letter", "signature"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: the signature does not match\nhint: ")
