"""Formulas that are rounded only at their ends, as the values inside may span any range.

`asinh` has squares and a quotient inside. TOSA looks a whole formula of one tensor up in one table,
and a target with floats computes it in those.
"""

from collections.abc import Iterator, Mapping, Sequence

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.quantization.needs import Need, is_mask_constant

_STEEP = frozenset({nn.log, nn.reciprocal, nn.rsqrt, nn.sqrt, nn.pow, nn.div})
_JUMPS = frozenset({nn.floor, nn.ceil, nn.round})
_MIXING = frozenset({nn.add, nn.sum, nn.mean, nn.reshape, nn.transpose, nn.slice})
_LONGEST = 48
_HIGHEST_RANK = 4
"""Above it, legalization may put reshapes between float ops, and they are no longer one table."""


def unrounded_regions(
    ops: Sequence[TensorOp], formats: IntegerFormats, needs: Mapping[Value, Need]
) -> Iterator[list[TensorOp]]:
    """Each region's ops in order. Only the last one's result is used outside."""
    if not (formats.has_tables or formats.has_float):
        return
    for formula in find_formulas(ops):
        masks = (is_mask_constant(v) for op in formula for v in op.inputs if v.is_float)
        if needs.get(formula[-1].output, Need()).is_score and any(masks):
            continue
        if formats.has_tables and formula[-1].output.rank > _HIGHEST_RANK:
            continue
        if not formats.has_tables and (power := power_before_log(formula)):
            yield [*power, *formula]
        elif len(formula) > 1 and (formats.has_tables or any(map(is_steep, formula))):
            yield formula


def is_steep(op: TensorOp) -> bool:
    """Whether `op` is looked up in a table, and has a jump or a pole."""
    is_lookup = len(_varying(op)) == 1 and bool(op.inputs) and op.inputs[0].is_float
    if op.kind is nn.cast:
        return is_lookup and not op.output.is_float
    if op.kind in (nn.div, nn.pow):
        exponent = op.inputs[1].scalar
        return is_lookup and (exponent is None if op.kind is nn.div else (exponent or 1) < 1)
    return op.kind in _STEEP | _JUMPS and is_lookup


def source_of(formula: Sequence[TensorOp]) -> Value:
    return _varying(formula[0])[0]


def _varying(op: TensorOp) -> list[Value]:
    return [value for value in op.inputs if value.scalar is None]


def find_formulas(ops: Sequence[TensorOp]) -> Iterator[list[TensorOp]]:
    """The largest sets of elementwise ops on one float tensor that have one float result."""
    places, taken = {op: place for place, op in enumerate(ops)}, set[TensorOp]()
    for last in reversed(ops):
        if last in taken or not _is_pointwise(last) or not last.output.is_float:
            continue
        region, operands, best = [last], set(_varying(last)), []
        while len(region) <= _LONGEST:
            if len(operands) == 1 and (source := next(iter(operands))).is_float:
                best = region.copy() if not source.constant else best
            inner = [
                value.producer
                for value in operands
                if value.kind and _is_pointwise(value.producer) and set(value.users) <= set(region)
            ]
            if not inner:
                break
            region.append(op := max(inner, key=places.__getitem__))
            operands = (operands - {op.output}) | set(_varying(op))
        if best:
            taken.update(best)
            yield sorted(best, key=places.__getitem__)


def _is_pointwise(op: TensorOp) -> bool:
    if not op.kind.elementwise or op.kind in _JUMPS or not _varying(op):
        return False
    is_logic = op.output.is_float or op.output.dtype.kind == "b"
    return is_logic and all(value.shape == op.output.shape for value in _varying(op))


def is_square(op: TensorOp) -> bool:
    if op.kind is nn.pow:
        return op.inputs[1].scalar == 2
    return op.kind is nn.mul and op.inputs[0] is op.inputs[1]


def power_before_log(formula: Sequence[TensorOp]) -> list[TensorOp] | None:
    """If `formula` takes the log of weighted sums of squares: the ops that compute those."""
    if not any(op.kind is nn.log for op in formula):
        return None
    found: list[TensorOp] = []

    def visit(value: Value, users: Sequence[TensorOp]) -> bool:
        if value.kind is None or not set(value.users) <= set(users) or len(found) > _LONGEST:
            return False
        op = value.producer
        if not is_square(op):
            constants = [v for v in op.inputs if v.constant]
            is_weighted = op.kind in (nn.mul, nn.linear, nn.matmul) and len(constants) == 1
            is_weighted = is_weighted and len(op.inputs) == 2 and constants[0].array.min() >= 0
            if not is_weighted and (op.kind not in _MIXING or constants):
                return False
            if not all(visit(v, [op]) for v in dict.fromkeys(op.inputs) if not v.constant):
                return False
        found.append(op)
        return True

    return found if visit(source_of(formula), formula) else None
