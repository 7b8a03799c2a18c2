"""OpenSSH's public keys (RFC 4253, 6.6; RFC 5656; RFC 8709), as a line or as RFC 4716's block."""

import base64
import re

from ecmsg.curves.named import get_curve
from ecmsg.curves.stored import StoredKey, cut_short, damaged, unsupported

# In authorized_keys and known_hosts, options or host names come first.
_LINE = re.compile(r"(?<!\S)((?:ssh|ecdsa|sk)-\S{1,60})\s+(AAAA\S*)")
_COMMENT_OR_OPTION = re.compile(r'^[ \t]*#.*|="(?:[^"\\\n]|\\.)*"', re.MULTILINE)
_BEGIN, _END = "---- BEGIN SSH2 PUBLIC KEY ----", "---- END SSH2 PUBLIC KEY ----"
_CURVES = {f"ecdsa-sha2-nistp{bits}": f"P-{bits}" for bits in (256, 384, 521)}
_OTHERS = {"ssh-rsa": "an RSA key", "ssh-dss": "a DSA key"}


def first_key(text: str) -> StoredKey | None:
    if _BEGIN in text:
        body, found, _ = text.partition(_BEGIN)[2].partition(_END)
        if not found:
            raise cut_short()
        lines = re.sub(r"\\\r?\n", "", body).splitlines()
        return _key(_strings("".join(line.strip() for line in lines if ":" not in line)))
    line = _LINE.search(_COMMENT_OR_OPTION.sub("", text))
    if line is None:
        return None
    if line[1] not in (*_CURVES, "ssh-ed25519"):  # Their fields are not all strings.
        raise unsupported(_OTHERS.get(line[1], "an OpenSSH certificate or security key"))
    strings = _strings(line[2])
    if strings[0] != line[1].encode():
        raise damaged()
    return _key(strings)


def _strings(digits: str) -> list[bytes]:
    """Each stands behind its length in four bytes."""
    try:
        data = base64.b64decode(digits, validate=True)
    except ValueError:
        raise damaged() from None
    strings: list[bytes] = []
    start = 0
    while start < len(data) or not strings:
        end = start + 4 + int.from_bytes(data[start : start + 4])
        if end > len(data):
            raise cut_short()
        strings.append(data[start + 4 : end])
        start = end
    return strings


def _key(strings: list[bytes]) -> StoredKey:
    kind, fields = strings[0].decode(errors="replace"), strings[1:]
    if kind == "ssh-ed25519" and len(fields) == 1:
        return StoredKey("Ed25519", public=fields[0])
    if kind in _CURVES and len(fields) == 2 and strings[0] == b"ecdsa-sha2-" + fields[0]:
        return StoredKey(get_curve(_CURVES[kind]), public=fields[1])
    raise unsupported(_OTHERS[kind]) if kind in _OTHERS else damaged()
