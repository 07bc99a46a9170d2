"""Generating small graphs that a pattern fits."""
