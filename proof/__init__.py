"""Checking a compiled model against the original, and repairing it where a vendor's tool errs."""
