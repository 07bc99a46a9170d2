"""Changing the types that a function takes."""

from collections.abc import Callable

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import TensorType


def retype_input(
    function: Function, argument: Value, type_: TensorType, restore: Callable[[Value], Value]
) -> None:
    """Gives an input another type. Its users then read what `restore` builds from it."""
    uses = list(argument.uses)
    argument._type = type_
    with Builder(function.block.first_op or function.block):
        restored = restore(argument)
    for use in uses:
        use.operation.operands[use.index] = restored
    function.op.update_function_type()
