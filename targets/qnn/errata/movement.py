"""Errata of transposes, slices and concatenation, and of ranks."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F16, Shape, without_ones
from fxdsl.lowering.decompose.pieces import part
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.errata.erratum import Errata, Erratum
from fxdsl.targets.qnn.errata.reproducer import Reproducer, conv, weights
from fxdsl.targets.qnn.float16 import saturated
from fxdsl.targets.qnn.limits import require_native
from fxdsl.targets.qnn.tensors import AVOID_RANK_FIVE

_RANK_FIVE = Erratum(
    AVOID_RANK_FIVE,
    "The validator passes ops of rank 5, on which the compiler then often fails or crashes.",
    "Ops merge their axes down to rank 4, and a tensor of higher rank is written as flat.",
    Reproducer(lambda x: x * weights(3), (2, 4, 3, 3, 3)),
)
ERRATA = Errata([_RANK_FIVE])

_WINDOWS = {nn.conv, nn.conv_transpose, nn.avg_pool}
_WINDOWS |= {qnn.Conv2d, qnn.DepthWiseConv2d, qnn.TransposeConv2d, qnn.PoolAvg2d}
_NEW_LAYOUT = {nn.transpose, nn.linear, nn.matmul, qnn.Transpose, qnn.FullyConnected, qnn.MatMul}
_SEARCH_BUDGET = 200


@ERRATA.rewrite(
    nn.transpose,
    quantized=True,
    on=Reproducer(
        lambda x: nn.reshape(nn.transpose(x, perm=(0, 2, 3, 1)), shape=(1, 64)) * 2, (1, 8, 1, 8)
    ),
)
def transpose_without_unit_axes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """A Transpose is taken for a reshape if the shapes differ only in their axes of size one.

    The transpose of `[1, n, 1, n]` runs on `[n, n]`.
    """
    shape, sizes = op.output.shape, without_ones(x.shape)
    if shape == x.shape or without_ones(shape) != sizes:
        return None
    kept = [axis for axis in perm if x.shape[axis] != 1]
    bare = nn.transpose(nn.reshape(x, shape=sizes), perm=map(sorted(kept).index, kept))
    return nn.reshape(bare, shape=shape)


def _feeds_window(op: TensorOp) -> bool:
    """Whether a convolution or pool may read the result before HTP lays it out anew."""
    pending, budget = [op], _SEARCH_BUDGET
    while pending and budget:
        budget -= 1
        for user in pending.pop().output.users:
            if (kind := getattr(user, "kind", None)) in _WINDOWS:
                return True
            if kind is not None and kind not in _NEW_LAYOUT and user.results:
                pending.append(user)  # pyright: ignore[reportArgumentType]
    return bool(pending)


@ERRATA.rewrite(
    *(nn.slice, nn.concat),
    quantized=True,
    on=Reproducer(lambda x: conv(part(x, 2, 5, 33), 4, 3), (1, 16, 45, 8)),
)
def move_pixels_as_rows(axis: int, op: TensorOp) -> Value | None:
    """Convolutions and pools misread an image that was sliced or concatenated in space.

    Such a slice or concat runs on a matrix, whose rows hold its axis and all later ones.
    """
    shape = op.output.shape
    if axis == len(shape) - 1 or not op.output.is_float or op.attrs.get("step", 1) > 1:
        return None
    if op.attrs.get("start") == 0 or not op.output.size or not _feeds_window(op):
        return None
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    rows = [nn.reshape(value, shape=(outer, value.size // outer)) for value in op.inputs]
    bounds = {name: op.attrs[name] * inner for name in ("start", "stop") if name in op.attrs}
    return nn.reshape(rebuild(op, *rows, axis=1, **bounds), shape=shape)


def _is_uniform(value: Value) -> bool:
    return value.constant is not None and value.constant.splat is not None


def _speckled(value: Value) -> Value:
    data = value.array.copy()
    data.flat[0] = data.flat[0] == 0
    return nn.constant(value=Constant(data), out=value.type)


@ERRATA.rewrite(
    nn.concat,
    quantized=True,
    on=Reproducer(
        lambda x: nn.pad(x, before=(2, 2), after=(2, 0), value=1), np.zeros((1, 16), F16)
    ),
)
def speckle_uniform_part(parts: tuple[Value, ...], axis: int, op: TensorOp) -> Value | None:
    """A Concat with a part that is all one number becomes a Pad, which may leave garbage or fail.

    Such a part goes in with one element changed, and a Select puts the number back.
    """
    places: dict[Constant, list[int]] = {}
    for index, value in enumerate(parts):
        if value.size and _is_uniform(value):
            places.setdefault(Constant(np.array(value.array.flat[0])), []).append(index)
    if not places:
        return None
    require_native(qnn.Concat, op)
    operands = [saturated(_speckled(value) if _is_uniform(value) else value) for value in parts]
    result = qnn.Concat(*operands, axis=axis, out=op.output.type)
    owners = np.repeat(np.arange(len(parts)), [value.shape[axis] for value in parts])
    for number, indices in places.items():
        fill = nn.constant(value=number, out=result.type.with_shape(()))
        kept = np.isin(owners, indices, invert=True).reshape(-1, *[1] * (result.rank - axis - 1))
        result = nn.select(nn.const(kept), result, fill, out=result.type)
    return result
