"""The TOSA that the U55 and U65 take: "Ethos-U55 and Ethos-U65 TOSA Operator Support" in Vela's
`SUPPORTED_OPS.md`.

Vela compiles some of what that section rules out, to a command stream that computes something else.
"""

import math
from collections.abc import Callable

import numpy as np

from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import BOOL, I8, I32, DType, Shape
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.npus import MAX_AXIS

MAX_STRIDE = 3
MAX_FILTER_HEIGHT, MAX_FILTER_AREA = 64, 4096
MAX_POOL_HEIGHT, MAX_PADDED_AVERAGE = 256, 8
MAX_ARGMAX_DEPTH = 127
RESIZE_FACTORS = (2, 4, 8)
_MAX_WEIGHT_SUM = 127 << 16

_ABSENT = {
    **dict.fromkeys((tosa.gather, tosa.scatter), "indexing by a tensor"),
    **dict.fromkeys((tosa.bitwise_and, tosa.bitwise_or, tosa.bitwise_xor), "bitwise ops"),
    tosa.bitwise_not: "bitwise ops",
    tosa.logical_right_shift: "logical right shifts",
    tosa.intdiv: "integer division",
}

Check = Callable[[TensorOp], str | None]
_CHECKS: dict[OpKind, Check] = {}


def missing_feature(op: TensorOp) -> str | None:
    """What a `tosa` op needs that these NPUs lack."""
    if op.kind in _ABSENT:
        return _ABSENT[op.kind]
    if any(value.dtype == BOOL for value in (*op.inputs, *op.outputs)):
        # Those between two ops of the NPU have become numbers by now.
        return "boolean state"
    return _CHECKS[op.kind](op) if op.kind in _CHECKS else None


def _checks(*kinds: OpKind) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        _CHECKS.update(dict.fromkeys(kinds, check))
        return check

    return register


def _dtype(op: TensorOp) -> DType:
    return tosa.signless(op.inputs[0].type.storage)


@_checks(tosa.arithmetic_right_shift, tosa.logical_left_shift)
def _shift(op: TensorOp) -> str | None:
    if _dtype(op) != I32:
        return "shifts of narrow integers"
    return None if op.attrs.get("round", True) else "right shift that rounds down"


@_checks(tosa.table)
def _table(op: TensorOp) -> str | None:
    return None if _dtype(op) == I8 else "16-bit tables"


@_checks(tosa.cast)
def _cast(op: TensorOp) -> str | None:
    return "casts that wrap" if op.output.type.storage.itemsize < _dtype(op).itemsize else None


@_checks(tosa.reduce_max, tosa.reduce_min, tosa.reverse)
def _narrow_only(op: TensorOp) -> str | None:
    if op.kind is tosa.reverse and op.output.rank - op.attrs["axis"] not in (2, 3):
        return "reversal, other than of rows or columns"
    return f"32-bit {op.name.removeprefix('tosa.')}" if _dtype(op) == I32 else None


def has_pool(kernel: Shape, is_padded_average: bool) -> bool:
    if is_padded_average:
        return max(kernel) <= MAX_PADDED_AVERAGE
    return kernel[0] <= MAX_POOL_HEIGHT and math.prod(kernel) <= MAX_AXIS


@_checks(tosa.avg_pool2d, tosa.max_pool2d)
def _pool(op: TensorOp) -> str | None:
    (batch, *image), is_average = op.inputs[0].shape, op.kind is tosa.avg_pool2d
    if not has_pool(op.attrs["kernel"], is_average and any(op.attrs["pad"])):
        return f"pool with a window of {list(op.attrs['kernel'])}"
    if max(image) > MAX_AXIS or (is_average and batch > 1):
        return f"pool of a batch, or of an axis longer than {MAX_AXIS}"
    return _stride(op)


def _stride(op: TensorOp) -> str | None:
    return f"strides above {MAX_STRIDE}" if max(op.attrs["stride"][-2:]) > MAX_STRIDE else None


def has_filter(kernel: Shape) -> bool:
    return kernel[-2] <= MAX_FILTER_HEIGHT and math.prod(kernel[-2:]) <= MAX_FILTER_AREA


def has_upsampling(strides: Shape, space: Shape, kernel: Shape) -> bool:
    """Whether a transposed convolution has strides of 1, or of 2 on each axis that it spans."""
    spanned = {step for step, *sizes in zip(strides, space, kernel) if max(step, *sizes) > 1}
    return spanned <= {1} or spanned == {2}


