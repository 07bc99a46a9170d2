"""Moving the scales and shifts of norms into layers, before they are quantized."""

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.windows import POINTWISE
from fxdsl.lowering.rules import RuleSet, captures, require
from fxdsl.lowering.simplify.fusion import along_axes

NORM_FOLDING = RuleSet(
    "fold-norm-parameters",
    "Moves a norm's scale and shift into the layers that read it, or into a depthwise convolution.",
)
x, scale, shift = captures("x scale shift")


def _can_absorb(user: object) -> bool:
    if not isinstance(user, TensorOp) or user.kind not in (nn.linear, nn.conv):
        return False
    attrs = user.attrs
    sees_only_the_norm = not any((*attrs.get("before", ()), *attrs.get("after", ())))
    is_constant = all(value.constant for value in tuple(user.inputs)[1:])
    return is_constant and sees_only_the_norm and attrs.get("groups", 1) == 1


@NORM_FOLDING.rule(nn.linear, nn.conv)
def fold_norm_parameters(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value | None:
    """`linear(norm(x) * g + b, w)` becomes `linear(norm(x), w * g) + w @ b`, and so for a conv.

    That saves two passes over the tensor, and takes the outliers of `g` out of its range.
    """
    if x.kind not in (nn.layer_norm, nn.rms_norm) or len(x.inputs) == 1:
        return None
    source, scale, *shift = x.inputs
    require(x.attrs["axes"] == (x.rank - 1,), "the norm is not over the channels alone")
    require(all(value.constant for value in (scale, *shift)), "the norm's parameters vary")
    require(all(map(_can_absorb, x.users)), "another user needs the scaled norm")
    if shift:
        offsets = nn.sum(weight * shift[0], axes=range(1, weight.rank))
        offsets = nn.reshape(offsets, shape=weight.shape[:1])
        bias = offsets if bias is None else bias + offsets
    with Builder(x.producer):  # so that the norm keeps its own source location
        plain = rebuild(x.producer, source)
    return rebuild(op, plain, weight * scale, bias)


@NORM_FOLDING.rule(x * scale + shift)
def batch_norm_to_convolution(x: Value, scale: Value, shift: Value, op: TensorOp) -> Value:
    """`x * scale + shift` per channel becomes a 1x1 depthwise convolution: one pass, not two."""
    require(x.is_float and x.rank == 4 and x.shape == op.output.shape, "x is not an image")
    require(scale.constant and shift.constant, "the scale or the shift varies")
    require(scale.size == shift.size == x.shape[3] > 1, "they are not one number per channel")
    scale, shift = (along_axes(value, x, (3,)) for value in (scale, shift))
    weight = nn.reshape(scale, shape=(x.shape[3], 1, 1, 1))
    return nn.conv(x, weight, shift, groups=x.shape[3], **POINTWISE)
