"""The test of whether a function's time depends on its secret. `examination.py` heads it."""
