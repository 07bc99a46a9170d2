"""Lowerings for the ops whose plain TOSA form an Ethos-U runs slowly."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I16, I32, I64, Shape, tensor
from fxdsl.lowering.decompose.pieces import part, reshaped
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.shaping import BRICK
from fxdsl.targets.tosa.integer.fixed import Fixed, rescale, to_int32
from fxdsl.targets.tosa.integer.products import POINTWISE
from fxdsl.targets.tosa.integer.values import as_image
from fxdsl.targets.tosa.limits import MAX_RANK

FASTER = RuleSet("lower-for-ethos-u", "Lowers the ops whose plain TOSA form is slow on Ethos-U.")

_MAX_PLANES = 8
_LEAST_PIXELS = 256


@FASTER.rule(nn.transpose)
def interleave_planes(x: Value, perm: Shape, op: TensorOp) -> Value | None:
    """Makes a few planes channels-last by a convolution whose weights pick elements.

    It sees the planes as rows, and runs of pixels as channels, and so moves whole bricks.
    """
    order, dtype = [axis for axis in perm if x.shape[axis] != 1], x.type.storage
    if dtype not in (I8, I16) or len(order) < 2 or order[:-1] != sorted(order)[1:]:
        return None
    planes = x.shape[order[-1]]
    run = math.gcd(pixels := x.size // planes, BRICK)
    if planes > _MAX_PLANES or run < BRICK // 2 or pixels < _LEAST_PIXELS:
        return None
    rows = reshaped(x, 1, planes, pixels // run, run)
    rows = quant.storage_cast(rows, out=tensor(rows.shape, dtype)) if x.quant else rows
    picks = np.eye(planes * run, dtype=I8).reshape(-1, run, planes, 1).transpose(0, 2, 3, 1)
    wide = I32 if dtype == I8 else I64
    zeros = nn.const(np.zeros(planes * run, wide)), tosa.single(0, dtype), tosa.single(0)
    sums = tosa.conv2d(rows, nn.const(picks), *zeros, **POINTWISE, acc_type=wide)
    picked = reshaped(rescale(Fixed(sums, 1.0), dtype, 1.0).data, *op.output.shape)
    return quant.storage_cast(picked, out=op.output.type) if x.quant else picked


@FASTER.rule(nn.amax, nn.amin)
def extreme_by_halves(x: Value, axes: Shape, op: TensorOp) -> Value | None:
    """The extreme over the channels, by comparing one half of each row with the other."""
    if axes != (x.rank - 1,) or x.dtype not in (I8, I16, I32) or x.rank > MAX_RANK or not x.size:
        return None
    compare = tosa.maximum if op.kind is nn.amax else tosa.minimum
    rows = reshaped(x, *as_image(x.shape))
    while (length := rows.shape[-1]) > 1:
        half = (length + 1) // 2  # the halves of an odd row overlap
        halves = (part(rows, rows.rank - 1, start, half) for start in (0, length - half))
        best = compare(*(to_int32(Fixed(data, 1.0)).data for data in halves))
        rows = rescale(Fixed(best, 1.0), x.dtype, 1.0).data
    return reshaped(rows, *op.output.shape)
