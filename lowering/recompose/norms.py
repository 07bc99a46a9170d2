"""RMSNorm, LayerNorm, group norm and softmax. A first rule finds the core, others add to it."""

from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, HALVES, DType, Shape
from fxdsl.lowering.recompose.canonical_forms import product
from fxdsl.lowering.rules import RuleSet, captures, either, named, require, shared
from fxdsl.lowering.simplify.fusion import along_axes, in_layout, is_fixed, per_channel

NORMS = RuleSet("recompose-norms", "Finds RMSNorm, LayerNorm, group norm and softmax.")
x, axes, axis, eps, narrow = captures("x axes axis eps narrow")
scale, shift, amount, perm = captures("scale shift amount perm")


def _widened(value: Any) -> Any:
    return either(value, shared(nn.cast(value, dtype=F32)))


def _narrowed(value: Any) -> Any:
    return either(value, nn.cast(value, dtype=narrow))


def _inverse_root(mean_square: Any) -> Any:
    """rsqrt(mean_square + eps). On 16-bit floats, any of these steps may run in float32."""
    mean_square = _narrowed(mean_square)
    return _narrowed(nn.rsqrt(either(_narrowed(_widened(mean_square) + eps), mean_square)))


def _mean_square(value: Any) -> Any:
    return nn.mean(value * value, axes=axes)


def _centered(value: Any) -> Any:
    return value - shared(nn.mean(value, axes=axes))


def _epsilon(eps: Value | None, x: Value, narrow: DType | None, op: TensorOp) -> float:
    number = 0.0 if eps is None else eps.scalar
    require(number is not None, "epsilon is not one constant")
    require(x.is_float and (narrow is None or narrow == x.dtype), "a cast loses precision")
    require(op.output.shape == x.shape, "an operand broadcasts x to a larger shape")
    return float(number or 0)


_inverse_rms = _inverse_root(_mean_square(_widened(x)))


@NORMS.rule(x * _inverse_rms, product(x, _inverse_rms, scale))
def fuse_rms_norm(
    x: Value,
    axes: Shape,
    eps: Value | None,
    scale: Value | None,
    narrow: DType | None,
    op: TensorOp,
) -> Value:
    """`x * rsqrt(mean(x * x) + eps)` becomes `rms_norm(x)`, also with a scale among the factors."""
    require(axes, "the mean is over no axis")
    norm = nn.rms_norm(x, axes=axes, eps=_epsilon(eps, x, narrow, op))
    return norm if scale is None else norm * scale


@NORMS.rule(nn.rms_norm(_centered(x), scale, axes=axes))
def fuse_layer_norm(x: Value, scale: Value | None, op: TensorOp) -> Value:
    """`rms_norm(x - mean(x))` becomes `layer_norm(x)`."""
    return nn.layer_norm(x, scale, **op.attrs)


_mean = shared(nn.mean(x, axes=axes))
_variance = either(_mean_square(x) - _mean * _mean, _mean_square(_centered(nn.cast(x, dtype=F32))))


@NORMS.rule(_centered(x) * _inverse_root(_variance))
def fuse_layer_norm_by_variance(
    x: Value, axes: Shape, eps: Value | None, narrow: DType | None, op: TensorOp
) -> Value:
    """`(x - mean(x)) * rsqrt(variance + eps)` becomes `layer_norm(x)`.

    The variance is `mean(x * x) - mean(x) ** 2`, or is computed from `x` in float32.
    """
    require(axes, "the mean is over no axis")
    return nn.layer_norm(x, axes=axes, eps=_epsilon(eps, x, narrow, op))


_group_norm = named("norm", nn.group_norm(x, scale, shift))
_can_shift = either(
    named("norm", nn.layer_norm(x, scale, shift)), _group_norm, nn.transpose(_group_norm, perm=perm)
)


def _parameter(amount: Value, norm: Value, perm: Shape | None) -> Value:
    if norm.kind is nn.group_norm:
        return per_channel(amount, norm, perm)
    return along_axes(amount, norm, norm.attrs["axes"])


@NORMS.rule(either(named("norm", nn.rms_norm(x, scale)), _can_shift) * amount)
def absorb_norm_scale(
    norm: Value,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    perm: Shape | None,
    amount: Value,
) -> Value:
    """`norm(x) * c` becomes `norm(x, scale=c)`, if `c` varies only along the normalized axes."""
    present = [value for value in (scale, shift) if value is not None]
    if present:
        require(all(v.constant for v in (amount, *present)), "it has a scale that cannot merge")
    require(is_fixed(amount) or amount.rank < x.rank, "the factor is an activation")
    factor = _parameter(amount, norm, perm)
    parameters = [value * factor for value in present] or [factor]
    return in_layout(rebuild(norm.producer, x, *parameters), perm)


