"""Sinking transposes until they cancel, so that a network of convolutions stays channels-last."""

import math
from itertools import islice

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import inverse, padded_to
from fxdsl.dialects.types import Shape, without_ones
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.lowering.simplify.cleanup import CLEANUP
from fxdsl.lowering.simplify.fusion import FUSION, is_fixed
from fxdsl.lowering.simplify.views import PER_ELEMENT_OPS, keeps_order, require_movable

SINKING = RuleSet("sink-transposes", "Moves transposes below the ops that work in any layout.")

_IN_ANY_LAYOUT = {*PER_ELEMENT_OPS, nn.concat, nn.slice, nn.pad}
_WINDOWS = {nn.conv, nn.conv_transpose, nn.max_pool, nn.avg_pool, nn.resize}
_LOOKAHEAD = 16


def _is_free_to_undo(value: Value, perm: Shape) -> bool:
    if value.kind is nn.transpose and value.attrs["perm"] == perm:
        return True
    return is_fixed(value) or keeps_order(padded_to(value.shape, len(perm)), inverse(perm))


def _common_perm(operands: tuple[Value, ...], rank: int) -> Shape | None:
    """The perm of the operands' transposes, if undoing it on all of them moves no data."""
    perms = [v.attrs["perm"] for v in operands if v.kind is nn.transpose and v.rank == rank]
    if not perms:
        return None
    require(all(_is_free_to_undo(v, perms[0]) for v in operands), "an operand is in another layout")
    return perms[0]


def _undo(value: Value, perm: Shape) -> Value:
    if value.kind is nn.transpose and value.attrs["perm"] == perm:
        return value.inputs[0]
    if value.size == 1:
        return value
    padded = nn.reshape(value, shape=padded_to(value.shape, len(perm)))
    return nn.transpose(padded, perm=inverse(perm))


def _above(op: TensorOp, perm: Shape, *operands: Value, **attrs: object) -> Value:
    """`op` on untransposed operands, and the transpose after it."""
    quantization = op.output.quant and op.output.quant.transposed(inverse(perm))
    return nn.transpose(rebuild(op, *operands, quant=quantization, **attrs), perm=perm)


@SINKING.rule(*PER_ELEMENT_OPS, quantized=True)
def sink_through_elementwise(op: TensorOp) -> Value | None:
    """`f(transpose(a), transpose(b))` becomes `transpose(f(a, b))`.

    An operand may also be a constant or a vector, which costs nothing to transpose.
    """
    if (perm := _common_perm(op.inputs, op.output.rank)) is None:
        return None
    require_movable(op)
    return _above(op, perm, *(_undo(operand, perm) for operand in op.inputs))


@SINKING.rule(nn.concat, nn.slice, nn.reverse, nn.cumsum, nn.argmax, quantized=True)
def sink_through_axis(axis: int, op: TensorOp) -> Value | None:
    """`op(transpose(x), axis)` becomes `transpose(op(x, perm[axis]))`, for an op along one axis."""
    if (perm := _common_perm(op.inputs, op.output.rank)) is None:
        return None
    return _above(op, perm, *(_undo(operand, perm) for operand in op.inputs), axis=perm[axis])


@SINKING.rule(nn.pad, quantized=True)
def sink_through_pad(x: Value, before: Shape, after: Shape, op: TensorOp) -> Value | None:
    """`pad(transpose(x))` becomes `transpose(pad(x))`, with the amounts permuted."""
    if x.kind is not nn.transpose:
        return None
    perm = x.attrs["perm"]
    before, after = (tuple(sizes[axis] for axis in inverse(perm)) for sizes in (before, after))
    return _above(op, perm, x.inputs[0], before=before, after=after)


