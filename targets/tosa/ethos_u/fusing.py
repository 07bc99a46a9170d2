"""Exact rewrites of `tosa` ops, into the patterns that Vela fuses or runs on its fastest unit."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.function import functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I32, tensor
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa import dialect as tosa

FUSING = RuleSet("fuse-for-vela")
STATING = RuleSet("state-activations")

_SCALES_INPUTS = frozenset({tosa.add, tosa.sub, tosa.maximum, tosa.minimum, tosa.mul})
_SCALES_INPUTS |= {tosa.reduce_sum, tosa.equal, tosa.greater, tosa.greater_equal, tosa.abs}
_FILTERS = frozenset({tosa.conv2d, tosa.conv3d, tosa.depthwise_conv2d, tosa.transpose_conv2d})
_SCALES_OUTPUT = _FILTERS | _SCALES_INPUTS | {tosa.matmul, tosa.table}


def _is_widening(value: Value) -> bool:
    is_rescale = value.kind is tosa.rescale and value.dtype == I32
    return is_rescale and value.inputs[0].type.storage.itemsize < 4


@FUSING.rule(*_SCALES_INPUTS, quantized=True)
def unshare_widening(op: TensorOp) -> Value | None:
    """A RESCALE to int32 with several readers becomes one for each, which Vela can fuse into it."""
    shared = [_is_widening(value) and not value.has_one_use() for value in op.inputs]
    if not any(shared):
        return None
    pairs = zip(op.inputs, shared)
    operands = [rebuild(v.producer, *v.inputs, out=v.type) if copy else v for v, copy in pairs]
    return rebuild(op, *operands, out=op.output.type)


def _widened(x: Value, zero_point: Value) -> Value:
    one = tosa.single(1 << 30, I32), tosa.single(30)
    return tosa.rescale(x, *one, zero_point, tosa.single(0, I32))


def _plus_zero(x: Value, zero_point: Value) -> Value:
    """`x` less its zero point in int32, from an elementwise op."""
    dtype, shape = x.type.storage, (1,) * x.rank
    zero = tosa.const(value=Constant(np.zeros(shape, dtype)), out=tensor(shape, dtype))
    if dtype == I32:
        return tosa.add(x, zero)
    return tosa.add(_widened(x, zero_point), _widened(zero, tosa.single(0, dtype)))


def _fuses_into_producer(rescale: TensorOp) -> bool:
    x, multiplier, *_ = rescale.inputs
    if x.kind is tosa.resize:  # which can only shift its result
        return x.has_one_use() and int(multiplier.array.flat[0]).bit_count() == 1
    return x.kind in _SCALES_OUTPUT and x.has_one_use()


@FUSING.rule(tosa.rescale, quantized=True)
def rescale_as_sum(x: Value, x_zp: Value, op: TensorOp) -> Value:
    """`rescale(x)` becomes `rescale(x + 0)`. Alone, it would take the slower pooling unit."""
    require(not _fuses_into_producer(op), "it fuses into its producer")
    readers = {getattr(user, "kind", None) for user in op.output.users}
    require(not (_is_widening(op.output) and readers <= _SCALES_INPUTS), "it fuses into its reader")
    special = ("per_channel", "input_unsigned", "output_unsigned")
    require(not any(op.attrs[name] for name in special), "only the pooling unit has this kind")
    require(x.type.storage.itemsize <= 4, "int48 cannot be added to")
    _, multiplier, shift, _, y_zp = op.inputs
    wide = _plus_zero(x, x_zp)
    return rebuild(op, wide, multiplier, shift, tosa.single(0, I32), y_zp, out=op.output.type)


@STATING.rule(tosa.rescale, quantized=True)
def state_relu(x: Value, y_zp: Value, op: TensorOp) -> Value:
    """A RESCALE whose saturation is a ReLU gets that as a CLAMP, as LiteRT and ExecuTorch write it.

    The NPU does the same work. But for a U55 or U65 operation with no activation, Vela's scheduler
    and its estimate assume the rate of a table (`EstimateAOCyclesPerElement`).
    """
    is_relu = op.output.type.storage == I8 and y_zp.array.item() == -128
    require(is_relu and x.kind in _FILTERS and x.has_one_use(), "it is no ReLU of a layer")
    readers = {getattr(user, "kind", None) for user in op.output.users}
    require(readers.isdisjoint((tosa.clamp, tosa.table)), "it has an activation")
    sums = rebuild(op, *op.inputs, out=op.output.type)
    return tosa.clamp(sums, min_val=-128, max_val=127, out=op.output.type)


def _kept_apart(output: Value) -> Value:
    """Vela fuses a transpose or reverse into an output's producer, and loses that output."""
    views = [output]
    for view in views:
        nearby = [user.output for user in view.users if isinstance(user, TensorOp) and user.outputs]
        if any(value.kind in (tosa.transpose, tosa.reverse) for value in nearby):
            return tosa.identity(output, out=output.type)
        views += [value for value in nearby if value.kind is tosa.reshape]
    return output


@define_pass("fuse-for-vela", FUSING)
def FUSE_FOR_VELA(module: ModuleOp) -> None:
    """Rewrites `tosa` ops into the patterns that Vela fuses."""
    apply_rules(module, FUSING, merge=False)
    keep_outputs_apart(module)


@define_pass(STATING.name, STATING)
def STATE_ACTIVATIONS(module: ModuleOp) -> None:
    """Writes out the ReLUs that saturation already does."""
    apply_rules(module, STATING, merge=False)  # equal ops are apart on purpose by now


def keep_outputs_apart(module: ModuleOp) -> None:
    for function in functions(module):
        with Builder(function.terminator):
            function.set_outputs([*map(_kept_apart, function.outputs)])
