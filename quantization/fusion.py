"""Folding quantize and dequantize ops into the types of the ops between them.

The graph keeps its own scales, and rounds where it rounded before.
"""

from collections import defaultdict

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder, current_builder, rebuild
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I16, U8, U16, Quantization, finite_range
from fxdsl.lowering.decompose.intervals import Interval
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.lowering.simplify.cleanup import CLEANUP
from fxdsl.quantization.constants import real_array
from fxdsl.quantization.formats import covering
from fxdsl.quantization.needs import MASKED
from fxdsl.quantization.roles import COMPARISONS, PICKING, PRODUCTS, floats

STORAGE = RuleSet("choose-storage")
FUSION = RuleSet("fuse-quantization")
_ARITHMETIC = (nn.add, nn.sub, nn.mul, nn.div)
_LONGEST_EXPANSION = 6


def _is_dequantized(value: Value) -> bool:
    return value.kind is quant.dequantize


def _stored(value: Value) -> Value:
    return value.inputs[0] if _is_dequantized(value) else value


def _is_exact(number: float, quantization: Quantization) -> bool:
    return bool(quantization.dequantize(quantization.quantize(np.array(number))) == number)


def _sees_data(pool: TensorOp) -> bool:
    axes = zip(*(pool.attrs[name] for name in ("kernel", "dilations", "before", "after")))
    return all(max(pads) < (size if gap == 1 else 1) for size, gap, *pads in axes)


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


def _bounds(value: Value, depth: int = 0) -> tuple[float, float] | None:
    """The range of a dequantized tensor, also after a few means and constant scales or shifts."""
    if _is_dequantized(value) and (given := _stored(value).quant) and given.per_tensor:
        low, high = given.dequantize(np.array([given.lowest, given.highest]))
        return low, high
    if value.kind is None or depth > _LONGEST_EXPANSION or not value.has_one_use():
        return None
    if value.kind in (nn.reshape, nn.transpose, nn.avg_pool, nn.mean):
        return _bounds(value.inputs[0], depth + 1)
    if value.kind not in _ARITHMETIC or value.kind.reference is None:
        return None
    x, other = value.inputs
    if value.kind.commutative and _stored(x).constant:
        x, other = other, x
    if not _stored(other).constant or (ends := _bounds(x, depth + 1)) is None:
        return None
    with np.errstate(all="ignore"):
        results = value.kind.reference(np.array(ends), real_array(_stored(other)).reshape(-1, 1))
    return (results.min(), results.max()) if np.abs(results).max() < MASKED else None


def _integer_operands(op: TensorOp) -> list[Value]:
    """The operands of `op` as they are stored. Float constants may stay, but for a factor."""
    operands = []
    for index, value in enumerate(op.inputs):
        if value.is_float and not _is_dequantized(value):
            require(op.kind not in PRODUCTS or index > 1, "a factor is left in float")
            if not value.constant:
                # One op of the quantizer's, such as a batch norm, can be several of ours.
                bounds = _bounds(value)
                require(bounds, "an operand is left in float")
                value = quant.quantize(value, quant=covering(I16, *bounds))  # pyright: ignore
        operands.append(value := _stored(value))
        is_plain = value.constant or not value.quant or value.quant.per_tensor
        require(is_plain, "an activation has more than one scale")
    return operands


@STORAGE.rule(quant.dequantize, quantized=True)
def choose_storage(x: Value) -> Value:
    """uint8, or 16 bits carried in int32, becomes int8 or int16 with the same scale."""
    given = x.quant
    assert given is not None
    require(x.constant or x.kind is quant.quantize, "the model itself gives these integers")
    shift = -128 if given.storage == U8 else 0
    limits = given.lowest + shift, given.highest + shift
    fits = (t for t in (I8, I16, U16) if Interval(*limits).within(finite_range(t)))
    storage = next(fits, given.storage)
    require(storage != given.storage, "the storage is the usual one")
    usual = Quantization.of(storage, given.scale, given.zero_point + shift, limits)
    return quant.dequantize(quant.quantize(x if x.constant else x.inputs[0], quant=usual))


@FUSION.rule(*_ARITHMETIC)
def fold_parameters(op: TensorOp) -> Value | None:
    """Arithmetic on small dequantized constants, as in a batch norm, becomes one constant."""
    operands = [*map(_stored, op.inputs)]
    if not all(value.constant and value.constant.is_small for value in operands):
        return None
    return rebuild(op, *operands) if op.output.is_float else None


@FUSION.rule(*PICKING, quantized=True)
def dequantize_late(op: TensorOp) -> Value | None:
    """`op(dequantize(x))` becomes `dequantize(op(x))` if `op` only picks elements."""
    real = floats(op.inputs)
    if not real or not all(map(_is_dequantized, real)) or op.output.quant:
        return None
    first, *others = (_stored(value).type for value in real)
    assert first.quant is not None
    require(first.quant.per_tensor, "there is more than one scale")
    require(all(other.quant == first.quant for other in others), "the operands' scales differ")
    require(first.dtype == op.output.dtype, "the integers stand for another type")
    require(op.kind is not nn.pad or _is_exact(op.attrs["value"], first.quant), "the fill rounds")
    require(op.kind is not nn.max_pool or _sees_data(op), "a window may hold only -inf padding")
    return quant.dequantize(rebuild(op, *map(_stored, op.inputs), quant=first.quant))


@FUSION.rule(quant.quantize, quantized=True)
def requantize(x: Value, op: TensorOp) -> Value | None:
    """`quantize(dequantize(x))` becomes `quantize(x)`, which needs no floats."""
    return quant.quantize(_stored(x), out=op.output.type) if _is_dequantized(x) else None


@FUSION.rule(quant.quantize, quantized=True)
def fuse_op(x: Value, op: TensorOp) -> Value | None:
    """`quantize(op(dequantize(x)))` becomes `op(x)` on quantized types, which means the same."""
    if x.kind is None or x.kind.dialect != "nn" or x.kind.reference is None or x.quant:
        return None
    if x.kind in PICKING or x.producer.is_quantized:
        return None
    require(op.output.quant and op.output.quant.per_tensor, "the result has more than one scale")
    require(_only_quantized(x), "the result is also used in float")
    operands = _integer_operands(x.producer)
    current_builder().at(x.producer.source)
    return rebuild(x.producer, *operands, out=op.output.type)


@FUSION.rule(quant.quantize, quantized=True)
def quantize_early(x: Value, op: TensorOp) -> Value | None:
    """`quantize(op(x))` becomes `op(quantize(x))` if `op` picks or clamps, as rounding commutes."""
    if (x.kind not in PICKING and x.kind is not nn.clamp) or x.producer.is_quantized:
        return None
    target = op.output.quant
    require(target and target.per_tensor, "there is more than one scale")
    require(_only_quantized(x), "the result is also used in float")
    current_builder().at(x.producer.source)
    operands = [quant.quantize(v, quant=target) if v.is_float else v for v in x.inputs]
    return rebuild(x.producer, *operands, out=op.output.type)


@FUSION.rule(*COMPARISONS, nn.argmax, nn.cast)
def fuse_reader(op: TensorOp) -> Value | None:
    """`op(dequantize(x))` becomes `op(x)` if `op` gives integers or flags, as a comparison does."""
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
    """Folds quantize and dequantize ops into the types of the ops between them."""
    if not any(op.kind.dialect == "quant" for op in all_ops(module)):
        return
    apply_rules(module, STORAGE, merge=False)
    rules = FUSION + CLEANUP
    apply_rules(module, rules)
    if _fuse_state(module):
        apply_rules(module, rules)
