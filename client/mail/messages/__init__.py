"""Texts and files, and all that changes or removes them."""
