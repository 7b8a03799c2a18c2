"""Which key and which devices each name has."""
