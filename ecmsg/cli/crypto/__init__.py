"""The commands for curves, keys and the studies."""
