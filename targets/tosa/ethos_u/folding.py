"""Folding a norm's scale and shift into the layers after it, before they are quantized."""

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.rules import RuleSet, require

NORM_FOLDING = RuleSet(
    "fold-norm-parameters", "Moves a norm's scale and shift into the layers that read it."
)


def _can_absorb(user: object) -> bool:
    if not isinstance(user, TensorOp) or user.kind not in (nn.linear, nn.conv):
        return False
    attrs = user.attrs
    sees_only_the_norm = not any((*attrs.get("before", ()), *attrs.get("after", ())))
    is_constant = all(value.constant for value in tuple(user.inputs)[1:])
    return is_constant and sees_only_the_norm and attrs.get("groups", 1) == 1


@NORM_FOLDING.rule(nn.linear, nn.conv)
def fold_norm_parameters(x: Value, weight: Value, bias: Value | None, op: TensorOp) -> Value | None:
    """Saves the NPU two passes over the tensor, and takes the scale's outliers out of its range."""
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
