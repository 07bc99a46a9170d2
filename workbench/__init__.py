"""Tools to test, explain and debug rewrites."""
