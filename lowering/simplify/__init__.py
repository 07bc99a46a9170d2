"""Simplification: eliminating no-ops, folding constants, and merging views and transposes."""