@NORMS.rule(_can_shift + amount)
def absorb_norm_shift(
    norm: Value,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    perm: Shape | None,
    amount: Value,
) -> Value:
    """`norm(x) + c` becomes `norm(x, shift=c)`, if `c` varies only along the normalized axes."""
    require(shift is None or (shift.constant and amount.constant), "it has a shift already")
    require(is_fixed(amount) or amount.rank < x.rank, "the term is an activation")
    term = _parameter(amount, norm, perm)
    scale = scale or nn.const(np.ones(term.shape, x.dtype))
    return in_layout(rebuild(norm.producer, x, scale, term + shift if shift else term), perm)


_upcast = shared(nn.cast(x, dtype=F32))
_computed_wide = either(
    nn.rms_norm(_upcast, scale),
    nn.layer_norm(_upcast, scale, shift),
    nn.softmax(_upcast),
    nn.log_softmax(_upcast),
)


@NORMS.rule(nn.cast(named("wide", _computed_wide)))
def absorb_upcast(wide: Value, x: Value, op: TensorOp) -> Value:
    """A norm or softmax between casts to float32 and back loses them: it computes so by itself."""
    require(x.dtype in HALVES and op.output.dtype == x.dtype, "the casts are no round trip")
    parameters = tuple(wide.inputs)[1:]
    for value in parameters:
        exact = value.constant and (value.array.astype(x.dtype).astype(F32) == value.array).all()
        widened = value.kind is nn.cast and value.inputs[0].dtype == x.dtype
        require(exact or widened, "the scale or shift needs float32")
    return rebuild(wide.producer, x, *(nn.cast(value, dtype=x.dtype) for value in parameters))


def _channels_first_group_norm(x: Value, groups: int, eps: float) -> Value:
    channels_last = nn.transpose(x, perm=(0, *range(2, x.rank), 1))
    normalized = nn.group_norm(channels_last, groups=groups, eps=eps)
    return nn.transpose(normalized, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


@NORMS.rule(nn.reshape(nn.layer_norm(named("grouped", nn.reshape(x)), axes=axes, eps=eps)))
def fuse_group_norm(x: Value, grouped: Value, axes: Shape, eps: float, op: TensorOp) -> Value:
    """A layer norm over `[batch, groups, ...]`, split from the channels, becomes `group_norm`."""
    require(op.output.shape == x.shape and x.rank >= 3, "the result is not shaped like x")
    require(axes == tuple(range(2, grouped.rank)), "it does not normalize whole groups")
    batch, groups = grouped.shape[:2]
    splits = groups and batch == x.shape[0] and x.shape[1] % groups == 0
    require(splits, "the reshape does not split the channels")
    return _channels_first_group_norm(x, groups, eps)


@NORMS.rule(nn.layer_norm(x, axes=axes, eps=eps) * amount)
def fuse_instance_norm(x: Value, axes: Shape, eps: float, amount: Value) -> Value:
    """A layer norm over space, times a scale per channel, becomes a `group_norm` per channel."""
    require(axes == tuple(range(2, x.rank)), "it does not normalize over space")
    require(is_fixed(amount) and amount.size > 1, "the factor is no constant per channel")
    along_axes(amount, x, (1,))
    return _channels_first_group_norm(x, x.shape[1], eps) * amount


def _one_axis(axes: Shape) -> int:
    require(len(axes) == 1, "it sums over several axes")
    return axes[0]


_powers = nn.exp(x)
_total = nn.sum(_powers, axes=axes)


@NORMS.rule(_powers / _total, _powers * nn.reciprocal(_total))
def fuse_softmax(x: Value, axes: Shape) -> Value:
    """`exp(x) / sum(exp(x))` becomes `softmax(x)`."""
    return nn.softmax(x, axis=_one_axis(axes))


@NORMS.rule(x - nn.log(_total))
def fuse_log_softmax(x: Value, axes: Shape) -> Value:
    """`x - log(sum(exp(x)))` becomes `log_softmax(x)`, which is also right where that overflows."""
    return nn.log_softmax(x, axis=_one_axis(axes))


_below_maximum = x - shared(nn.amax(x, axes=axes))


@NORMS.rule(nn.softmax(_below_maximum, axis=axis), nn.log_softmax(_below_maximum, axis=axis))
def absorb_softmax_maximum(x: Value, axes: Shape, axis: int, op: TensorOp) -> Value:
    """`softmax(x - amax(x))` becomes `softmax(x)`, and likewise `log_softmax`."""
    require(axes == (axis,), "the maximum is over other axes")
    return rebuild(op, x)
