"""These modules talk to the relay. They have the client's only sockets and threads.

Each thread has its own connection (`uplink.py`). Beside the caller's there are the long-poll
(`loop.py`), the transfers' workers (`scheduler.py`), and the scrubber. Locks nest in one order:
`reading`, a transfer's, `outbox`, `login`, the store's.
"""
