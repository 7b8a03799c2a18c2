"""One module for each study, or one folder whose `study.py` heads it."""
