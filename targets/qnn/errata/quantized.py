"""Errata of ops on quantized types that depend on their encodings."""

import math

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import U16, Quantization
from fxdsl.lowering.decompose.widening import compute_in_floats
from fxdsl.lowering.rules import Replacement
from fxdsl.quantization.roles import WEIGHTED
from fxdsl.targets.qnn.encodings import FIXED_RESULTS, is_wide, native, shares_encoding, storage_of
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import Reproducer, floats, normal, rounded, weights

ERRATA = Errata()

_FINEST_SCORE, _FINEST_CEILING = 2.0**-14, 2.0**-16


def _in_float(op: TensorOp, applies: object) -> Replacement:
    varies = not all(value.constant for value in op.inputs)
    return compute_in_floats.body(op) if applies and varies and op.is_quantized else None


def _is_wide(op: TensorOp) -> bool:
    return any(map(is_wide, (*op.inputs, op.output)))


def _wide(x: Value, scale: float) -> Value:
    return rounded(x, scale, 1 << 15, U16)


def _is_nearest(op: TensorOp) -> bool:
    return op.kind is nn.resize and op.attrs["mode"] == "nearest"


@ERRATA.prepare(
    nn.log,
    on=Reproducer(lambda x: _wide(nn.log(rounded(x, 2**-13, 0, U16)), 7e-4), floats(0, 2**-13, 1)),
)
def log_in_float(op: TensorOp) -> Replacement:
    """The 16-bit Log is wrong at and near zero.

    `log(x)` becomes `quantize(log(dequantize(x)))`.
    """
    return _in_float(op, _is_wide(op))


@ERRATA.prepare(
    nn.ceil,
    on=Reproducer(lambda x: _wide(nn.ceil(_wide(x, 1e-6)), 2**-8), normal(4, 16, scale=0.01)),
)
def ceil_in_float(x: Value, op: TensorOp) -> Replacement:
    """The 16-bit Ceil is wrong if the scale of its operand is 2⁻²⁰ or so, or finer.

    Below a scale of 2⁻¹⁶, `ceil(x)` becomes `quantize(ceil(dequantize(x)))`.
    """
    return _in_float(op, x.quant and is_wide(x) and x.quant.scale.max() < _FINEST_CEILING)


@ERRATA.prepare(
    nn.clamp,
    on=Reproducer(
        lambda x: _wide(nn.clamp(_wide(_wide(x, 2e-4) * 2, 4e-4), min=0, max=6), 2e-4), (1, 4, 4, 8)
    ),
)
def clamp_16_bits_in_float(min: float, max: float, op: TensorOp) -> Replacement:
    """A 16-bit ReluMinMax may be dropped.

    `clamp(x)` becomes `quantize(clamp(dequantize(x)))`, unless it is a ReLU.
    """
    return _in_float(op, _is_wide(op) and (min, max) != (0, math.inf))


@ERRATA.prepare(
    nn.elu, on=Reproducer(lambda x: nn.elu(-nn.abs(x), alpha=-0.25), (4, 16), quantize="a16w8")
)
def elu_in_float(alpha: float, op: TensorOp) -> Replacement:
    """The quantized Elu fails unless its alpha is positive.

    `elu(x)` becomes `quantize(elu(dequantize(x)))`.
    """
    return _in_float(op, alpha <= 0)


@ERRATA.prepare(
    nn.resize,
    on=Reproducer(
        lambda x: rounded(nn.resize(rounded(x, 0.03, 128), space=(8, 8), mode="nearest"), 0.07, 99),
        (1, 4, 4, 3),
    ),
)
def requantize_after_nearest(x: Value, op: TensorOp) -> Value | None:
    """A nearest resize copies the stored integers, whatever the encoding of its result says.

    `resize(x)` keeps the encoding of x, and a Convert follows it.
    """
    own = x.quant and native(x.quant)
    if not (_is_nearest(op) and own and op.output.quant) or x.quant == op.output.quant == own:
        return None
    resized = rebuild(op, quant.quantize(x, quant=own), quant=own)
    return quant.quantize(resized, out=op.output.type)


@ERRATA.prepare(
    nn.softmax,
    on=Reproducer(lambda x: rounded(nn.softmax(rounded(x, 0.03, 128), axis=1), 0.008, 99), (4, 4)),
)
def softmax_without_zero_point(x: Value, op: TensorOp) -> Value | None:
    """Softmax ignores the zero point of its result.

    `softmax(x)` gives the same scale with a zero point of 0, and a Convert follows it.
    """
    result = x.quant and op.output.quant and native(op.output.quant, storage_of(op))
    if not result or not result.zero_point:
        return None
    shares = rebuild(op, x, quant=Quantization.of(result.storage, result.scale))
    return quant.quantize(shares, out=op.output.type)


@ERRATA.prepare(
    nn.softmax,
    on=Reproducer(
        lambda x: nn.softmax(x @ nn.transpose(x, perm=(1, 0)), axis=1),
        normal(4, 8, scale=0.02),
        quantize="a16w8",
    ),
)
def coarsen_softmax_scores(x: Value, op: TensorOp) -> Value | None:
    """Softmax is off by up to a half if the scale of its operand is below 2⁻¹⁴.

    `softmax(x)` first converts x to the scale 2⁻¹⁴.
    """
    own = x.quant and op.output.quant and native(x.quant, storage_of(op))
    if not own or own.scale >= _FINEST_SCORE:
        return None
    coarse = Quantization.of(own.storage, _FINEST_SCORE, own.zero_point)
    return rebuild(op, quant.quantize(x, quant=coarse), out=op.output.type)


@ERRATA.prepare(
    *WEIGHTED,
    on=Reproducer(
        lambda x: nn.linear(nn.sigmoid(x), weights(16, 4), weights(16)), (12, 4), quantize="a16w8"
    ),
)
def read_past_conversion(x: Value, op: TensorOp) -> Value | None:
    """A layer skips a Convert that cannot be fused backward, and so misreads its own bias.

    `linear(convert(sigmoid(x)))` becomes `linear(sigmoid(x))`, with the bias in that scale.
    """
    if x.kind is not quant.quantize or not (source := x.inputs[0]).kind or not source.quant:
        return None
    producer = source.producer
    is_forced = source.kind in FIXED_RESULTS or shares_encoding(producer) or _is_nearest(producer)
    if not is_forced or source.type.storage != storage_of(op):
        return None
    return rebuild(op, source, *op.inputs[1:], out=op.output.type)
