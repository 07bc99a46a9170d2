"""Changing the types that a function takes."""

from collections.abc import Callable

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import TensorType
from fxdsl.lowering.engine import erase_dead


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


def absorb_conversions(function: Function, conversion: OpKind) -> None:
    """An input that is only read through equal ops of this kind takes their result's type."""
    for argument in function.inputs:
        users = [user for user in argument.users if isinstance(user, conversion.op_class)]
        types = {user.output.type for user in users}
        if len(types) == 1 and len(users) == len(argument.users) and not argument.quant:
            for user in users:
                user.output.replace_all_uses_with(argument)
            erase_dead(users)
            retype_input(function, argument, types.pop(), lambda same: same)
