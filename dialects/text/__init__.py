"""The MLIR text form of the IR."""