@_checks(tosa.conv2d, tosa.conv3d, tosa.depthwise_conv2d, tosa.transpose_conv2d)
def _filter(op: TensorOp) -> str | None:
    """The list has no entry for DEPTHWISE_CONV2D, which Vela holds to CONV2D's limits elsewhere."""
    x, weight, *_ = op.inputs
    is_depthwise = op.kind is tosa.depthwise_conv2d
    kernel = weight.shape[:2] if is_depthwise else weight.shape[1:-1]
    if not has_filter(kernel) or math.prod(kernel[:-2]) > 1:
        return f"convolution with a kernel of {list(kernel)}"
    if x.shape[-1] > MAX_AXIS:
        return f"convolution or linear layer with more than {MAX_AXIS} inputs"
    if op.kind is tosa.transpose_conv2d:
        fits = has_upsampling(op.attrs["stride"], x.shape[1:3], kernel) and max(x.shape) <= MAX_AXIS
        return None if fits else "transposed convolution with these strides or sizes"
    if not is_depthwise and weight.constant and 255 * math.prod(weight.shape[1:]) > _MAX_WEIGHT_SUM:
        magnitudes = np.abs(weight.array.astype(I32) - op.inputs[4].array)
        if magnitudes.reshape(weight.shape[0], -1).sum(1).max() > _MAX_WEIGHT_SUM:
            return f"filter whose weights add up to more than {_MAX_WEIGHT_SUM}"
    return _stride(op)


def has_argmax(shape: Shape, axis: int, dtype: DType) -> bool:
    """Only Vela's `ethos_u55_constraints.cpp` says that it must have 8 bits."""
    pixels, depth = math.prod(shape[:-1]), shape[axis]
    is_image = len(shape) <= 4 and math.prod(shape[:-3]) == 1 and pixels <= MAX_AXIS
    return is_image and axis == len(shape) - 1 and depth <= MAX_ARGMAX_DEPTH and dtype == I8


@_checks(tosa.argmax)
def _argmax(op: TensorOp) -> str | None:
    return None if has_argmax(op.inputs[0].shape, op.attrs["axis"], _dtype(op)) else "such argmax"


@_checks(tosa.matmul)
def _matmul(op: TensorOp) -> str | None:
    if _dtype(op) != I8:
        return "16-bit matrix products"
    is_large = max(*op.inputs[0].shape[1:], *op.output.shape[1:]) > MAX_AXIS
    return f"matrix product with an axis longer than {MAX_AXIS}" if is_large else None


@_checks(tosa.resize)
def _resize(op: TensorOp) -> str | None:
    factors = {new / old for old, new in zip(op.inputs[0].shape[1:3], op.output.shape[1:3])}
    is_simple = op.attrs["mode"] == "NEAREST" and factors in [{n} for n in RESIZE_FACTORS]
    return None if is_simple else "resizing, other than to the nearest pixel by 2, 4 or 8"


def has_transpose(shape: Shape, perm: Shape, dtype: DType) -> bool:
    lead = max(len(shape) - 3, 0)
    is_image = math.prod(shape[:lead]) == 1 and perm[:lead] == tuple(range(lead))
    if dtype.itemsize < 4:
        largest = sorted(shape)[2:]
        return max(shape) <= MAX_AXIS and (is_image or math.prod(largest) <= MAX_AXIS)
    order = tuple(axis - len(perm) for axis in perm)
    if order[-2:] == (-1, -2) and list(order[:-2]) == sorted(order[:-2]):
        return len(shape) <= 4 and max(math.prod(shape[:-2]), *shape[-2:]) <= MAX_AXIS
    is_known = len(shape) <= 4 and is_image and order[-3:] in ((-2, -3, -1), (-1, -2, -3))
    return is_known and max(shape) <= MAX_AXIS and math.prod(shape[-1:]) <= MAX_AXIS // 4


@_checks(tosa.transpose)
def _transpose(op: TensorOp) -> str | None:
    fits = has_transpose(op.inputs[0].shape, op.attrs["perms"], _dtype(op))
    return None if fits else "transpose of this size and order"


def has_sum(shape: Shape, axis: int) -> bool:
    others = () if axis == len(shape) - 1 else map(math.prod, (shape[:axis], shape[axis + 1 :]))
    return max([shape[axis], *others]) <= MAX_AXIS


@_checks(tosa.reduce_sum)
def _sum(op: TensorOp) -> str | None:
    return None if has_sum(op.inputs[0].shape, op.attrs["axis"]) else "sum of this size"
