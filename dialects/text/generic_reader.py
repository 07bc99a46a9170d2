"""From ops that were parsed in the generic form, as xDSL's unregistered ops, to ours."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from xdsl.dialects.builtin import ModuleOp, UnregisteredOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from fxdsl.dialects.attributes import DataAttr, dense_attribute, from_attribute
from fxdsl.dialects.errors import InvalidOp, check, unknown_name
from fxdsl.dialects.ir import KINDS, OpKind, TensorOp
from fxdsl.dialects.text.generic_printer import INPUT_NAMES, INPUT_TYPES, TYPES, format_type
from fxdsl.dialects.text.types import WrittenType, parse_type
from fxdsl.dialects.types import TensorType

_NUMBERED = re.compile(r"arg\d+")  # as MLIR prints an argument, whatever its name was
_UNKNOWN_SIZE = "a size is `?`, with no formula for it: give the model static shapes"


class GenericReader:
    """Converts a module in place. Inside `blaming(op)`, an error is placed at the op's text."""

    def __init__(
        self, module: ModuleOp, blaming: Callable[[Operation], AbstractContextManager[None]]
    ) -> None:
        self.module, self.blaming = module, blaming

    def read(self) -> None:
        for op in list(self.module.ops):
            if isinstance(op, FuncOp) and len(op.body.blocks) == 1:
                with self.blaming(op):
                    self.function(op)

    def function(self, op: FuncOp) -> None:
        block, declared = op.body.block, op.function_type
        if declared.inputs.data != block.arg_types or not isinstance(block.last_op, ReturnOp):
            return  # for the verifier to refuse
        returns_declared = declared.outputs.data == tuple(block.last_op.operand_types)
        retype(block.args, self.types(block.args, take_strings(op, INPUT_TYPES)))
        for argument, name in zip(block.args, take_strings(op, INPUT_NAMES)):
            argument.name_hint = name or None
        self.block(block)
        if returns_declared:
            op.update_function_type()

    def block(self, block: Block) -> None:
        for op in list(block.ops):
            if isinstance(op, UnregisteredOp):
                with self.blaming(op):
                    self.op(op)

    def op(self, op: UnregisteredOp) -> None:
        kind = kind_of(op)
        check(not op.regions and not op.successors, f"{kind.name} has no regions or successors")
        self.replace(op, kind, inherent_attributes(op, kind.attributes))

    def replace(
        self,
        op: UnregisteredOp,
        kind: OpKind,
        properties: dict[str, Any],
        types: Sequence[TensorType] | None = None,
    ) -> TensorOp:
        """Puts an op of `kind` in the place of `op`. Properties may be Python values already."""
        types = self.result_types(op) if types is None else types
        try:
            new = kind.op_class((), types, kind.from_properties(properties), op.location)
        except InvalidOp as error:
            raise InvalidOp(f"{kind.name}: {error.message}") from None
        new.operands = op.operands
        new.attributes = {
            name: dense_attribute(attribute.data) if isinstance(attribute, DataAttr) else attribute
            for name, attribute in op.attributes.items()
            if name != "op_name__"
        }
        Rewriter.replace_op(op, new, new.outputs[: len(op.results)])
        return new

    def result_types(self, op: Operation) -> list[TensorType]:
        return self.types(op.results, take_strings(op, TYPES))

    def types(self, values: Sequence[SSAValue], notes: Sequence[str]) -> list[TensorType]:
        """A note holds unless another tool has changed the type that it is about."""
        noted = [*map(parse_type, notes)] if len(notes) == len(values) else [None] * len(values)
        return [
            note if note is not None and self.fits(note, value.type) else self.type(value.type)
            for value, note in zip(values, noted)
        ]

    def fits(self, note: TensorType, written: Attribute) -> bool:
        return format_type(note) == str(written) or note == written

    def type(self, written: Attribute) -> TensorType:
        if isinstance(written, WrittenType):
            check("?" not in written.data, _UNKNOWN_SIZE)
            return parse_type(written.data)
        if not isinstance(written, TensorType):
            raise InvalidOp(f"expected a tensor type, but got {written}")
        return written


def kind_of(op: UnregisteredOp) -> OpKind:
    if (name := op.op_name.data) not in KINDS:
        raise unknown_name("op", name, KINDS)
    return KINDS[name]


def inherent_attributes(op: Operation, names: Any) -> dict[str, Any]:
    """The op's properties, and those of `names` that stand among its attributes, as they may."""
    misplaced = (op.attributes.keys() & names) - op.properties.keys()
    return {**{name: op.attributes.pop(name) for name in misplaced}, **op.properties}


def take_strings(op: Operation, name: str) -> list[str]:
    """Removes an attribute that lists strings, and gives those."""
    texts = [from_attribute(item) for item in op.attributes.pop(name, ())]  # pyright: ignore
    check(all(isinstance(text, str) for text in texts), f"{name} must list strings")
    return texts


def retype(arguments: Sequence[SSAValue], types: Sequence[TensorType]) -> None:
    for argument, type_ in zip(arguments, types, strict=True):
        if _NUMBERED.fullmatch(argument.name_hint or ""):
            argument.name_hint = None
        if argument.type != type_:
            Rewriter.replace_value_with_new_type(argument, type_)
