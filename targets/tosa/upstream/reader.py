"""Upstream's `tosa` dialect, parsed in the generic form, as ours."""

import re
from itertools import count
from typing import Any, cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import UnregisteredOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fxdsl.dialects.attributes import from_attribute
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import OpKind, Value
from fxdsl.dialects.text.generic_reader import (
    GenericReader,
    inherent_attributes,
    kind_of,
    retype,
    take_strings,
)
from fxdsl.dialects.text.types import WrittenType, parse_type
from fxdsl.dialects.types import F32, F64, I64, TensorType, tensor
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.upstream.conformance import NARROWER, as_stored, conform
from fxdsl.targets.tosa.upstream.printer import CALLEES, ENUM_CASES, NAME, REGIONS, stored_type

_SHAPE = re.compile(r"!tosa\.shape<(\d+)>")
_ENUM = re.compile(r"#tosa[.<]\w+[< ]\s*(\w+)>+")
_OUR_CASES = {theirs: ours for ours, theirs in ENUM_CASES.items()}


class UpstreamReader(GenericReader):
    def read(self) -> None:
        self._variables: dict[str, tuple[Operation, dict[str, Any]]] = {}
        self._taken = {op.sym_name.data for op in self.module.ops if isinstance(op, FuncOp)}
        self._numbers = count(1)
        self.module.attributes.pop("tosa.target_env", None)  # the compile's target decides that
        for op in list(self.module.ops):
            if isinstance(op, UnregisteredOp) and op.op_name.data == "tosa.variable":
                properties = inherent_attributes(op, ("sym_name", "initial_value"))
                self._variables[from_attribute(properties["sym_name"])] = op, properties
                op.detach()
        super().read()

    def function(self, op: FuncOp) -> None:
        self._function, self._declared = op, set[str]()
        ends = (*op.function_type.inputs, *op.function_type.outputs)
        check(all(getattr(type_, "dtype", F32) != F64 for type_ in ends), "TOSA has no float64")
        super().function(op)

    def fits(self, note: TensorType, written: Attribute) -> bool:
        return stored_type(note) == re.sub(r"i4>$", "i8>", str(written))

    def type(self, written: Attribute) -> TensorType:
        if isinstance(written, WrittenType) and "?" not in written.data:
            return parse_type(written.widened())
        if not isinstance(written, TensorType) and (shape := _SHAPE.fullmatch(str(written))):
            return tensor([int(shape[1])], I64)
        type_ = super().type(written)
        return tensor(type_.shape, NARROWER[type_.dtype]) if type_.dtype in NARROWER else type_

    def op(self, op: UnregisteredOp) -> None:
        if op.op_name.data == "arith.constant" and "value" in op.properties:
            op.attributes["op_name__"] = builtin.StringAttr(tosa.const.name)
            op.properties["values"] = op.properties.pop("value")
        if (kind := kind_of(op)).dialect != "tosa":
            return super().op(op)
        types = self.result_types(op)
        if kind in REGIONS:
            return self._control_flow(op, kind, types)
        check(not op.regions and not op.successors, f"{kind.name} has no regions or successors")
        given = inherent_attributes(op, (*kind.attributes, "values"))
        properties = {name: _property(attribute) for name, attribute in given.items()}
        if kind.is_constant and isinstance(data := properties.pop("values", None), Constant):
            data.name = str(from_attribute(op.attributes.pop(NAME, data.name)))
            properties["value"] = as_stored(data, types[0].storage)
            if str(op.results[0].type).endswith("i4>"):
                properties["int4"] = True
        elif kind is tosa.variable_read:
            self._declare(op, properties.get("name"), types[0])
        elif kind is tosa.cast and list(op.operand_types) == types:  # a type was narrowed
            kind = tosa.identity
        conform(self.replace(op, kind, properties, types))

    def _declare(self, read: Operation, name: Any, type_: TensorType) -> None:
        """Our `tosa.variable` stands before the first read of each function."""
        check(name in self._variables, f"the module has no tosa.variable called '{name}'")
        if name in self._declared:
            return
        self._declared.add(name)
        declaration, properties = self._variables[name]
        zeros = Constant(np.broadcast_to(np.zeros((), type_.storage), type_.shape))
        initial = as_stored(from_attribute(properties.get("initial_value", zeros)), type_.storage)
        check(initial.shape == type_.shape, f"the variable '{name}' is no {type_}")
        with Builder(read) as builder:
            builder.location = declaration.location
            tosa.variable.results(value=initial, name=name)

    def _control_flow(self, op: UnregisteredOp, kind: OpKind, types: list[TensorType]) -> None:
        check([len(r.blocks) for r in op.regions] == [1, 1], f"{kind.name} has two regions")
        blocks, is_loop = [region.block for region in op.regions], kind is tosa.while_loop
        passed = list(op.operands)[0 if is_loop else 1 :]
        for block in blocks:
            ending = block.last_op
            is_yield = isinstance(ending, UnregisteredOp) and ending.op_name.data == "tosa.yield"
            check(is_yield and len(block.args) == len(passed), "a region does not fit the operands")
            Rewriter.replace_op(cast(Operation, ending), ReturnOp(*cast(Any, ending).operands))
            retype(block.args, [cast(TensorType, value.type) for value in passed])
        captured = list(dict.fromkeys(value for block in blocks for value in _captures(block)))
        for block in blocks:
            arguments = [_pass_in(value, block) for value in captured]
            if is_loop and block is blocks[1]:
                ending = cast(Operation, block.last_op)
                ending.operands = [*ending.operands, *arguments]
        op.operands = [*op.operands, *captured]
        types += [cast(TensorType, value.type) for value in captured if is_loop]
        names = take_strings(op, CALLEES) or REGIONS[kind]
        callees = {a: self._outline(b, name) for a, b, name in zip(REGIONS[kind], blocks, names)}
        self.replace(op, kind, callees, types)

    def _outline(self, block: Block, wanted: str) -> str:
        """Makes a private function of a region's block, and gives its name."""
        self.block(block)
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._numbers)}"
        self._taken.add(name)
        cast(Region, block.parent).detach_block(block)
        signature = block.arg_types, cast(Operation, block.last_op).operand_types
        function = FuncOp(name, signature, Region(block), visibility="private")
        Rewriter.insert_op(function, InsertPoint.before(self._function))
        return name


