"""The `nn` dialect: composite ops that say what a model computes, over a few dozen primitives.

Axes are never negative, operands never need promotion, and convolutions are channels-last.
"""

# ruff: noqa: F403
from fxdsl.dialects.ir import KINDS
from fxdsl.dialects.nn.control import *
from fxdsl.dialects.nn.elementwise import *
from fxdsl.dialects.nn.layers import *
from fxdsl.dialects.nn.movement import *
from fxdsl.dialects.nn.reductions import *
from fxdsl.dialects.nn.windows import *

COMPUTING_OPS = tuple(kind for kind in KINDS.values() if kind.dialect == "nn" and kind.reference)
"""The built-in ops that have a reference implementation: not constants, state or control flow."""
ELEMENTWISE_OPS = tuple(kind for kind in COMPUTING_OPS if kind.elementwise)
