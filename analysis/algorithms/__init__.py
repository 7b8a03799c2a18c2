"""Algorithms that exist to be compared. None is hardened, and the messenger uses none."""
