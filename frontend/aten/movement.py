"""Views, joins and padding."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import TensorType
from fxdsl.frontend.operands import (
    Axes,
    axes_of,
    axis_of,
    broadcast,
    cast,
    move_axis,
    narrow,
    reshape,
)
from fxdsl.frontend.table import imports, refuse_unless


@imports("view.default _unsafe_view reshape view_as reshape_as flatten unflatten ravel")
@imports("unsqueeze _reshape_alias prims::reshape prims::squeeze prims::split_dim")
@imports("prims::collapse_view prims::collapse")
def view(x: Value, *_: Any, out: TensorType) -> Value:
    return nn.reshape(x, shape=out.shape)


@imports("squeeze")
def squeeze(x: Value, dims: Axes = None, *, out: TensorType) -> Value:
    """Export takes a dynamic size for more than 1, so what follows expects its axis to stay."""
    named = () if dims == [] else axes_of(x, dims)
    refuse_unless(
        x.rank - sum(x.shape[axis] == 1 for axis in named) == out.rank,
        "it drops a dynamic axis of size 1, which export assumed to stay: name the axes to "
        "squeeze, or export the model for this size",
    )
    return nn.reshape(x, shape=out.shape)


@imports("expand expand_as broadcast_to")
def expand(x: Value, _: Any, out: TensorType) -> Value:
    return nn.broadcast(x, shape=out.shape)


@imports("prims::broadcast_in_dim")
def broadcast_in_dim(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape))
    return broadcast(reshape(x, (sizes.get(axis, 1) for axis in range(len(shape)))), shape)


@imports("permute prims::transpose")
def permute(x: Value, dims: Sequence[int]) -> Value:
    return nn.transpose(x, perm=[dim % x.rank for dim in dims])


@imports("transpose swapaxes swapdims")
def swap_axes(x: Value, first: int, second: int) -> Value:
    first, second = axis_of(x, first), axis_of(x, second)
    return permute(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])


imports("mT mH adjoint")(lambda x: swap_axes(x, -2, -1))
imports("movedim.int moveaxis.int")(lambda x, *axes: move_axis(x, *axes) if x.rank else x)


@imports("t numpy_T")
def reverse_axes(x: Value) -> Value:
    return permute(x, range(x.rank)[::-1])


@imports("flip prims::rev")
def flip(x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = nn.reverse(x, axis=dim % x.rank)
    return x


@imports("cat concat concatenate prims::cat")
def cat(parts: Sequence[Value], dim: int = 0, *, out: TensorType) -> Value:
    return nn.concat(*(cast(x, out.dtype) for x in parts if x.size != 0), axis=dim % out.rank)


@imports("stack")
def stack(parts: Sequence[Value], dim: int = 0, *, out: TensorType) -> Value:
    shape = [1 if axis == dim % out.rank else size for axis, size in enumerate(out.shape)]
    return cat([reshape(part, shape) for part in parts], dim, out=out)


@imports("split split_with_sizes unsafe_split unsafe_split_with_sizes chunk unsafe_chunk")
def split(x: Value, _: Any, dim: int = 0, *, out: list[TensorType]) -> list[Any]:
    axis = axis_of(x, dim)
    lengths = [part.shape[axis] for part in out]
    starts = accumulate(lengths, initial=0)
    return [partial(narrow, x, axis, start, length) for start, length in zip(starts, lengths)]


@imports("unbind")
def unbind(x: Value, dim: int = 0, *, out: list[TensorType]) -> list[Any]:
    axis = axis_of(x, dim)
    return [lambda i=i: reshape(narrow(x, axis, i, 1), out[i].shape) for i in range(len(out))]


@imports("repeat")
def repeat(x: Value, counts: Sequence[int], out: TensorType) -> Value:
    x = reshape(x, (1,) * (out.rank - x.rank) + x.shape)
    for axis, count in enumerate(counts):
        if count != 1 and x.shape[axis] != 1:
            x = _repeat_along(x, axis, count, axis)
    return nn.broadcast(x, shape=out.shape)


@imports("repeat_interleave.self_int")
def repeat_interleave(
    x: Value, count: int, dim: int | None = None, output_size: Any = None
) -> Value:
    x = reshape(x, [x.size]) if dim is None or x.rank == 0 else x
    axis = axis_of(x, dim or 0)
    return _repeat_along(x, axis, count, axis + 1)


def _repeat_along(x: Value, axis: int, count: int, place: int) -> Value:
    """Makes `axis` longer by `count` copies, on a new axis at `place` just before or after it."""
    outer, inner = x.shape[:place], x.shape[place:]
    copies = broadcast(reshape(x, (*outer, 1, *inner)), (*outer, count, *inner))
    return reshape(copies, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]))


@imports("constant_pad_nd")
def constant_pad(x: Value, amounts: Sequence[int], value: float = 0) -> Value:
    before, after = ([*amounts[side::2], *[0] * x.rank][: x.rank][::-1] for side in (0, 1))
    grown = {"before": [max(n, 0) for n in before], "after": [max(n, 0) for n in after]}
    x = nn.pad(x, **grown, value=value)
    for axis, (low, high) in enumerate(zip(before, after)):  # negative padding crops
        x = narrow(x, axis, max(-low, 0), x.shape[axis] + min(low, 0) + min(high, 0))
    return x


@imports("pad")
def pad(x: Value, amounts: Sequence[int], mode: str = "constant", value: Any = None) -> Value:
    if mode == "constant":
        return constant_pad(x, amounts, value or 0)
    for axis, low, high in zip(range(x.rank)[::-1], amounts[::2], amounts[1::2]):
        size = x.shape[axis]
        if mode == "circular":  # which crops before it wraps, unlike the other modes
            x = narrow(x, axis, max(-low, 0), size + min(low, 0) + min(high, 0))
            size, low, high = x.shape[axis], max(low, 0), max(high, 0)
        before = [_border(x, axis, low, mode, at_end=False)] if low > 0 else []
        after = [_border(x, axis, high, mode, at_end=True)] if high > 0 else []
        x = nn.concat(*before, x, *after, axis=axis)
        x = narrow(x, axis, max(-low, 0), size + low + high)
    return x


def _border(x: Value, axis: int, width: int, mode: str, at_end: bool) -> Value:
    size = x.shape[axis]
    if mode == "circular":
        return narrow(x, axis, 0 if at_end else size - width, width)
    if mode == "reflect":
        return nn.reverse(narrow(x, axis, size - 1 - width if at_end else 1, width), axis=axis)
    edge = narrow(x, axis, size - 1 if at_end else 0, 1)
    return broadcast(edge, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


imports("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(pad, mode="reflect"))
imports("replication_pad1d replication_pad2d replication_pad3d")(partial(pad, mode="replicate"))


@imports("diff")
def diff(
    x: Value, n: int = 1, dim: int = -1, first: Any = None, last: Any = None, *, out: Any
) -> Any:
    if n == 0:
        return x
    x = cat([part for part in (first, x, last) if part is not None], dim, out=out)
    axis = axis_of(x, dim)
    for _ in range(n):
        earlier, later = (narrow(x, axis, start, x.shape[axis] - 1) for start in (0, 1))
        x = nn.xor(later, earlier) if x.dtype.kind == "b" else later - earlier
    return x
