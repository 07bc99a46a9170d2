"""Folding quantize and dequantize ops into the types of the ops between them.

Every rule here is exact: the graph keeps its own scales, and rounds where it rounded before.
"""

from collections import defaultdict

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import KINDS, TensorOp, Value
from fxdsl.dialects.types import Quantization
from fxdsl.lowering.cleanup import CLEANUP
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.quantization.roles import COMPARISONS, PICKING, WEIGHTED, floats
from fxdsl.lowering.rules import RuleSet, require

FUSION = RuleSet("fuse-quantization")
_COMPUTING = [kind for kind in KINDS.values() if kind.dialect == "nn" and kind.meaning]


def _is_dequantized(value: Value) -> bool:
    return value.kind is quant.dequantize


def _stored(value: Value) -> Value:
    return value.inputs[0] if _is_dequantized(value) else value


def _is_exact(number: float, quantization: Quantization) -> bool:
    return bool(quantization.dequantize(quantization.quantize(np.array(number))) == number)


def _only_quantized(value: Value) -> bool:
    """Whether every user rounds `value`, perhaps after ops that only pick from it."""
    pending = [value]
    while pending:
        for user in pending.pop().users:
            kind = getattr(user, "kind", None)
            if kind is not None and kind.is_view and kind in PICKING:
                pending.append(user.results[0])  # pyright: ignore[reportArgumentType]
            elif kind is not quant.quantize:
                return False
    return True


def _integer_operands(op: TensorOp) -> list[Value]:
    """The operands of `op` as they are stored. Float constants may stay, but for a weight."""
    real = floats(op.inputs)
    require(all(_is_dequantized(v) or v.constant for v in real), "an operand is left in float")
    if op.kind in WEIGHTED or op.kind is nn.matmul:
        require(all(map(_is_dequantized, real[:2])), "a factor is left in float")
    operands = [_stored(value) for value in op.inputs]
    varying = [v.quant for v in operands if v.quant and not v.constant]
    require(all(q.per_tensor for q in varying), "an activation has more than one scale")
    return operands


@FUSION.rule(*PICKING, quantized=True)
def dequantize_late(op: TensorOp) -> Value | None:
    """An op that picks elements works on the stored integers just as well."""
    real = floats(op.inputs)
    if not real or not all(map(_is_dequantized, real)) or op.output.quant:
        return None
    first, *others = (_stored(value).type for value in real)
    assert first.quant is not None
    require(first.quant.per_tensor, "there is more than one scale")
    require(all(other.quant == first.quant for other in others), "the operands' scales differ")
    require(first.dtype == op.output.dtype, "the integers stand for another type")
    require(op.kind is not nn.pad or _is_exact(op.attrs["value"], first.quant), "the fill rounds")
    return quant.dequantize(rebuild(op, *map(_stored, op.inputs), quant=first.quant))


@FUSION.rule(quant.quantize, quantized=True)
def requantize(x: Value, op: TensorOp) -> Value | None:
    """From one quantization to another, there is no need for floats."""
    return quant.quantize(_stored(x), out=op.output.type) if _is_dequantized(x) else None


@FUSION.rule(quant.quantize, quantized=True)
def fuse_op(x: Value, op: TensorOp) -> Value | None:
    """Dequantize, compute and quantize are one op on quantized types."""
    if x.kind is None or x.kind.dialect != "nn" or x.kind.meaning is None or x.quant:
        return None
    if x.kind in PICKING or x.producer.is_quantized:
        return None
    require(op.output.quant and op.output.quant.per_tensor, "the result has more than one scale")
    require(_only_quantized(x), "the result is also used in float")
    operands = _integer_operands(x.producer)
    with Builder(x.producer):  # so that the op keeps its own source location
        return rebuild(x.producer, *operands, out=op.output.type)


@FUSION.rule(quant.quantize, quantized=True)
def quantize_early(x: Value, op: TensorOp) -> Value | None:
    """Rounding commutes with picking and clamping, so it moves up to the op that computes."""
    if (x.kind not in PICKING and x.kind is not nn.clamp) or x.producer.is_quantized:
        return None
    target = op.output.quant
    require(target and target.per_tensor, "there is more than one scale")
    require(_only_quantized(x), "the result is also used in float")
    with Builder(x.producer):
        operands = [quant.quantize(v, quant=target) if v.is_float else v for v in x.inputs]
        return rebuild(x.producer, *operands, out=op.output.type)


@FUSION.rule(*COMPARISONS, nn.argmax, nn.cast)
def fuse_reader(op: TensorOp) -> Value | None:
    """An op that gives integers or flags needs no quantize after it."""
    if op.output.is_float or not any(map(_is_dequantized, op.inputs)):
        return None
    return rebuild(op, *_integer_operands(op))


def _fuse_state(module: ModuleOp) -> bool:
    """Stores a buffer as integers if all that read it round it alike. Tells whether any was."""
    accesses: dict[str, list[TensorOp]] = defaultdict(list)
    for op in all_ops(module):
        if op.kind in (nn.read_state, nn.write_state):
            accesses[op.attrs["name"]].append(op)
    fused = False
    for ops in accesses.values():
        reads = [op.output for op in ops if op.kind is nn.read_state]
        users = [user for read in reads for user in read.users if not read.quant]
        if not all(getattr(user, "kind", None) is quant.quantize for user in users):
            continue
        if len(types := {user.results[0].type for user in users}) == 1:
            store_state_as(ops, types.pop().quant)  # pyright: ignore[reportAttributeAccessIssue]
            fused = True
    return fused


def store_state_as(ops: list[TensorOp], quantization: Quantization) -> list[Value]:
    """Makes reads and writes of a buffer use a quantized type. Gives the new reads."""
    reads = []
    for op in ops:
        with Builder(op):
            if op.kind is nn.write_state:
                op.operands = [quant.quantize(op.inputs[0], quant=quantization)]
            else:
                initial = quant.quantize(nn.const(op.attrs["value"]), quant=quantization)
                reads.append(rebuild(op, value=initial.constant, out=initial.type))
                op.output.replace_all_uses_with(reads[-1])
    return reads


def fuse_quantization(module: ModuleOp) -> None:
    if not any(op.kind.dialect == "quant" for op in all_ops(module)):
        return
    rules = FUSION + CLEANUP
    apply_rules(module, rules)
    if _fuse_state(module):
        apply_rules(module, rules)


IN_FLOAT = RuleSet("compute-in-float")


@IN_FLOAT.rule(*_COMPUTING, quantized=True)
def compute_in_float(op: TensorOp) -> Value:
    """What an op on quantized types means: dequantize, compute, quantize."""
    require(op.is_quantized, "it is in float already")
    result = rebuild(op, *(quant.dequantize(v) if v.quant else v for v in op.inputs))
    return quant.quantize(result, out=op.output.type) if op.output.quant else result
