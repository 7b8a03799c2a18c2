"""Butterfield's timing leak, and the test of two classes of secret."""
