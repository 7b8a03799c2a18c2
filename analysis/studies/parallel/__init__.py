"""Basold's point formulas, scheduled on a model of his field units."""
