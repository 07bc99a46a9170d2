"""The differential fuzzer: `python -m tests.fuzz --help`."""
