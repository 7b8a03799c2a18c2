"""What an account may do at this relay beyond exchanging mail."""

from ecmsg.errors import Refused
from ecmsg.protocol.calls import RelayRole
from ecmsg.server.database import Reader, marks


def role_of(reader: Reader, name: str) -> RelayRole:
    """Return the account's role. One that has just been removed has the least."""
    rows = reader.query("SELECT role FROM accounts WHERE name = ?", name)
    return RelayRole(rows[0][0]) if rows else RelayRole.GUEST


def are_guests(reader: Reader, names: list[str]) -> dict[str, bool]:
    """Say of each name whether it is a guest's, or a guest's token's. Leave out any other name."""
    if not names:
        return {}
    rows = reader.query(
        f"SELECT name, role FROM accounts WHERE name IN ({marks(names)}) UNION ALL "
        "SELECT t.name, a.role FROM tokens t JOIN accounts a ON a.name = t.owner "
        f"WHERE t.name IN ({marks(names)})",
        *(*names, *names),
    )
    return {name: role == RelayRole.GUEST for name, role in rows}


def refuse_guest(reader: Reader, name: str, action: str) -> None:
    if role_of(reader, name) == RelayRole.GUEST:
        raise Refused(f"a guest cannot {action}", code="guest")
