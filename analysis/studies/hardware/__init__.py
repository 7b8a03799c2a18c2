"""Basold's field units and a point processor, as RTL in Amaranth."""
