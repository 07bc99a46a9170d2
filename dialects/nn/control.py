"""Constants, state and control flow. The interpreter itself implements these."""

import typing
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.builder import current_builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import check
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import check_data, declare_constant, declare_op
from fxdsl.dialects.types import BOOL, DType

constant = declare_constant("nn.constant")


def const(data: Any, dtype: DType | None = None) -> Value:
    """Builds an `nn.constant` from a number, list, array or `Constant`. Arrays are not copied."""
    return current_builder().constant(data, dtype)


read_state = declare_op(
    "nn.read_state",
    "",
    {"value": Constant, "name": str},
    doc="A mutable buffer as the call finds it. Before the first write it holds the given data.",
    check=check_data,
)
write_state = declare_op(
    "nn.write_state",
    "x",
    {"name": str},
    doc="Sets a mutable buffer for later calls of any method. It stands after the buffer's read.",
    infer=lambda x, name: (),
    has_effect=True,
)


def _callee(op: TensorOp, attribute: str, arguments: tuple[Value, ...]) -> Function:
    module = typing.cast(ModuleOp, op.get_toplevel_object())
    found = [f for f in functions(module) if f.name == op.attrs[attribute] and f.is_private]
    check(found, f"'{attribute}' must name a private function")
    # Bodies stand above their users, which rules out recursion.
    check(found[0].op.is_before_in_block(op.parent_op()), f"@{found[0].name} must stand above")  # pyright: ignore
    check(_types(found[0].inputs) == _types(arguments), f"@{found[0].name} takes other types")
    return found[0]


def _types(values: tuple[Value, ...]) -> list[Any]:
    return [value.type for value in values]


def _is_flag(values: tuple[Value, ...]) -> bool:
    return [(value.size, value.dtype) for value in values] == [(1, BOOL)]


def _check_cond(op: TensorOp) -> None:
    check(_is_flag(op.inputs[:1]), "the condition must be one i1")
    for branch in ("if_true", "if_false"):
        outputs = _callee(op, branch, tuple(op.inputs)[1:]).outputs
        check(_types(outputs) == _types(op.outputs), "both branches must give the result types")


def _check_while(op: TensorOp) -> None:
    check(_is_flag(_callee(op, "test", op.inputs).outputs), "the test must give one i1")
    carried = _types(_callee(op, "body", op.inputs).outputs)
    check(carried == _types(op.inputs) == _types(op.outputs), "the body must keep the types")


cond = declare_op(
    "nn.cond",
    "condition arguments*",
    {"if_true": str, "if_false": str},
    doc="Calls one of two private functions.",
    check=_check_cond,
)
while_loop = declare_op(
    "nn.while_loop",
    "carried*",
    {"test": str, "body": str},
    doc="Applies the private function `body` for as long as `test` holds.",
    check=_check_while,
)
