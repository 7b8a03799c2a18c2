"""Curves over GF(2^m), after Basold 2010. Their field arithmetic is variable-time: study only."""
