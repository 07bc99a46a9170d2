"""The `tosa` dialect: the 75 operators of TOSA 1.0, with the operands that its files have.

The comments name the sections of the specification's chapter "Operators". Attributes stand in the
order of the fields in the schema, `tosa.fbs`. Only a tensor's stored type counts, so it may be
quantized or unsigned. TOSA 1.0 has no int64: `i64` holds its 48-bit integers and shapes.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, check
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind, check_data, declare_constant, declare_op
from fxdsl.dialects.types import DTYPE_NAMES, DTYPES, I8, I64, DType, Shape, TensorType, tensor
from fxdsl.targets.tosa import shapes

Signature = tuple[DType, ...]

SIGNATURES: dict[OpKind, list[Signature]] = {}
"""The stored types that an operator takes: those of its operands, and then that of its results."""

ENUMS = {
    "nan_mode": ("PROPAGATE", "IGNORE"),
    "rounding_mode": ("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
    "mode": ("NEAREST", "BILINEAR"),
}
"""The values of the enumerated attributes, which the schema numbers from one."""

_FLOATS, _INTS = "f16 bf16 f32", "i8 i16 i32"
_WIDE, _NARROW, _NUMBERS = f"i32 {_FLOATS}", f"i8 i16 {_FLOATS}", f"{_INTS} {_FLOATS}"
_ALL = f"i1 {_NUMBERS}"
_NAN, _AXIS = {"nan_mode": "PROPAGATE"}, {"axis": int}
_POOL = {"kernel": Shape, "stride": Shape, "pad": Shape}
_SUMS = {"local_bound": False, "acc_type": DType}


def signless(dtype: DType) -> DType:
    """The type that a file has for `dtype`: TOSA keeps unsigned bits in its signed integers."""
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype


def _each(row: str, types: str) -> list[str]:
    return [row.replace("T", name) for name in types.split()]


def _op(
    name: str,
    operands: str,
    rows: Iterable[str],
    shape_rule: Callable[..., Shape],
    attrs: Mapping[str, Any] | None = None,
    results: int = 1,
) -> OpKind:
    """Declares an operator. Where the operands allow several result types, pass `out=`."""
    signatures = [tuple(DTYPES[word] for word in row.split()) for row in rows]
    allowed = set(signatures)
    result_of = {signature[:-1]: signature[-1] for signature in signatures}

    def stored(values: Iterable[Value]) -> Signature:
        dtypes = tuple(signless(value.type.storage) for value in values)
        return tuple(set(dtypes)) if kind.is_variadic else dtypes

    def infer(*values: Value, **attrs: Any) -> list[TensorType]:
        shape = shape_rule(*values, **attrs)
        if (dtype := result_of.get(stored(values))) is None:
            raise _undefined_on(stored(values))
        alike = (v.type.storage for v in reversed(values) if signless(v.type.storage) == dtype)
        return [tensor(shape, next(alike, dtype))] * results

    def verify(op: TensorOp) -> None:
        expected = shape_rule(*op.inputs, **op.attrs)
        check(len(op.outputs) == results, f"it has {results} result(s)")
        check(0 not in expected, "a tensor cannot be empty")
        for result in op.outputs:
            check(result.shape == expected, f"the result must have the shape {list(expected)}")
            if (signature := (*stored(op.inputs), *stored([result]))) not in allowed:
                raise _undefined_on(signature)
        for key in op.attrs.keys() & ENUMS.keys():
            check(op.attrs[key] in ENUMS[key], f"{key} must be one of {', '.join(ENUMS[key])}")

    inferred = infer if len(result_of) == len(allowed) else None
    kind = declare_op(f"tosa.{name}", operands, attrs, infer=inferred, check=verify)
    SIGNATURES[kind] = signatures
    return kind


def _undefined_on(signature: Signature) -> InvalidOp:
    return InvalidOp(f"it is not defined on {', '.join(DTYPE_NAMES[t] for t in signature)}")


def _unary(name: str, types: str = _FLOATS) -> OpKind:
    return _op(name, "x", _each("T T", types), shapes.same)


def _binary(name: str, types: str, attrs: Any = None, row: str = "T T T") -> OpKind:
    return _op(name, "a b", _each(row, types), shapes.broadcast, attrs)


def _reduce(name: str, types: str, attrs: Any = _AXIS) -> OpKind:
    return _op(f"reduce_{name}", "x", _each("T T", types), shapes.reduce, attrs)


def _conv(name: str, attrs: Any = None) -> OpKind:
    rows = ["i8 i8 i32 i8 i8 i32", "i16 i8 i64 i16 i8 i64", *_each("T T T T T T", _FLOATS)]
    window = attrs or {"pad": Shape, "stride": Shape, "dilation": Shape}
    return _op(name, "x weight bias x_zp weight_zp", rows, getattr(shapes, name), window | _SUMS)


def _move(name: str, operands: str, row: str, attrs: Any = None, types: str = _ALL) -> OpKind:
    return _op(name, operands, _each(row, types), getattr(shapes, name), attrs)


# "Tensor Operators"
argmax = _op("argmax", "x", _each("T i32", _NARROW), shapes.argmax, _AXIS | _NAN)
avg_pool2d = _op(
    "avg_pool2d", "x x_zp y_zp", _each("T T T T", _NARROW), shapes.pool, _POOL | {"acc_type": DType}
)
conv2d = _conv("conv2d")
conv3d = _conv("conv3d")
depthwise_conv2d = _conv("depthwise_conv2d")
transpose_conv2d = _conv("transpose_conv2d", {"out_pad": Shape, "stride": Shape})
fft2d = _op(
    "fft2d", "real imag", ["f32 f32 f32"], shapes.fft2d, {"inverse": bool, "local_bound": False}, 2
)
rfft2d = _op("rfft2d", "x", ["f32 f32"], shapes.rfft2d, {"local_bound": False}, 2)
_PRODUCTS = ["i8 i8 i8 i8 i32", "i16 i16 i16 i16 i64", *_each("T T T T f32", _FLOATS)]
matmul = _op("matmul", "a b a_zp b_zp", [*_PRODUCTS, "f16 f16 f16 f16 f16"], shapes.matmul)
max_pool2d = _op("max_pool2d", "x", _each("T T", _NARROW), shapes.pool, _POOL | _NAN)

# "Activation Functions"
_BOUNDS = {"min_val": float, "max_val": float}
clamp = _op("clamp", "x", _each("T T", _NARROW), shapes.clamp, _BOUNDS | _NAN)
erf = _unary("erf")
sigmoid = _unary("sigmoid")
tanh = _unary("tanh")

# "Elementwise Binary Operators"
add = _binary("add", _WIDE)
sub = _binary("sub", _WIDE)
mul = _op("mul", "a b shift", _each("T T i8 i32", _INTS) + _each("T T i8 T", _FLOATS), shapes.mul)
intdiv = _binary("intdiv", "i32")
pow = _binary("pow", _FLOATS)
maximum = _binary("maximum", _WIDE, _NAN)
minimum = _binary("minimum", _WIDE, _NAN)
arithmetic_right_shift = _binary("arithmetic_right_shift", _INTS, {"round": False})
logical_left_shift = _binary("logical_left_shift", _INTS)
logical_right_shift = _binary("logical_right_shift", _INTS)
bitwise_and = _binary("bitwise_and", _INTS)
bitwise_or = _binary("bitwise_or", _INTS)
bitwise_xor = _binary("bitwise_xor", _INTS)
logical_and = _binary("logical_and", "i1")
logical_or = _binary("logical_or", "i1")
logical_xor = _binary("logical_xor", "i1")
table = _op("table", "x entries", ["i8 i8 i8", "i16 i16 i32"], shapes.table)

# "Elementwise Unary Operators"
abs = _unary("abs", _WIDE)
bitwise_not = _unary("bitwise_not", _INTS)
ceil = _unary("ceil")
clz = _unary("clz", "i32")
cos = _unary("cos")
exp = _unary("exp")
floor = _unary("floor")
log = _unary("log")
logical_not = _unary("logical_not", "i1")
negate = _op("negate", "x x_zp y_zp", _each("T T T T", _NUMBERS), shapes.same)
reciprocal = _unary("reciprocal")
rsqrt = _unary("rsqrt")
sin = _unary("sin")

# "Elementwise Ternary Operators", "Comparison Operators"
select = _op("select", "condition a b", _each("i1 T T T", _ALL), shapes.broadcast)
equal = _binary("equal", _WIDE, row="T T i1")
greater = _binary("greater", _WIDE, row="T T i1")
greater_equal = _binary("greater_equal", _WIDE, row="T T i1")

# "Reduction Operators"
reduce_all = _reduce("all", "i1")
reduce_any = _reduce("any", "i1")
reduce_max = _reduce("max", _NUMBERS, _AXIS | _NAN)
reduce_min = _reduce("min", _NUMBERS, _AXIS | _NAN)
reduce_product = _reduce("product", _FLOATS)
reduce_sum = _reduce("sum", _WIDE)

# "Data Layout", "Scatter/Gather Operators", "Image Operators"
concat = _move("concat", "parts*", "T T", _AXIS)
pad = _move("pad", "x padding fill", "T i64 T T")
reshape = _move("reshape", "x shape", "T i64 T")
reverse = _move("reverse", "x", "T T", _AXIS)
slice = _move("slice", "x start size", "T i64 i64 T")
tile = _move("tile", "x multiples", "T i64 T")
transpose = _move("transpose", "x", "T T", {"perms": Shape})
gather = _move("gather", "values indices", "T i32 T", types=_NUMBERS)
scatter = _move("scatter", "values indices updates", "T i32 T T", types=_NUMBERS)
_RESIZES = ["i8 i64 i64 i64 i32", "i16 i64 i64 i64 i64", *_each("T i64 i64 i64 T", _NARROW)]
resize = _op("resize", "x scale offset border", _RESIZES, shapes.resize, {"mode": str})

# "Type Conversion"
_CASTS = {
    "i1": _INTS,
    **{name: _ALL.replace(f" {name}", "") for name in _INTS.split()},
    **{"f16": f"{_INTS} f32", "bf16": f"{_INTS} f32", "f32": f"{_INTS} f16 bf16"},
}
cast = _op("cast", "x", [r for x, to in _CASTS.items() for r in _each(f"{x} T", to)], shapes.same)
rescale = _op(
    "rescale",
    "x multiplier shift x_zp y_zp",
    [
        row
        for x in ("i8", "i16", "i32", "i64")
        for multiplier in ("i16", "i32")
        for row in _each(f"{x} {multiplier} i8 {x} T T", _INTS)
    ],
    shapes.rescale,
    {"scale32": True, "rounding_mode": "SINGLE_ROUND", "per_channel": False}
    | {"input_unsigned": False, "output_unsigned": False},
)

# "Data Nodes", "Shape Operators", "Custom Operators"
identity = _unary("identity", f"{_ALL} i64")
const = declare_op(
    "tosa.const", "", {"value": Constant, "int4": False}, check=check_data, is_constant=True
)
const_shape = declare_constant("tosa.const_shape")
custom = declare_op(
    "tosa.custom",
    "inputs*",
    {"operator_name": str, "domain_name": str, "implementation_attrs": ""},
)

# "Control Flow Operators"
cond_if = declare_op(
    "tosa.cond_if", "condition arguments*", {"if_true": str, "if_false": str}, check=nn.cond.check
)
while_loop = declare_op(
    "tosa.while_loop", "carried*", {"test": str, "body": str}, check=nn.while_loop.check
)

# "Variable Operators"
_VARIABLE = {"name": str}
variable = declare_op(
    "tosa.variable", "", {"value": Constant} | _VARIABLE, infer=lambda **_: (), has_effect=True
)
variable_read = declare_op("tosa.variable_read", "", _VARIABLE, has_effect=True)
variable_write = declare_op(
    "tosa.variable_write", "x", _VARIABLE, infer=lambda x, name: (), has_effect=True
)


def shape(sizes: Iterable[int]) -> Value:
    """Builds the operand that gives an operator its sizes."""
    array = np.array(list(sizes), I64)
    return const_shape(value=Constant(array), out=tensor(array.shape, I64))


def single(number: float, dtype: DType = I8, int4: bool = False) -> Value:
    """Builds a zero point, a shift or a fill."""
    with np.errstate(over="ignore"):
        array = np.array([number]).astype(dtype)
    return const(value=Constant(array), int4=int4, out=tensor((1,), dtype))
