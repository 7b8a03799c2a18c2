"""These modules hold all the SQL. Each table has one module that writes it."""

from ecmsg.client.store.backfills import Listed, Scope, Unfinished
from ecmsg.client.store.channels import OpenChannel
from ecmsg.client.store.copies import Copy, Overdue
from ecmsg.client.store.database import Damaged, stored
from ecmsg.client.store.deliveries import Recipients, Route
from ecmsg.client.store.groups import StoredGroup
from ecmsg.client.store.history import Search, milliseconds
from ecmsg.client.store.home import Home, name_in
from ecmsg.client.store.locks import Busy
from ecmsg.client.store.messages import SentFrom
from ecmsg.client.store.outbox import Item, OutgoingFile, Upload
from ecmsg.client.store.peers import Owner, Peer
from ecmsg.client.store.transaction import Store, Transaction
from ecmsg.client.store.transfers import State, Transfer
from ecmsg.client.store.vouches import Vouch

__all__ = [
    "Busy",
    "Copy",
    "Damaged",
    "Home",
    "Item",
    "Listed",
    "OpenChannel",
    "OutgoingFile",
    "Overdue",
    "Owner",
    "Peer",
    "Recipients",
    "Route",
    "Scope",
    "Search",
    "SentFrom",
    "State",
    "Store",
    "StoredGroup",
    "Transaction",
    "Transfer",
    "Unfinished",
    "Upload",
    "Vouch",
    "milliseconds",
    "name_in",
    "stored",
]
