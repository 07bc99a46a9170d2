"""Ops on quantized types, in the integer arithmetic of TOSA."""
