"""The `fxdsl` and `fxdsl-opt` commands."""
