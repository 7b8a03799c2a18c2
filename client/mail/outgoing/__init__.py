"""Queue contents, and follow each to its receipt."""
