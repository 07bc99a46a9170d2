"""Arm's TOSA 1.0, and the targets that are reached through it."""
