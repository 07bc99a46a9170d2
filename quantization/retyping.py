"""Giving every value the type that a calibrated plan has for it."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import LARGE, compact
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, Quantization
from fxdsl.lowering.search import Choices
from fxdsl.quantization.constants import quantize_constant
from fxdsl.quantization.formats import WIDE, Scheme
from fxdsl.quantization.fusion import store_state_as
from fxdsl.quantization.groups import Group, Plan
from fxdsl.quantization.needs import is_mask_constant, operand_need, soften
from fxdsl.quantization.roles import COMPARISONS, NORMS, PRODUCTS, WEIGHTED, picks
from fxdsl.quantization.weights import Weights
from fxdsl.quantization.widths import Widths


def convert(value: Value, quantization: Quantization | None) -> Value:
    """`value` in a quantization, or for None in float."""
    if not value.is_float or value.quant == quantization:
        return value
    if quantization is None:
        return quant.dequantize(value)
    return quant.quantize(value, quant=quantization)


class Retyper:
    """Changes types in place, and converts wherever an op wants another one than it finds."""

    def __init__(self, plan: Plan, weights: Weights, choices: Choices) -> None:
        self.plan, self.formats, self.weights = plan, plan.formats, weights
        self.widths = Widths(plan, choices)
        self.quantization = cache(self._quantization)
        self.buffers: dict[str, Value] = {}
        self.results: dict[str, Sequence[Value]] = {}
        for op in plan.schemes:
            if op.kind is nn.read_state:
                self.buffers[op.attrs["name"]] = op.output
            elif op.kind is nn.cond:
                self.results[op.attrs["if_true"]] = self.results[op.attrs["if_false"]] = op.outputs
            elif op.kind is nn.while_loop:
                self.results[op.attrs["body"]] = op.outputs

    def _quantization(self, group: Group, bits: int) -> Quantization:
        return group.quantization(bits, self.formats)

    def planned(self, value: Value, bits: int = 0) -> Quantization | None:
        bits = bits or self.widths.of(value)
        return self.quantization(self.plan.groups[value], bits) if bits else None

    def run(self) -> None:
        for function in self.plan.functions.values():
            self._retype(function)

    def _retype(self, function: Function) -> None:
        if function.is_private:
            self._set_types(function.inputs)
        with Builder(function.block) as builder:
            for op in function.ops:
                if not op.kind.is_constant:
                    builder.move_to(op)
                    self._retype_op(op)
            builder.move_to(function.terminator)
            results = self.results.get(function.name)
            wanted = map(self.planned, results) if results else [None] * len(function.outputs)
            outputs = map(self._rounded, function.outputs)
            if not self.formats.has_float:
                outputs = map(self._in_integers, outputs)
            function.set_outputs(list(map(convert, outputs, wanted)))

    def _in_integers(self, output: Value) -> Value:
        """An output that no op computes: a constant, or an input that is handed back."""
        if output.is_float and output.constant:
            storage = self.formats.storage(self.plan.default.activation_bits)
            return quantize_constant(output, storage)
        return convert(output, self.planned(output)) if self.planned(output) else output

    def _rounded(self, value: Value) -> Value:
        """A lookup table reads and gives integers, also where its neighbours are float."""
        return convert(value, self.planned(value)) if value in self.plan.formula_ends else value

    def _set_types(self, values: Sequence[Value]) -> None:
        for value in values:
            value.set_type(value.type.with_quant(self.planned(value)))

    def _retype_op(self, op: TensorOp) -> None:
        scheme = self.plan.schemes[op]
        if scheme is None:
            op.operands = [convert(self._rounded(value), None) for value in op.inputs]
        elif op.kind in (nn.read_state, nn.write_state):
            self._retype_state(op)
        else:
            op.operands = self._operands(op, scheme)
            self._set_types(op.outputs)

    def _retype_state(self, op: TensorOp) -> None:
        read = self.buffers.get(op.attrs["name"])
        if read is not None and (quantization := self.planned(read)):
            for read in store_state_as([op], quantization):
                self.plan.groups[read] = self.plan.groups[op.output]
        elif op.kind is nn.write_state:
            op.operands = [convert(op.inputs[0], None)]

    def _operands(self, op: TensorOp, scheme: Scheme) -> list[Value]:
        if picks(op):
            return [convert(value, self.planned(op.output)) for value in op.inputs]
        if op.kind in (nn.cond, nn.while_loop):
            callee = self.plan.functions[op.attrs["if_true" if op.kind is nn.cond else "body"]]
            wanted = [None] * (op.kind is nn.cond) + [self.planned(v) for v in callee.inputs]
            return list(map(convert, op.inputs, wanted))
        operands: list[Value] = []
        for index, value in enumerate(op.inputs):
            if not value.is_float:
                operands.append(value)
            elif not value.constant:
                operands.append(convert(value, self.planned(value, self.widths.read(op, index))))
            elif op.kind in WEIGHTED and index == 1:
                assert operands[0].quant is not None
                weight, *bias = self.weights.parameters(
                    op, operands[0].quant, self.widths.weight(op)
                )
                bias = [b if b.constant else convert(b, self.planned(b)) for b in bias]
                return [*operands, weight, *bias]
            else:
                operands.append(self._constant(op, index, scheme))
        return operands

    def _constant(self, op: TensorOp, index: int, scheme: Scheme) -> Value:
        """Biases and most small operands stay float: targets have their own forms for them."""
        value, bits = op.inputs[index], scheme.activation_bits
        if self.widths.narrows_constant(op, index):
            return quantize_constant(value, I8)
        if (op.kind in WEIGHTED or op.kind in NORMS) and index > 0:
            return value
        if operand_need(op, index, self.plan.needs).is_score and is_mask_constant(value):
            softened = soften(compact(value.array))
            if op.kind in COMPARISONS:  # halfway, so that it tells masked from unmasked
                softened = softened / 2
            value = nn.const(np.broadcast_to(softened, value.shape), value.dtype)
            if value.scalar is not None:
                return value
            bits = WIDE if len(np.unique(softened)) > 2 else bits
        elif value.size < LARGE and op.kind not in PRODUCTS:
            return value
        else:
            bits = self.widths.widest(op) or bits
        return quantize_constant(value, self.formats.storage(bits))
