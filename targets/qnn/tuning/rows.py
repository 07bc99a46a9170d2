"""Padding a sequence to a multiple of eight tokens, once for all the layers that it goes through.

The extra rows are copies of real ones, so they stay within every range. They are dropped wherever
an op mixes rows, as attention does with its keys, so they never reach a result.
"""

import math

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.lowering.decompose.pieces import like, part
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.passes import define_pass
from fxdsl.targets.qnn.tuning.tiles import ROWS

_FEWEST_ROWS = 3 * ROWS
_FEWEST_LAYERS = 8  # that repay the copies at both ends
_ALONG_AXES = {nn.layer_norm, nn.rms_norm, nn.softmax, nn.slice, nn.concat}
_ALONG_AXES |= {nn.mean, nn.sum, nn.amax, nn.amin}

Axes = dict[int, int]
"""For an op on padded rows: where the rows are in each operand that has them, by its index."""


@define_pass("pad-rows")
def PAD_ROWS(module: ModuleOp) -> None:
    """Pads the rows of 8-bit linear layers, and of the ops between them, to a multiple of eight."""
    for function in methods(module):
        if plan := _plan(function):
            _pad(function, plan)


def _plan(function: Function) -> dict[TensorOp, tuple[Axes, int]]:
    """The ops to pad, with the axis of the rows in their operands and in their result."""
    plan: dict[TensorOp, tuple[Axes, int]] = {}
    axis_of: dict[Value, int] = {}
    for op in function.ops:
        if len(op.outputs) != 1 or op.kind.is_constant:
            continue
        known = [(index, axis_of[v]) for index, v in enumerate(op.inputs) if v in axis_of]
        for index, axis in known or _rows_of_layer(op):
            if (found := _follow(op, index, axis)) and _has_one_scale(op, found[0]):
                plan[op], axis_of[op.output] = found, found[1]
                break
    for op in reversed(list(plan)):  # keys and values are cut before they are rearranged
        only_rearranges = op.kind.is_view or (op.output.rank == 4 and op.kind is not nn.matmul)
        if only_rearranges and not _is_read_padded(op.output, plan):
            del plan[op]
    return plan if sum(op.kind is nn.linear for op in plan) >= _FEWEST_LAYERS else {}


def _rows_of_layer(op: TensorOp) -> list[tuple[int, int]]:
    if op.kind is not nn.linear or op.output.type.storage.itemsize > 1:
        return []
    outer = op.output.shape[:-1]
    rows = math.prod(outer)
    return [(0, outer.index(rows))] if rows > _FEWEST_ROWS and rows % ROWS and rows in outer else []


def _follow(op: TensorOp, index: int, axis: int) -> tuple[Axes, int] | None:
    """Where rows that enter at an operand's axis come out, if `op` treats each by itself."""
    x, result = op.inputs[index], op.output
    if op.kind.elementwise or op.kind in (quant.quantize, quant.dequantize):
        back = x.rank - axis
        having = (i for i, v in enumerate(op.inputs) if v.rank >= back and v.shape[-back] > 1)
        return {i: op.inputs[i].rank - back for i in having}, result.rank - back
    if op.kind in _ALONG_AXES and axis not in op.attrs.get("axes", [op.attrs.get("axis")]):
        return dict.fromkeys(range(len(op.inputs) if op.kind is nn.concat else 1), axis), axis
    if index > 0:
        return None
    if op.kind is nn.linear and axis < x.rank - 1:
        return {0: axis}, axis
    if op.kind is nn.matmul and axis == x.rank - 2:
        return {0: axis}, result.rank - 2
    if op.kind is nn.transpose:
        return {0: axis}, op.attrs["perm"].index(axis)
    if op.kind is nn.reshape:
        for moved, size in enumerate(result.shape):
            if (math.prod(result.shape[:moved]), size) == (
                math.prod(x.shape[:axis]),
                x.shape[axis],
            ):
                return {0: axis}, moved
    return None


def _has_one_scale(op: TensorOp, axes: Axes) -> bool:
    padded = (op.output, *(op.inputs[index] for index in axes))
    return all(value.quant is None or value.quant.per_tensor for value in padded)


def _is_read_padded(value: Value, plan: dict[TensorOp, tuple[Axes, int]]) -> bool:
    readers = ((use.operation, use.index) for use in value.uses)
    return any(isinstance(op, TensorOp) and op in plan and i in plan[op][0] for op, i in readers)


def _pad(function: Function, plan: dict[TensorOp, tuple[Axes, int]]) -> None:
    twins: dict[tuple[Value, int], Value] = {}

    def padded(x: Value, axis: int) -> Value:
        if (x, axis) not in twins:
            twins[x, axis] = nn.concat(x, part(x, axis, 0, -x.shape[axis] % ROWS), axis=axis)
        return twins[x, axis]

    cuts = []
    for op, (axes, axis) in plan.items():
        rows = op.output.shape[axis]
        with Builder(op):
            operands = [padded(v, axes[i]) if i in axes else v for i, v in enumerate(op.inputs)]
            shape = resized(op.output.shape, [axis], rows + -rows % ROWS)
            twin = like(op, *operands, **({"shape": shape} if op.kind is nn.reshape else {}))
            cut = part(twin, axis, 0, rows)
        op.output.replace_all_uses_with(cut)
        twins[cut, axis] = twin
        cuts += [cut.producer, op]
    erase_dead(cuts)
