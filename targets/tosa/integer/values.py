"""Between the quantized values of `nn` and the fixed-point integers that TOSA computes on."""

import math

from fxdsl.dialects import nn, quant
from fxdsl.dialects.constants import compact
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import (
    F64,
    I8,
    I16,
    I32,
    U8,
    Array,
    Quantization,
    Shape,
    finite_range,
    tensor,
)
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer.fixed import MAX_I16, Fixed, integer, rescale


def quantization_of(value: Value) -> Quantization:
    """The value's quantization, or the nearest that TOSA has: int8, or int16 around zero."""
    q = value.quant
    assert q is not None
    zero_point = int(q.zero_point)
    if (q.storage == I8 and -128 <= zero_point < 128) or (q.storage, zero_point) == (I16, 0):
        return q
    if q.storage == U8 and 0 <= zero_point < 256:
        return Quantization.of(I8, q.scale, zero_point - 128, (q.lowest - 128, q.highest - 128))
    extent = max(q.highest - zero_point, zero_point - q.lowest - 1)
    return Quantization.of(I16, q.scale * math.ceil(extent / MAX_I16))


def is_fixed_point(value: Value) -> bool:
    """Whether `value` has one scale and at most 16 bits, whatever they are stored in."""
    q = value.quant
    return q is not None and q.per_tensor and q.highest - q.lowest < 1 << 16


def is_narrow(value: Value) -> bool:
    return quantization_of(value).storage == I8


def scale_of(value: Value) -> float:
    return float(quantization_of(value).scale)


def magnitude_of(value: Value) -> float:
    """The largest magnitude that a quantized value can have."""
    q = quantization_of(value)
    return float(max(q.highest - q.zero_point, q.zero_point - q.lowest) * q.scale)


def real_constant(value: Value) -> Array:
    """The numbers of a constant, with each axis that only repeats cut to one element."""
    array = value.array if value.quant and not value.quant.per_tensor else compact(value.array)
    return real_values(array, value.type).astype(F64)


def as_image(shape: Shape) -> Shape:
    """At least four axes. With one shape for all readers of a tensor, Vela never copies it."""
    return padded_to(shape, max(4, len(shape)))


def as_rows(shape: Shape, trailing: int = 1) -> Shape:
    """[1, height, width, row] for the rows of the `trailing` axes. NPUs work along the width."""
    outer, row = shape[:-trailing], math.prod(shape[-trailing:])
    rows, width = math.prod(outer), outer[-1] if outer else 1
    return (1, rows // width, width, row) if width >= 4 else (1, 1, rows, row)


def flip_sign(data: Value) -> Value:
    """uint8 as int8 less 128, or back."""
    before, after = (U8, I8) if data.dtype == U8 else (I8, U8)
    one = tosa.single(1 << 30, I32), tosa.single(30)
    zeros = (tosa.single(128 * (dtype == U8), dtype) for dtype in (before, after))
    signs = {"input_unsigned": before == U8, "output_unsigned": after == U8}
    return tosa.rescale(data, *one, *zeros, **signs, out=tensor(data.shape, after))


def read(value: Value, shape: Shape | None = None) -> Fixed:
    """The integers of a quantized value. It is reshaped first, where neighbouring views merge."""
    q = quantization_of(value)
    value = quant.quantize(value, quant=q) if value.constant else value
    value = value if shape is None else nn.reshape(value, shape=shape)
    own, data = value.quant, quant.storage_cast(value, out=tensor(value.shape, value.type.storage))
    if own is None or own == q:
        return Fixed(data, float(q.scale), int(q.zero_point))
    if q.storage == I8:
        is_flipped = data.kind is tosa.rescale and data.attrs["output_unsigned"]
        signed = data.inputs[0] if is_flipped else flip_sign(data)
        return Fixed(signed, float(q.scale), int(q.zero_point))
    wide = nn.cast(data, dtype=I32)
    centered = Fixed(tosa.sub(wide, integer(int(own.zero_point), wide)), float(own.scale))
    return rescale(centered, I16, float(q.scale))


def write(x: Fixed, like: Value) -> Value:
    """`x`, rounded and reshaped to the type of `like`."""
    own, q = like.quant, quantization_of(like)
    if own is None or own == q or q.storage == I8:
        data = rescale(x, q.storage, float(q.scale), int(q.zero_point)).data
        if (q.lowest, q.highest) != finite_range(q.storage):
            data = tosa.clamp(data, min_val=q.lowest, max_val=q.highest)
        data = data if own == q else flip_sign(data)
    else:
        wide = rescale(x, I32, float(own.scale)).data + int(own.zero_point)
        data = nn.cast(nn.clamp(wide, min=own.lowest, max=own.highest), dtype=own.storage)
    result = quant.storage_cast(data, out=like.type.with_shape(data.shape))
    return nn.reshape(result, shape=like.shape)
