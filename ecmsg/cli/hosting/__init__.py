"""The commands that run a relay and look after it."""
