"""The commands that send and read mail."""
