"""From `tosa` back to `nn`, so that another tool's TOSA can be quantized, or run on any target.

The semantics are those of the TOSA 1.0 specification, chapter "Operators".
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, Refusal, Unsupported, check
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import OpKind, TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.dialects.types import F32, I32, INTEGERS, Array, Shape, finite_range
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.passes import define_pass
from fxdsl.targets.tosa import dialect as tosa

Raiser = Callable[..., Any]
"""Takes the op, then its operands and attributes, and builds its results."""

_RAISERS: dict[OpKind, Raiser] = {}
_ADVICE = (
    "Compile it as it is, for a TOSA target and without quantize, or start from a float model."
)


def _raises(*kinds: OpKind) -> Callable[[Raiser], Raiser]:
    def register(raiser: Raiser) -> Raiser:
        _RAISERS.update(dict.fromkeys(kinds, raiser))
        return raiser

    return register


@define_pass("raise-tosa")
def RAISE_TOSA(module: ModuleOp) -> None:
    """Turns `tosa` ops into `nn` ops. Fixed-point ops, such as `tosa.rescale`, are refused."""
    refusals = [refusal for function in functions(module) for refusal in _raise(function)]
    if refusals:
        raise Unsupported("raise-tosa", refusals, _ADVICE)


def _raise(function: Function) -> list[Refusal]:
    refusals, state = [], _State()
    for op in function.ops:
        if op.kind.dialect != "tosa" or op.kind is tosa.const_shape:
            continue
        try:
            with Builder(op):
                results = state.access(op) if op.kind.has_effect else _results(op)
            check([v.type for v in results] == [v.type for v in op.outputs], "nn lacks its types")
        except InvalidOp as error:
            refusals.append(Refusal(op.signature, error.message, op.source))
            continue
        for old, new in zip(op.outputs, results):
            old.replace_all_uses_with(new)
        function.block.erase_op(op)
    with Builder(function.terminator):
        for name, value in state.written.items():
            nn.write_state.results(value, name=name)
    erase_dead(function.ops)
    return refusals


def _results(op: TensorOp) -> tuple[Value, ...]:
    check(op.kind in _RAISERS and not op.is_quantized, "nn has no op with its arithmetic")
    attrs = dict(op.attrs)
    check(attrs.pop("nan_mode", "PROPAGATE") == "PROPAGATE", "nn never ignores a NaN")
    results = _RAISERS[op.kind](op, *op.inputs, **attrs)
    return results if isinstance(results, tuple) else (results,)


class _State:
    """`nn` reads a buffer once and writes it once, where TOSA may do either at any time."""

    def __init__(self) -> None:
        self.initial: dict[str, Constant] = {}
        self.read: dict[str, Value] = {}
        self.written: dict[str, Value] = {}

    def access(self, op: TensorOp) -> tuple[Value, ...]:
        name = op.attrs["name"]
        check(not Function(op.parent_op()).is_private, "nn has no state in a branch or loop")  # pyright: ignore
        if op.kind is tosa.variable:
            self.initial[name] = op.attrs["value"]
        elif op.kind is tosa.variable_write:
            self.written[name] = op.inputs[0]
        elif name not in self.written and name not in self.read:
            check(name in self.initial, "its variable has no initial value")
            self.read[name] = nn.read_state(value=self.initial[name], name=name, out=op.output.type)
        return tuple(self.written.get(name) or self.read[name] for _ in op.outputs)


def _like(kind: OpKind) -> Raiser:
    return lambda op, *operands: kind(*operands)


def _reduction(kind: OpKind) -> Raiser:
    return lambda op, x, axis: kind(x, axes=[axis])


def _call(kind: OpKind) -> Raiser:
    return lambda op, *operands, **callees: kind(
        *operands, **callees, out=[value.type for value in op.outputs]
    )


_SAME_NAME = (
    "add sub pow maximum minimum abs ceil cos exp floor log reciprocal rsqrt sin erf sigmoid tanh "
    "select equal greater greater_equal identity"
)
_RAISERS |= {getattr(tosa, name): _like(getattr(nn, name)) for name in _SAME_NAME.split()}
_RAISERS |= {
    **dict.fromkeys((tosa.bitwise_and, tosa.logical_and), _like(nn.and_)),
    **dict.fromkeys((tosa.bitwise_or, tosa.logical_or), _like(nn.or_)),
    **dict.fromkeys((tosa.bitwise_xor, tosa.logical_xor), _like(nn.xor)),
    **dict.fromkeys((tosa.bitwise_not, tosa.logical_not), _like(nn.not_)),
    **dict.fromkeys((tosa.reduce_max, tosa.reduce_any), _reduction(nn.amax)),
    **dict.fromkeys((tosa.reduce_min, tosa.reduce_all), _reduction(nn.amin)),
    tosa.reduce_sum: _reduction(nn.sum),
    tosa.reduce_product: _reduction(nn.prod),
    tosa.intdiv: _like(nn.div),
    tosa.logical_left_shift: _like(nn.shift_left),
    tosa.cond_if: _call(nn.cond),
    tosa.while_loop: _call(nn.while_loop),
    tosa.const: lambda op, value, int4: nn.const(value),
    tosa.clamp: lambda op, x, min_val, max_val: nn.clamp(x, min=min_val, max=max_val),
    tosa.concat: lambda op, *parts, axis: nn.concat(*parts, axis=axis),
    tosa.reshape: lambda op, x, shape: nn.reshape(x, shape=op.output.shape),
    tosa.reverse: lambda op, x, axis: nn.reverse(x, axis=axis),
    tosa.transpose: lambda op, x, perms: nn.transpose(x, perm=perms),
    tosa.argmax: lambda op, x, axis: nn.reshape(
        nn.argmax(x, axis=axis, dtype=I32), shape=op.output.shape
    ),
}


def _require_zero(*values: Value) -> None:
    check(all(value.scalar == 0 for value in values), "its zero point or shift is not zero")


def _widened(op: TensorOp, *operands: Value) -> list[Value]:
    return [nn.cast(value, dtype=op.output.dtype) for value in operands]


@_raises(tosa.mul, tosa.matmul)
def _product(op: TensorOp, a: Value, b: Value, *zeros: Value) -> Value:
    _require_zero(*zeros)
    return (nn.mul if op.kind is tosa.mul else nn.matmul)(*_widened(op, a, b))


@_raises(tosa.negate)
def _negate(op: TensorOp, x: Value, *zero_points: Value) -> Value:
    _require_zero(*zero_points)
    check(x.is_float or x.dtype == I32, "it saturates")
    return -x


@_raises(tosa.arithmetic_right_shift)
def _shift(op: TensorOp, a: Value, b: Value, round: bool) -> Value:
    check(not round, "it rounds")
    return nn.shift_right(a, b)


@_raises(tosa.cast)
def _cast(op: TensorOp, x: Value) -> Value:
    """TOSA rounds a float to the nearest integer and saturates, where `nn.cast` truncates."""
    check("u" not in (x.dtype.kind, op.output.dtype.kind), "it reads unsigned bits as signed")
    if x.is_float and op.output.dtype in INTEGERS:
        lowest, highest = finite_range(op.output.dtype)
        highest = min(highest, 2**31 - 128)  # the last float32 below 2**31
        x = nn.clamp(nn.round(nn.cast(x, dtype=F32)), min=lowest, max=highest)
    return nn.cast(x, dtype=op.output.dtype)


def _window(pad: Shape, stride: Shape) -> dict[str, Any]:
    return {"strides": stride, "before": pad[::2], "after": pad[1::2]}


@_raises(tosa.conv2d, tosa.conv3d, tosa.depthwise_conv2d)
def _conv(op: TensorOp, x: Value, weight: Value, bias: Value, *zeros: Value, **attrs: Any) -> Value:
    _require_zero(*zeros)
    groups, outputs = 1, op.output.shape[-1]
    if op.kind is tosa.depthwise_conv2d:
        filters = nn.reshape(weight, shape=(*weight.shape[:2], outputs, 1))
        weight, groups = nn.transpose(filters, perm=(2, 0, 1, 3)), x.shape[-1]
    operands = _widened(op, x, weight, nn.broadcast(bias, shape=[outputs]))
    window = _window(attrs["pad"], attrs["stride"])
    return nn.conv(*operands, **window, dilations=attrs["dilation"], groups=groups)


@_raises(tosa.transpose_conv2d)
def _conv_transpose(
    op: TensorOp, x: Value, weight: Value, bias: Value, *zeros: Value, **attrs: Any
) -> Value:
    """`nn` crops where TOSA pads, and cannot extend the result at its start."""
    _require_zero(*zeros)
    start, end = attrs["out_pad"][::2], attrs["out_pad"][1::2]
    crops = {"before": [max(-n, 0) for n in start], "after": [-n for n in end]}
    y = nn.conv_transpose(
        *_widened(op, x, weight), **crops, strides=attrs["stride"], dilations=(1, 1)
    )
    return nn.pad(y, before=(0, *(max(n, 0) for n in start), 0), after=(0,) * 4) + bias


@_raises(tosa.max_pool2d)
def _max_pool(op: TensorOp, x: Value, kernel: Shape, stride: Shape, pad: Shape) -> Value:
    return nn.max_pool(x, kernel=kernel, dilations=(1, 1), **_window(pad, stride))


@_raises(tosa.avg_pool2d)
def _avg_pool(op: TensorOp, x: Value, *zero_points: Value, **attrs: Any) -> Value:
    return nn.avg_pool(x, kernel=attrs["kernel"], **_window(attrs["pad"], attrs["stride"]))


@_raises(tosa.pad)
def _pad(op: TensorOp, x: Value, padding: Value, fill: Value) -> Value:
    check(fill.scalar is not None, "its fill is not constant")
    sizes = padding.array.tolist()
    return nn.pad(x, before=sizes[::2], after=sizes[1::2], value=fill.scalar)


@_raises(tosa.slice)
def _slice(op: TensorOp, x: Value, start: Value, size: Value) -> Value:
    for axis, (first, count) in enumerate(zip(start.array.tolist(), op.output.shape)):
        x = nn.slice(x, axis=axis, start=first, stop=first + count)
    return x


@_raises(tosa.tile)
def _tile(op: TensorOp, x: Value, multiples: Value) -> Value:
    for axis, count in enumerate(multiples.array.tolist()):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if count > 1:
            row = nn.reshape(x, shape=(*before, 1, size, *after))
            rows = nn.broadcast(row, shape=(*before, count, size, *after))
            x = nn.reshape(rows, shape=(*before, count * size, *after))
    return x


def _per_element(indices: Value, channels: int) -> Value:
    column = nn.reshape(indices, shape=(*indices.shape, 1))
    return nn.broadcast(column, shape=(*indices.shape, channels))


@_raises(tosa.gather)
def _gather(op: TensorOp, values: Value, indices: Value) -> Value:
    if values.shape[0] == 1:
        return nn.gather(nn.reshape(values, shape=values.shape[1:]), indices, axis=0)
    return nn.gather_elements(values, _per_element(indices, values.shape[2]), axis=1)


@_raises(tosa.scatter)
def _scatter(op: TensorOp, values: Value, indices: Value, updates: Value) -> Value:
    if values.shape[0] == 1:
        return nn.scatter(values, nn.reshape(indices, shape=[indices.size]), updates, axis=1)
    return nn.scatter_elements(values, _per_element(indices, values.shape[2]), updates, axis=1)


@_raises(tosa.resize)
def _resize(op: TensorOp, x: Value, scale: Value, offset: Value, border: Value, mode: str) -> Value:
    """One `nn.resize` if a mode of it samples the same places, and else a gather per neighbour."""
    check(x.is_float, "it is in fixed point")
    old, new, places = x.shape[1:3], op.output.shape[1:3], []
    for size, count, (n, d), start in zip(old, new, scale.array.reshape(2, 2), offset.array):
        exact = (np.arange(count) * d + start) / n
        places.append(np.clip(np.floor(exact + 0.5) if mode == "NEAREST" else exact, 0, size - 1))
    for candidate in ("nearest", "linear", "aligned"):
        if all(map(np.allclose, places, map(_sampled_places, old, new, [candidate] * 2))):
            return nn.resize(x, space=new, mode=candidate)
    for axis, along in enumerate(places, 1):
        low, high = (nn.const(f(along).astype(I32)) for f in (np.floor, np.ceil))
        first, weight = nn.gather(x, low, axis=axis), along % 1
        if weight.any():
            weight = weight.reshape(padded_to((-1, *[1] * (3 - axis)), 4))
            first = first * (1 - weight) + nn.gather(x, high, axis=axis) * weight
        x = first
    return x


def _sampled_places(old: int, new: int, mode: str) -> Array:
    first, second, weight = nn.sample_points(old, new, mode)
    return first + (second - first) * weight
