"""Folding scales, shifts and padding into the convolution or linear beside them."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import inverse, padded_to
from fxdsl.dialects.types import Shape, without_ones
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared

FUSION = RuleSet("fold-into-layers", "Folds batch norms, biases and padding into layers.")
x, weight, bias, perm, amount = captures("x weight bias perm amount")

_layer = named(
    "layer",
    either(
        nn.linear(x, weight, bias), nn.conv(x, weight, bias), nn.conv_transpose(x, weight, bias)
    ),
)
_output = either(_layer, nn.transpose(_layer, perm=perm))


def is_fixed(value: Value) -> bool:
    """Whether `value` is a constant, or a dequantized or reshaped one."""
    while value.kind is not None and (value.kind.is_view or value.kind.dialect == "quant"):
        value = value.inputs[0]
    return value.constant is not None


def along_axes(value: Value, x: Value, axes: Shape) -> Value:
    """`value`, which is broadcast against `x` and varies only along `axes`, with their sizes."""
    shape = padded_to(value.shape, x.rank)
    fits = all(n == 1 or (i in axes and n == x.shape[i]) for i, n in enumerate(shape[-x.rank :]))
    require(value.rank <= x.rank and fits, "the operand varies along other axes")
    kept = nn.reshape(value, shape=[shape[axis] for axis in axes])
    return nn.broadcast(kept, shape=[x.shape[axis] for axis in axes])


def per_channel(amount: Value, layer: Value, perm: Shape | None) -> Value:
    """`amount`, which meets the channels-last `layer` after `perm`, as one value per channel."""
    if perm is None:
        return along_axes(amount, layer, (layer.rank - 1,))
    return along_axes(amount, nn.transpose(layer, perm=perm), inverse(perm)[-1:])


def in_layout(value: Value, perm: Shape | None) -> Value:
    return value if perm is None else nn.transpose(value, perm=perm)


@FUSION.rule(_output + amount)
def fold_shift(
    layer: Value, x: Value, weight: Value, bias: Value | None, perm: Shape | None, amount: Value
) -> Value:
    """`layer(x, w, b) + c` becomes `layer(x, w, b + c)`, for one `c` per output channel."""
    if bias is not None:
        require(amount.constant and bias.constant, "the bias and the shift are not both constant")
    require(is_fixed(amount) or amount.rank == 1, "the shift is not a bias")
    shift = per_channel(amount, layer, perm)
    return in_layout(
        rebuild(layer.producer, x, weight, shift if bias is None else bias + shift), perm
    )


@FUSION.rule(_output * amount)
def fold_scale(
    layer: Value, x: Value, weight: Value, bias: Value | None, perm: Shape | None, amount: Value
) -> Value:
    """`layer(x, w, b) * k` becomes `layer(x, w * k, b * k)`, for a constant `k` per channel."""
    constants = (amount, weight, amount if bias is None else bias)
    require(all(value.constant for value in constants), "the scale or weight is not constant")
    require(weight.has_one_use(), "the weight is shared, and would be stored twice")
    require(np.isfinite(amount.array).all(), "the scale is not finite")
    scale = per_channel(amount, layer, perm)
    scaled = weight * nn.reshape(scale, shape=(*scale.shape, *[1] * (weight.rank - 1)))
    return in_layout(rebuild(layer.producer, x, scaled, bias and bias * scale), perm)


_padded = named("padded", shared(nn.pad(x, value=0.0)))


_image = either(_padded, shared(nn.transpose(_padded, perm=perm)), shared(nn.reshape(_padded)))


def _padding_of(image: Value, padded: Value, perm: Shape | None, side: str) -> Shape:
    """The amounts on one side of a pad, for the axes of `image`, which is a view of its result."""
    amounts = padded.attrs[side]
    if perm is not None:
        return tuple(amounts[axis] for axis in perm)
    require(without_ones(image.shape) == without_ones(padded.shape), "the reshape merges axes")
    require(padded.inputs[0].size, "there is only padding")
    longer = (amount for amount, size in zip(amounts, padded.shape) if size != 1)
    return tuple(0 if size == 1 else next(longer) for size in image.shape)


@FUSION.rule(nn.conv(_image, weight, bias), quantized=True)
def fold_padding(
    padded: Value, x: Value, weight: Value, bias: Value | None, perm: Shape | None, op: TensorOp
) -> Value:
    """`conv(pad(x))` with zeros around the spatial axes becomes `conv(x)` with more padding."""
    image = op.inputs[0]
    require(x.quant == padded.quant == image.quant, "the padding changes the scale")
    if scheme := x.quant:
        holds_zero = scheme.per_tensor and scheme.lowest <= scheme.zero_point <= scheme.highest
        require(holds_zero, "zero has no exact integer")
    padding, shape = {}, image.shape
    for side in ("before", "after"):
        batch, *space, channels = amounts = _padding_of(image, padded, perm, side)
        require(batch == channels == 0, "the batch or the channels are padded")
        padding[side] = [outer + inner for outer, inner in zip(space, op.attrs[side])]
        shape = tuple(size - amount for size, amount in zip(shape, amounts))
    x = nn.reshape(x, shape=shape) if image.kind is nn.reshape else in_layout(x, perm)
    return rebuild(op, x, weight, bias, quant=op.output.quant, **padding)