@SINKING.rule(nn.sum, nn.mean, nn.prod, nn.amax, nn.amin, quantized=True)
def sink_through_reduction(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """`reduce(transpose(x))` becomes `transpose(reduce(x))`, which leaves less to transpose."""
    if x.kind is not nn.transpose:
        return None
    perm = x.attrs["perm"]
    return _above(op, perm, x.inputs[0], axes=sorted(perm[axis] for axis in axes))


@SINKING.rule(nn.softmax, nn.log_softmax, nn.rms_norm, nn.layer_norm, quantized=True)
def sink_through_normalization(x: Value, op: TensorOp) -> Value | None:
    """`norm(transpose(x))` becomes `transpose(norm(x))`, and so for a softmax.

    The normalized axes must become the last ones, which is where targets have these ops.
    """
    if x.kind is not nn.transpose:
        return None
    perm = x.attrs["perm"]
    axes = [perm[axis] for axis in op.attrs.get("axes") or [op.attrs["axis"]]]
    require(axes == list(range(x.rank - len(axes), x.rank)), "its axes would not be the last")
    moved = {"axes": axes} if "axes" in op.attrs else {"axis": axes[0]}
    return _above(op, perm, x.inputs[0], *tuple(op.inputs)[1:], **moved)


@SINKING.rule(nn.reshape)
def sink_through_reshape(x: Value, shape: Shape) -> Value | None:
    """`reshape(transpose(x))` becomes `transpose(reshape(x))`.

    The reshape may only merge or split axes that the transpose keeps side by side.
    """
    if x.kind is not nn.transpose or x.size == 0:
        return None
    require(x.has_one_use(), "the transpose has another user")
    perm = x.attrs["perm"]
    blocks = _matching_blocks(x.shape, shape)
    for old, _ in blocks:
        sources = [perm[axis] for axis in old]
        between = x.inputs[0].shape[min(sources, default=0) : max(sources, default=-1) + 1]
        in_order = sources == sorted(sources) and len(without_ones(between)) == len(sources)
        require(in_order, "it merges axes that the transpose brought together")
    order = [axis for _, new in sorted(blocks, key=lambda b: perm[b[0][0]]) for axis in new]
    order = [axis for axis in order if shape[axis] != 1]
    for axis in (axis for axis, size in enumerate(shape) if size == 1):
        order.insert(axis, axis)
    source = nn.reshape(x.inputs[0], shape=[shape[axis] for axis in order])
    return nn.transpose(source, perm=inverse(tuple(order)))


@SINKING.rule(nn.reshape)
def shuffle_in_place(x: Value, shape: Shape, op: TensorOp) -> Value | None:
    """A shuffle of channels or pixels, `reshape(transpose(x))`, becomes one to channels-last.

    The transpose that then follows it cancels that of the convolutions which read it.
    """
    if x.kind is not nn.transpose or x.size == 0 or not x.has_one_use():
        return None
    wanted = _perm_of_windows(op.output) or tuple(range(len(shape)))
    require(not keeps_order(shape, wanted), "no convolution or pool wants another layout")
    blocks = _matching_blocks(x.shape, shape)
    require(all(len(new) == 1 for _, new in blocks), "the reshape splits an axis")
    sources = {new[0]: old for old, new in blocks}
    order = [axis for new in wanted for axis in sources.get(new, ())]
    moved = nn.transpose(x, perm=[*(a for a in range(x.rank) if a not in order), *order])
    merged = nn.reshape(moved, shape=[shape[axis] for axis in wanted])
    return nn.transpose(merged, perm=inverse(wanted))


def _perm_of_windows(value: Value) -> Shape | None:
    """The one transpose through which convolutions and pools soon read `value`."""
    reached, perms = [value], set()
    for source in islice(reached, _LOOKAHEAD):
        for user in source.users:
            if not isinstance(user, TensorOp):
                continue
            if user.kind in _WINDOWS:
                return None
            if user.kind is nn.transpose:
                if any(getattr(reader, "kind", None) in _WINDOWS for reader in user.output.users):
                    perms.add(user.attrs["perm"])
            elif user.kind in _IN_ANY_LAYOUT and user.output.rank == value.rank:
                reached.append(user.output)
    return perms.pop() if len(perms) == 1 else None


def _matching_blocks(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Splits both shapes' axes, but for those of size one, into runs with equal products."""
    old_axes, new_axes = ([a for a, size in enumerate(s) if size != 1] for s in (old, new))
    blocks = []
    while old_axes:
        left, right = [old_axes.pop(0)], [new_axes.pop(0)]
        while (a := math.prod(old[i] for i in left)) != (b := math.prod(new[i] for i in right)):
            (left if a < b else right).append((old_axes if a < b else new_axes).pop(0))
        blocks.append((left, right))
    return blocks


LAYOUT = RuleSet.of(
    "optimize-layout",
    CLEANUP,
    SINKING,
    FUSION,
    doc="Sinks and cancels transposes, and folds what that brings next to a convolution.",
)
