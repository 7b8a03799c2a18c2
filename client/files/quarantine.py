"""Mark a download as coming from elsewhere, so that macOS and Windows ask before they run it."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

_XATTR_NOFOLLOW = 1
# The flags that browsers set: downloaded, and not yet approved.
_DOWNLOADED = 0x0081
_INTERNET_ZONE = b"[ZoneTransfer]\r\nZoneId=3\r\n"


def mark(path: str | Path, *, is_folder: bool = False) -> None:
    """Mark one file or folder. A file system that has no such marks is left as it is."""
    if sys.platform == "darwin":
        value = b"%04x;%x;ecmsg;" % (_DOWNLOADED, int(time.time()))
        _set_attribute(path, b"com.apple.quarantine", value)
    elif sys.platform == "win32" and not is_folder:
        with suppress(OSError):
            Path(f"{path}:Zone.Identifier").write_bytes(_INTERNET_ZONE)


def _set_attribute(path: str | Path, name: bytes, value: bytes) -> None:
    import ctypes  # `os.setxattr` is Linux's alone.

    size = ctypes.c_size_t(len(value))
    ctypes.CDLL(None).setxattr(os.fsencode(path), name, value, size, 0, _XATTR_NOFOLLOW)
