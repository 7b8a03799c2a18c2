"""Butterfield's worked exchange."""
