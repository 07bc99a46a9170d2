"""Quantized convolutions, linear layers and matrix products."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import I8, I16, I32, I64, Array, Quantization, Shape, tensor
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.quantization.constants import quantize_constant, real_array
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer import fixed
from fxdsl.targets.tosa.integer.fixed import Fixed
from fxdsl.targets.tosa.integer.values import (
    as_rows,
    is_narrow,
    quantization_of,
    read,
    scale_of,
    write,
)
from fxdsl.targets.tosa.windows import batched, window_attrs

PRODUCTS = RuleSet("integer-products")

_BIAS_BITS = {I8: 31, I16: 39}
"""By the type of the input. TOSA has 48 bits for the second, but Ethos-U only 40."""

POINTWISE = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1)}


def fixed_filter(kind: OpKind, image: Fixed, weight: Array, outputs: int) -> Fixed:
    """The sums of a convolution by plain integers, without padding or strides."""
    wide = I32 if image.dtype == I8 else I64
    zero_points = tosa.single(image.zero_point, image.dtype), tosa.single(0)
    operands = image.data, nn.const(weight), nn.const(np.zeros(outputs, wide)), *zero_points
    return Fixed(kind(*operands, **POINTWISE, acc_type=wide), image.scale)


def _weight_quantization(weight: Value) -> Quantization:
    """TOSA's form: int8, with a zero point or a scale per output, but not both and no blocks."""
    q = weight.quant
    require(q, "the weight is float")
    assert q is not None
    if q.per_tensor and is_narrow(weight):
        return quantization_of(weight)
    per_output = q.axes == (0,) and len(q.scale) == weight.shape[0]
    if q.storage == I8 and per_output and not q.zero_point.any():
        return q
    require(weight.constant, "a weight that varies must have 8 bits")
    peaks = np.abs(real_array(weight)).max(tuple(range(1, weight.rank)), keepdims=True)
    return Quantization.of(I8, np.where(peaks > 0, peaks, peaks.max() or 1) / 127, 0, (-127, 127))


def _filter(
    kind: OpKind, op: TensorOp, shape: Shape, weight_shape: Shape, **window: object
) -> Value:
    """An op on (x, weight, bias) as `kind`, with x in `shape`."""
    x, weight, *bias = op.inputs
    require(x.quant, "the input is a float constant")
    q, dtype = _weight_quantization(weight), quantization_of(x).storage
    scale, accumulator = scale_of(x) * q.scale.ravel(), I32 if dtype == I8 else I64
    offsets = np.zeros(weight.shape[0])
    if bias and bias[0].constant:
        offsets = np.rint(real_array(bias[0]) / scale)
        fits = (np.abs(offsets) < 2.0 ** _BIAS_BITS[dtype]).all()
        require(fits, "the bias is too large for the scales of the input and the weight")
    elif bias:
        require(accumulator == I32, "a bias that varies needs an input of 8 bits")

    image = read(x, shape)
    if weight.constant:
        taps = quant.storage_cast(quant.quantize(weight, quant=q), out=tensor(weight.shape, I8))
    else:
        taps = read(weight).data
    if kind is tosa.depthwise_conv2d:
        taps = nn.transpose(taps, perm=(1, 2, 0, 3))
    if bias and not bias[0].constant:
        start = fixed.rescale(read(bias[0]), I32, scale).data
    else:
        start = nn.const(offsets.astype(accumulator))
    zero_points = tosa.single(image.zero_point, dtype), tosa.single(q.zero_point.flat[0])
    taps = nn.reshape(taps, shape=weight_shape)
    sums = kind(image.data, taps, start, *zero_points, **window, acc_type=accumulator)
    return write(Fixed(sums, scale), op.output)


@PRODUCTS.rule(nn.conv, quantized=True)
def integer_conv(x: Value, weight: Value, groups: int, op: TensorOp) -> Value:
    """A quantized convolution becomes CONV2D, CONV3D or DEPTHWISE_CONV2D, and a RESCALE."""
    require(groups in (1, x.shape[-1]), "TOSA has no grouped convolution")
    window = window_attrs(op)
    if groups == 1:
        kind = tosa.conv2d if x.rank == 4 else tosa.conv3d
        return _filter(kind, op, x.shape, weight.shape, **window)
    shape = (*weight.shape[1:3], groups, weight.shape[0] // groups)
    return _filter(tosa.depthwise_conv2d, op, x.shape, shape, **window)


@PRODUCTS.rule(nn.conv_transpose, quantized=True)
def integer_conv_transpose(x: Value, weight: Value, groups: int, op: TensorOp) -> Value:
    """A quantized transposed convolution becomes TRANSPOSE_CONV2D and a RESCALE per channel."""
    require(groups == 1, "TOSA has no grouped convolution")
    return _filter(tosa.transpose_conv2d, op, x.shape, weight.shape, **window_attrs(op))


@PRODUCTS.rule(nn.linear, quantized=True)
def integer_linear(x: Value, weight: Value, op: TensorOp) -> Value:
    """A quantized linear layer becomes a 1x1 CONV2D, with each row of its input as a pixel."""
    require(weight.constant, "the weight varies")
    outputs, inputs = weight.shape
    return _filter(tosa.conv2d, op, as_rows(x.shape), (outputs, 1, 1, inputs), **POINTWISE)


@PRODUCTS.rule(nn.matmul, quantized=True)
def integer_matmul(a: Value, b: Value, op: TensorOp) -> Value:
    """A quantized matrix product becomes MATMUL and a RESCALE.

    A constant factor with several scales is first rounded to a single one.
    """
    require(a.quant and b.quant, "a factor is float")
    a, b = (v if v.quant and v.quant.per_tensor else quantize_constant(v, I8) for v in (a, b))
    a, b = batched(a, b, op.output.shape[:-2])
    return write(fixed.matrix_product(read(a), read(b)), op.output)
