"""The exchange with the relay: the only sockets and threads."""
