"""Polynomials in `nn` ops, for the importer's special functions and for decompositions."""

from collections.abc import Sequence
from functools import reduce

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's method. The coefficients have the lowest power first."""
    highest, *others = reversed(coefficients)
    return reduce(lambda total, term: total * x + term, others, nn.const(highest, x.dtype))
