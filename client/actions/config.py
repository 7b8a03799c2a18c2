"""Show and change the user's settings, which belong to this device alone."""

from ecmsg import folders, proxies
from ecmsg.client.actions import opening
from ecmsg.client.store import Store
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput
from ecmsg.proxies import Proxy

_NAMES = "read-receipts", "notify", "proxy", "out"
_SWITCH = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}


def show(store: Store) -> dict[str, str]:
    saved = store.read().preferences
    return {
        "read-receipts": "on" if saved.read_receipts else "off",
        "notify": saved.notify,
        "proxy": str(Proxy.parse(saved.proxy or "off") or "off"),
        "out": str(folders.downloads(saved.out, store.home).path),
    }


def change(uplink: Uplink, typed: str, value: str) -> None:
    """Change a setting. The value `default` undoes a change."""
    name, word = clean_setting(typed), value.strip().lower()
    with uplink.store.write() as tx:
        saved = tx.preferences
        if name == "proxy":
            saved.proxy = None if word == "default" else _proxy(value)
        elif name == "out":
            saved.out = None if word in ("default", "") else _folder(value)
        elif name == "notify" and word in ("name", "text", "off", "default"):
            saved.notify = "text" if word == "text" else "off" if word == "off" else "name"
        elif name == "read-receipts" and word in (*_SWITCH, "default"):
            saved.read_receipts = _SWITCH.get(word, False)
        else:
            choices = "name, text or off" if name == "notify" else "on or off"
            raise InvalidInput(f"{name} cannot be {value[:40]!r}", hint=f"choose {choices}")
    if name == "proxy":
        home = opening.home_around(uplink.store)
        home.note_proxied(uplink.store.folder.name, proxies.is_on(saved.proxy))
        uplink.interrupt()  # No connection that is open may go on past it.


def clean_setting(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in _NAMES:
        hint = f"choose from {', '.join(_NAMES)}"
        raise InvalidInput(f"there is no setting named {typed[:40]!r}", hint=hint)
    return name


def _proxy(typed: str) -> str:
    return typed.strip() if Proxy.parse(typed) else "off"


def _folder(typed: str) -> str:
    folder = folders.expanded(typed)
    if (folder.exists() and not folder.is_dir()) or not str(folder).isprintable():
        raise InvalidInput(f"{folder} cannot be the folder for downloads", hint="name another")
    return str(folder)
