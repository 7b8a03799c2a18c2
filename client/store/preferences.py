"""Store what the user has set with `config`."""

from typing import Literal

from ecmsg.client.store.values import Values


class Preferences(Values):
    proxy: str | None = None
    out: str | None = None
    read_receipts: bool = False
    notify: Literal["name", "text", "off"] = "name"
