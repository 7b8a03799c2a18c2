"""Kultinov's integers of decimal digits and of bits."""
