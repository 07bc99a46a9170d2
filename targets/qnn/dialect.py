"""The `qnn` dialect: each op is one QNN op wrapper, with QNN's own names for all its parts.

Results are never inferred, because in QNN the result's type often says what the op does.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind, check_data, declare_constant, declare_op
from fxdsl.dialects.nn.shapes import broadcast_shapes, check_axes, resized
from fxdsl.dialects.types import Shape

BUILT_IN = "qti.aisw"
PACKAGES: dict[OpKind, str] = {}
"""The op package of each kind that is an op wrapper."""

# An integer parameter is unsigned, and a list is a vector, but for these.
SIGNED_PARAMETERS = {("Gather", "axis"), ("StridedSlice", "ranges")}
PARAMETER_COLUMNS = {"pad_amount": 2, "ranges": 3}

ShapeRule = Callable[..., Shape]
"""Takes the result's shape, the operands and the parameters, and gives the shape it must be."""


def declare_wrapper(
    name: str,
    operands: str,
    parameters: Mapping[str, Any] | None = None,
    shape: ShapeRule | None = None,
    package: str = BUILT_IN,
) -> OpKind:
    """Defines `qnn.<name>`, an op of `package`. Operands and parameters are as in `declare_op`."""

    def verify(op: TensorOp) -> None:
        check(op.outputs, "it needs a result")
        if shape is not None:
            expected = tuple(shape(op.output.shape, *op.inputs, **op.attrs))
            check(len(op.outputs) == 1, "it has one result")
            check(op.output.shape == expected, f"the result's shape must be {list(expected)}")

    kind = declare_op(f"qnn.{name}", operands, parameters, check=verify, doc=f"{package}::{name}")
    PACKAGES[kind] = package
    return kind


def _op(name: str, operands: str, shape: ShapeRule, **parameters: Any) -> OpKind:
    return declare_wrapper(name, operands, parameters, shape)


def _rows(values: Shape, columns: int, count: int) -> list[Shape]:
    check(len(values) == count * columns, f"a parameter needs {count} rows of {columns}")
    return [values[row * columns : (row + 1) * columns] for row in range(count)]


def _broadcast(_: Shape, *operands: Value, **__: Any) -> Shape:
    return broadcast_shapes(*(operand.shape for operand in operands))


def _along(_: Shape, x: Value, *__: Value, axis: int, **___: Any) -> Shape:
    check_axes(x, axis)
    return x.shape


def _normalized(_: Shape, x: Value, *parameters: Value, **attrs: Any) -> Shape:
    check(attrs.get("axes", (x.rank - 1,)) == (x.rank - 1,), "only the last axis can be normalized")
    check(all(p.shape == x.shape[-1:] for p in parameters), "gamma and beta must fit the last axis")
    return x.shape


def _reduced(_: Shape, x: Value, *, keep_dims: bool, **attrs: Any) -> Shape:
    check_axes(x, *(axes := attrs["axes"] if "axes" in attrs else (attrs["axis"],)))
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return resized(x.shape, axes) if keep_dims else kept


def _rows_times(_: Shape, x: Value, weight: Value, bias: Value | None = None) -> Shape:
    nn.linear.result_types([v for v in (x, weight, bias) if v], {})
    return math.prod(x.shape[:-1]), weight.shape[0]


def _product(_: Shape, a: Value, b: Value, *, transpose_in0: bool, transpose_in1: bool) -> Shape:
    check(min(a.rank, b.rank) >= 2, "both operands need at least two axes")
    rows, inner = a.shape[:-3:-1] if transpose_in0 else a.shape[-2:]
    depth, columns = b.shape[:-3:-1] if transpose_in1 else b.shape[-2:]
    check(inner == depth, "the inner sizes must agree")
    return *broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns


def _windowed(_: Shape, x: Value, weight: Value | None = None, *__: Value, **attrs: Any) -> Shape:
    """For convolutions, whose weights are [*kernel, inputs / group, outputs], and for pools."""
    kernel, stride = weight.shape[:-2] if weight else attrs["filter_size"], attrs["stride"]
    dilation = attrs.get("dilation", (1,) * len(kernel))
    check(x.rank - 2 == len(kernel) == len(stride) == len(dilation) > 1, "the ranks must agree")
    check(min(stride) > 0, "strides must be positive")
    before, after = zip(*_rows(attrs["pad_amount"], 2, len(kernel)))
    if "output_padding" in attrs:
        axes = zip(x.shape[1:], stride, kernel, before, after, attrs["output_padding"])
        space = [(n - 1) * s + k - low - high + more for n, s, k, low, high, more in axes]
    else:
        space = nn.window_counts(x.shape[1:-1], kernel, stride, before, after, dilation)
    return x.shape[0], *space, (weight or x).shape[-1]


def _resized(result: Shape, x: Value, **_: Any) -> Shape:
    check(x.rank == 4, "x must be [batch, height, width, channels]")
    return x.shape[0], *result[1:3], x.shape[3]


def _reshaped(result: Shape, x: Value) -> Shape:
    check(math.prod(result) == x.size, "the number of elements must stay the same")
    return result


def _like(kind: OpKind) -> ShapeRule:
    return lambda _, *operands, **attrs: kind.result_types(operands, attrs)[0].shape


