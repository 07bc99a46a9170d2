"""Changing the types that a function takes and gives."""

from collections.abc import Callable
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import DType, TensorType, tensor
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.passes import define_pass


def retype_input(
    function: Function, argument: Value, type_: TensorType, restore: Callable[[Value], Value]
) -> None:
    """Gives an input another type. Its users then read what `restore` builds from it."""
    uses = list(argument.uses)
    argument.set_type(type_)
    with Builder(function.block.first_op or function.block):
        restored = restore(argument)
    for use in uses:
        use.operation.operands[use.index] = restored
    function.op.update_function_type()


def carry_inputs(function: Function, dtype: DType, carrier: DType) -> None:
    """Gives the inputs of a type that the runtime lacks one that holds the same numbers."""
    for value in (value for value in function.inputs if value.dtype == dtype):
        casts = [user for user in value.users if isinstance(user, nn.cast.op_class)]
        retype_input(function, value, tensor(value.shape, carrier), partial(nn.cast, dtype=dtype))
        for cast in casts:
            cast.operands = [value]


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


@define_pass("quantize-signatures")
def QUANTIZE_SIGNATURES(module: ModuleOp) -> None:
    """Makes methods take and give integers where they would only convert from and to floats."""
    for function in methods(module):
        absorb_conversions(function, quant.quantize)
        outputs = function.outputs
        function.set_outputs([_before_dequantizing(value) or value for value in outputs])
        erase_dead(value.producer for value in outputs if value.kind)


def _before_dequantizing(value: Value) -> Value | None:
    """The quantized form of a dequantized value, also where a transpose has sunk below that."""
    if value.kind is quant.dequantize:
        return value.inputs[0]
    if value.kind in (nn.transpose, nn.reshape):
        stored = _before_dequantizing(value.inputs[0])
        if stored and stored.quant and stored.quant.per_tensor:
            with Builder(value.producer):
                return rebuild(value.producer, stored)
    return None
