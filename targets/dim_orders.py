"""Inputs and outputs that are not row-major in memory, such as channels-last images.

A dim order lists a tensor's axes from the outermost in memory to the innermost, as ExecuTorch's
does. A delegate sees only memory, in which such a tensor is a transposed one.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, i64

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import Shape
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.signatures import retype_input
from fxdsl.lowering.simplify.layout import LAYOUT
from fxdsl.targets.pte import Port

_WANTED, _STORED = "nn.dim_orders", "nn.stored_dim_orders"


class DimOrders(NamedTuple):
    """One for each input and output of a method. That of a row-major tensor is empty."""

    inputs: Sequence[Shape]
    outputs: Sequence[Shape]


def request_dim_orders(function: Function, orders: DimOrders) -> None:
    """Records how callers lay the tensors out. The types still have the model's own axes."""
    if any(every := [*orders.inputs, *orders.outputs]):
        lists = (ArrayAttr(IntegerAttr(axis, i64) for axis in order) for order in every)
        function.op.attributes[_WANTED] = ArrayAttr(lists)


def stored_dim_orders(function: Function) -> DimOrders:
    """The permutations that `apply-dim-orders` has applied to the types of the signature."""
    count = len(function.inputs)
    lists: Any = function.op.attributes.get(_STORED) or [()] * (count + len(function.outputs))
    orders = [tuple(axis.value.data for axis in order) for order in lists]
    return DimOrders(orders[:count], orders[count:])


def ports_of(function: Function) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs of a lowered method, for a `.pte` file."""
    sides = zip((function.inputs, function.outputs), stored_dim_orders(function))
    inputs, outputs = ([Port(v.type, order) for v, order in zip(*side)] for side in sides)
    return inputs, outputs


@define_pass("apply-dim-orders")
def APPLY_DIM_ORDERS(module: ModuleOp) -> None:
    """Gives each channels-last input and output the axes that it has in memory, such as NHWC."""
    marked = [function for function in methods(module) if _WANTED in function.op.attributes]
    for function in marked:
        function.op.attributes[_STORED] = function.op.attributes.pop(_WANTED)
        orders = stored_dim_orders(function)
        for argument, order in zip(function.inputs, orders.inputs):
            if order:
                stored = argument.type.with_shape(argument.shape[axis] for axis in order)
                retype_input(function, argument, stored, partial(nn.transpose, perm=inverse(order)))
        with Builder(function.terminator):
            pairs = zip(function.outputs, orders.outputs)
            function.set_outputs([nn.transpose(v, perm=p) if p else v for v, p in pairs])
    if marked:
        apply_rules(module, LAYOUT)
