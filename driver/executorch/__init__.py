"""Sharing a model with ExecuTorch: its partitioner interface, and ops left to its CPU kernels."""