def _property(attribute: Attribute) -> Any:
    if isinstance(attribute, builtin.UnregisteredAttr) and (enum := _ENUM.match(str(attribute))):
        return _OUR_CASES.get(enum[1], enum[1])
    if isinstance(attribute, builtin.FloatAttr) and attribute.type == builtin.f32:
        return float(str(np.float32(attribute.value.data)))  # 0.1, and not 0.10000000149
    return I64 if attribute == builtin.IntegerType(48) else from_attribute(attribute)


def _captures(block: Block) -> list[SSAValue]:
    """The values from outside that a region uses. It gets its own copy of each constant."""
    inside = set(block.walk_blocks())
    outer = dict.fromkeys(
        value
        for op in block.walk()
        for value in op.operands
        if (value.owner if isinstance(value.owner, Block) else value.owner.parent) not in inside
    )
    for value in list(outer):
        if isinstance(value, Value) and value.constant is not None:
            Rewriter.insert_op(copy := value.producer.clone(), InsertPoint.at_start(block))
            _replace_within(block, value, copy.output)
            del outer[value]
    return list(outer)


def _pass_in(value: SSAValue, block: Block) -> SSAValue:
    argument = block.insert_arg(value.type, len(block.args))
    _replace_within(block, value, argument)
    return argument


def _replace_within(block: Block, old: SSAValue, new: SSAValue) -> None:
    old.replace_uses_with_if(new, lambda use: block.is_ancestor(use.operation))
