"""Pyro4 over pinned TLS 1.3, for any table of methods."""