def _sliced(_: Shape, x: Value, *, ranges: Shape) -> Shape:
    check(0 not in ranges[2::3], "a step cannot be zero")
    return tuple(len(range(*row)) for row in _rows(ranges, 3, x.rank))


def _tiled(_: Shape, x: Value, *, multiples: Shape) -> Shape:
    return tuple(size * count for size, (count,) in zip(x.shape, _rows(multiples, 1, x.rank)))


def _scattered(_: Shape, x: Value, indices: Value, updates: Value, **__: Any) -> Shape:
    fits = indices.rank and updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :]
    check(fits, "each row of indices needs one slice")
    return x.shape


def _elementwise(names: str, operands: str, prefix: str = "ElementWise") -> list[OpKind]:
    return [_op(prefix + name, operands, _broadcast) for name in names.split()]


constant = declare_constant("qnn.constant")
read_state = declare_op(
    "qnn.read_state",
    "",
    {"value": Constant, "name": str},
    doc="A graph input that the runtime holds, with its initial value.",
    check=check_data,
)
write_state = declare_op(
    "qnn.write_state",
    "x",
    {"name": str},
    doc="A graph output that the runtime copies to the state of this name.",
    infer=lambda x, name: (),
    has_effect=True,
)

Abs, Neg, Not, Floor, Ceil, Round = _elementwise("Abs Neg Not Floor Ceil Round", "x")
Exp, Log, SquareRoot, Rsqrt = _elementwise("Exp Log SquareRoot Rsqrt", "x")
Sin, Cos, Atan = _elementwise("Sin Cos Atan", "x")
Add, Subtract, Multiply, Divide = _elementwise("Add Subtract Multiply Divide", "a b")
Power, Mod, Maximum, Minimum = _elementwise("Power Mod Maximum Minimum", "a b")
Equal, NotEqual, Greater, GreaterEqual = _elementwise("Equal NotEqual Greater GreaterEqual", "a b")
And, Or, Xor = _elementwise("And Or Xor", "a b")
(Select,) = _elementwise("Select", "condition a b")
Relu, Sigmoid, Tanh, Gelu, HardSwish = _elementwise("Relu Sigmoid Tanh Gelu HardSwish", "x", "")
Cast, Convert, Quantize, Dequantize = _elementwise("Cast Convert Quantize Dequantize", "x", "")
ReluMinMax = _op("ReluMinMax", "x", _broadcast, min_value=float, max_value=float)
Elu = _op("Elu", "x", _broadcast, alpha=float)
Prelu = _op("Prelu", "x slope", _broadcast)
Neuron = _op("ElementWiseNeuron", "x", _broadcast, operation=int, alpha=float, beta=float)

FullyConnected = _op("FullyConnected", "x weight bias?", _rows_times)
MatMul = _op("MatMul", "a b", _product, transpose_in0=bool, transpose_in1=bool)
Softmax = _op("Softmax", "x", _along, axis=int)
RmsNorm = _op("RmsNorm", "x gamma beta", _normalized, epsilon=float, axes=Shape)
LayerNorm = _op("LayerNorm", "x gamma beta", _normalized, epsilon=float, axes=Shape)
GroupNorm = _op("GroupNorm", "x gamma beta", _normalized, epsilon=float, group=int)

_WINDOW = {"stride": Shape, "pad_amount": Shape}
Conv2d = _op("Conv2d", "x weight bias?", _windowed, **_WINDOW, dilation=Shape, group=int)
DepthWiseConv2d = _op("DepthWiseConv2d", "x weight bias?", _windowed, **_WINDOW, dilation=Shape)
TransposeConv2d = _op(
    "TransposeConv2d", "x weight bias?", _windowed, **_WINDOW, output_padding=Shape
)
PoolMax2d = _op("PoolMax2d", "x", _windowed, filter_size=Shape, **_WINDOW)
PoolAvg2d = _op("PoolAvg2d", "x", _windowed, filter_size=Shape, **_WINDOW, count_pad_for_edges=bool)
ResizeBilinear, ResizeNearestNeighbor = (
    _op(name, "x", _resized, align_corners=bool, half_pixel_centers=bool)
    for name in ("ResizeBilinear", "ResizeNearestNeighbor")
)

ReduceSum, ReduceMean, ReduceMax, ReduceMin = (
    _op(f"Reduce{name}", "x", _reduced, axes=Shape, keep_dims=bool)
    for name in ("Sum", "Mean", "Max", "Min")
)
Argmax = _op("Argmax", "x", _reduced, axis=int, keep_dims=bool)
TopK = declare_wrapper("TopK", "x", {"k": int})
CumulativeSum = _op("CumulativeSum", "x", _along, axis=int, exclusive=bool, reverse=bool)

Reshape = _op("Reshape", "x", _reshaped)
Transpose = _op("Transpose", "x", _like(nn.transpose), perm=Shape)
Concat = _op("Concat", "first others*", _like(nn.concat), axis=int)
StridedSlice = _op("StridedSlice", "x", _sliced, ranges=Shape)
Tile = _op("Tile", "x", _tiled, multiples=Shape)
Gather = _op("Gather", "x indices", _like(nn.gather), axis=int)
GatherElements = _op("GatherElements", "x indices", _like(nn.gather_elements), axis=int)
ScatterNd = _op("ScatterNd", "x indices updates", _scattered, reduction=0)
ScatterElements = _op("ScatterElements", "x indices updates", _along, axis=int)
