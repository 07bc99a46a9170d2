"""Lowering elementwise ops and conversions."""

import math

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import (
    BF16,
    BOOL,
    DTYPE_NAMES,
    F16,
    F32,
    FLOATS,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    DType,
    finite_range,
    tensor,
)
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import has_full_range, in_float, native, scalar_like
from fxdsl.targets.qnn.float16 import (
    LARGEST,
    ends_in,
    float16_bound,
    inner_range,
    largest,
    saturated,
)
from fxdsl.targets.qnn.limits import require_native, require_ranks, require_sizes

ELEMENTWISE = RuleSet("lower-elementwise-to-qnn")

_DIRECT = {
    nn.add: qnn.Add,
    nn.sub: qnn.Subtract,
    nn.mul: qnn.Multiply,
    nn.maximum: qnn.Maximum,
    nn.minimum: qnn.Minimum,
    nn.equal: qnn.Equal,
    nn.greater: qnn.Greater,
    nn.greater_equal: qnn.GreaterEqual,
    nn.and_: qnn.And,
    nn.or_: qnn.Or,
    nn.xor: qnn.Xor,
    nn.not_: qnn.Not,
    nn.select: qnn.Select,
    nn.neg: qnn.Neg,
    nn.abs: qnn.Abs,
    nn.exp: qnn.Exp,
    nn.sqrt: qnn.SquareRoot,
    nn.rsqrt: qnn.Rsqrt,
    nn.sin: qnn.Sin,
    nn.cos: qnn.Cos,
    nn.atan: qnn.Atan,
    nn.floor: qnn.Floor,
    nn.ceil: qnn.Ceil,
    nn.tanh: qnn.Tanh,
    nn.sigmoid: qnn.Sigmoid,
    nn.hardswish: qnn.HardSwish,
    nn.gelu: qnn.Gelu,  # the two forms of GELU differ by less than HTP's own error
}
# Beyond these magnitudes HTP's float results are nonsense, and the true ones no longer change.
_DOMAINS = {nn.exp: 80, nn.atan: 1 << 14}
_LARGEST_EXPONENT = 5  # a power takes the exponential of up to this times the base's logarithm
_MAY_VANISH = {quant.quantize, nn.clamp, nn.identity, nn.cast}
_READERS_OF_INTEGERS = {None, *(k for k in nn.COMPUTING_OPS if not k.moves_data)} - _MAY_VANISH
_FLOATS = (F16, BF16, F32)
_FIRST_WHOLE = 1024  # from here on, every float16 is a whole number


def direct(kind: OpKind, op: TensorOp, **parameters: object) -> Value:
    """`op` as one QNN op on the same operands."""
    require_native(kind, op)
    return kind(*map(saturated, op.inputs), out=op.output.type, **parameters)


@ELEMENTWISE.rule(nn.equal, nn.greater, nn.greater_equal)
def compare_integers(a: Value, b: Value, op: TensorOp) -> Value | None:
    """Before a Select, HTP misreads a table of bounds. A difference saturates, so is safe."""
    is_table = a.dtype == I32 and b.constant and b.scalar is None
    return op.kind(a - b, 0) if is_table else None


@ELEMENTWISE.rule(nn.add, nn.sub, nn.mul)
def drop_single_channel(op: TensorOp) -> Value | None:
    """With one channel, HTP takes the first number of a constant for all of them."""
    shape = op.output.shape
    has_table = any(value.constant and value.size > 1 for value in op.inputs)
    if not (has_table and op.output.is_float and shape[-1] == 1):
        return None
    operands = [nn.reshape(value, shape=value.shape[:-1]) for value in op.inputs]
    return nn.reshape(op.kind(*operands), shape=shape)


@ELEMENTWISE.rule(nn.mul)
def scale_before_table(a: Value, b: Value) -> Value | None:
    """(x + table) * number as x * number + a new table, because HTP merges the first wrongly."""
    total, number = (b, a) if a.constant else (a, b)
    if total.kind not in (qnn.Add, qnn.Subtract) or not total.is_float or number.scalar is None:
        return None
    if not any(v.constant and v.size > math.prod(v.shape[-1:]) for v in total.inputs):
        return None
    terms = [(nn.const(v.constant) if v.constant else v) * number for v in total.inputs]
    return terms[0] + terms[1] if total.kind is qnn.Add else terms[0] - terms[1]


@ELEMENTWISE.rule(nn.add, nn.sub, nn.mul, nn.div)
def samples_as_rows(op: TensorOp) -> Value | None:
    """With one number per image of a batch, HTP may use the first one for all."""
    shape = op.output.shape
    if len(shape) != 4 or shape[0] == 1 or not op.output.is_float or not op.output.size:
        return None
    shapes = {value.shape for value in op.inputs}
    if (shape[0], 1, 1, 1) not in shapes or not shapes <= {(shape[0], 1, 1, 1), shape}:
        return None
    rows = [nn.reshape(value, shape=(shape[0], value.size // shape[0])) for value in op.inputs]
    return nn.reshape(op.kind(*rows), shape=shape)


@ELEMENTWISE.rule(nn.mul, quantized=True)
def spread_outer_product(a: Value, b: Value, op: TensorOp) -> Value | None:
    """On integers, HTP may drop the reshapes that make a product an outer one."""
    is_outer = not (a.constant or b.constant or op.output.size in (a.size, b.size))
    if not is_outer or a.type.storage in FLOATS:
        return None
    require_native(qnn.Multiply, op)
    return qnn.Multiply(nn.broadcast(a, shape=op.output.shape), b, out=op.output.type)


@ELEMENTWISE.rule(nn.select, quantized=True)
def select_in_one_row(op: TensorOp) -> Value | None:
    """In 16 bits, HTP may lay out a sum anew, and then find that the condition does not fit it."""
    shape = op.output.shape
    is_wide = op.output.quant and op.output.type.storage == U16
    reads_sum = any(value.kind in (qnn.Add, qnn.Subtract) for value in op.inputs)
    if not (is_wide and reads_sum and len(shape) > 1):
        return None
    full = [value if value.size == 1 else nn.broadcast(value, shape=shape) for value in op.inputs]
    flat = [nn.reshape(value, shape=(value.size,)) for value in full]
    return nn.reshape(nn.select(*flat, quant=op.output.quant), shape=shape)


@ELEMENTWISE.rule(*_DIRECT, quantized=True)
def lower_elementwise(op: TensorOp) -> Value:
    """The ops that QNN has as they are."""
    kind, limit = _DIRECT[op.kind], _DOMAINS.get(op.kind)
    if limit is None or op.is_quantized:
        return direct(kind, op)
    require_native(kind, op)
    return kind(nn.clamp(op.inputs[0], min=-limit, max=limit), out=op.output.type)


@ELEMENTWISE.rule(nn.div, quantized=True)
def lower_div(a: Value, b: Value, op: TensorOp) -> Value:
    """HTP multiplies by a float16 reciprocal, which is zero for divisors from 16384 on."""
    require_native(qnn.Divide, op)
    if not a.is_float and b.constant and (b.array > 0).any():
        sign = nn.select(b > 0, nn.const(-1, I32), 1)  # by a positive constant, it may round down
        return qnn.Divide(a, b * sign, out=op.output.type) * sign
    if a.is_float and not op.is_quantized and not (b.constant and largest(b) < 1 << 14):
        shrink = nn.select(nn.abs(b) > 1, nn.const(0.25, b.dtype), 1)
        a, b = a * shrink, b * shrink
    return qnn.Divide(a, b, out=op.output.type)


@ELEMENTWISE.rule(nn.reciprocal)
def lower_reciprocal(x: Value) -> Value:
    """HTP refuses QNN's reciprocal."""
    return 1 / x


@ELEMENTWISE.rule(nn.log, quantized=True)
def lower_log(x: Value, op: TensorOp) -> Value:
    """HTP's logarithm of zero is -7.6, above that of small numbers."""
    result = direct(qnn.Log, op)
    return result if op.is_quantized else nn.select(x > 0, result, -LARGEST)


@ELEMENTWISE.rule(nn.round)
def lower_round(x: Value, op: TensorOp) -> Value:
    """HTP rounds large odd numbers, which are whole already, to even ones."""
    result = direct(qnn.Round, op)
    return nn.select(nn.abs(x) < _FIRST_WHOLE, result, x)


@ELEMENTWISE.rule(nn.pow)
def lower_pow(exponent: Value, op: TensorOp) -> Value:
    """HTP's Power is wrong around a base of zero, and where its result leaves float32's range."""
    power = exponent.scalar or 0
    require(0 < power < _LARGEST_EXPONENT and power % 1, "HTP is wrong for such exponents")
    return direct(qnn.Power, op)


@ELEMENTWISE.rule(nn.clamp, quantized=True)
def lower_clamp(x: Value, min: float, max: float, op: TensorOp) -> Value:
    """Integers take a maximum and a minimum, because ReluMinMax would round them to float32."""
    if not x.is_float:
        lowest, highest = finite_range(x.dtype)
        x = nn.maximum(x, min) if min > lowest else x
        return nn.minimum(x, max) if max < highest else x
    if (min, max) == (0, math.inf):
        return direct(qnn.Relu, op)
    if op.output.quant is not None:
        low, high = inner_range(op.output.quant)
        if min > low or max < high:  # HTP drops the op if either bound reaches the range's end
            min, max = np.clip([min, max], low, high).tolist()
    return direct(qnn.ReluMinMax, op, min_value=float16_bound(min), max_value=float16_bound(max))


@ELEMENTWISE.rule(nn.elu, quantized=True)
def lower_elu(alpha: float, op: TensorOp) -> Value:
    """One Elu."""
    return direct(qnn.Elu, op, alpha=alpha)


@ELEMENTWISE.rule(nn.hardsigmoid, quantized=True)
def lower_hardsigmoid(op: TensorOp) -> Value:
    """Operation 2 of QNN's general activation."""
    return direct(qnn.Neuron, op, operation=2, alpha=1 / 6, beta=0.5)


@ELEMENTWISE.rule(nn.leaky_relu, quantized=True)
def lower_leaky_relu(x: Value, slope: float, op: TensorOp) -> Value:
    """A Prelu with one slope."""
    require_native(qnn.Prelu, op)
    slopes = nn.reshape(scalar_like(x, slope), shape=(1,) if x.rank else ())
    return qnn.Prelu(x, slopes, out=op.output.type)


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else qnn.Cast(x, out=tensor(x.shape, dtype))


@ELEMENTWISE.rule(nn.cast)
def lower_cast(x: Value, dtype: DType, op: TensorOp) -> Value:
    """Most pairs go through int32. QNN's Cast saturates, and to bool it is not `!= 0`."""
    require(x.dtype in (*_FLOATS, BOOL, U8, I8, I16, I32, I64), "HTP cannot read this type")
    require(dtype in (*_FLOATS, BOOL, U8, I8, I32, I64), f"HTP cannot give {DTYPE_NAMES[dtype]}")
    require_sizes(op)  # casts among integers work on flat tensors, so at any rank
    if x.dtype in (I8, I64):
        return nn.cast(_cast(x, I32), dtype=dtype)
    if dtype == I64:
        return _cast(nn.cast(x, dtype=I32), I64)
    if (x.dtype, dtype) != (I32, I8):
        require_ranks(op)
    if dtype == BOOL:
        x = x if x.is_float else _cast(x, I32)
        return qnn.NotEqual(x, 0, out=op.output.type)
    if x.dtype == BOOL:
        return _cast(x, dtype)
    if not x.is_float:
        x = _cast(x, I32)
    elif dtype not in _FLOATS:
        # Cast truncates or rounds, by shape. Large numbers are whole, and float16 would move them.
        whole = nn.select(x < 0, nn.ceil(x), nn.floor(x))
        x = nn.select(nn.abs(x) < _FIRST_WHOLE, _cast(whole, I32), _cast(x, I32))
    if dtype in (U8, I8):
        lowest = finite_range(dtype)[0]
        flat = nn.reshape(x - lowest, shape=(x.size,))
        x = nn.reshape(qnn.Mod(flat, 256, out=flat.type), shape=x.shape) + lowest
    return _cast(x, dtype)


@ELEMENTWISE.rule(quant.quantize, quantized=True)
def lower_quantize(x: Value, op: TensorOp) -> Value:
    """HTP saturates at the limits of the storage, so narrower ones take a clamp."""
    type_, goal = op.output.type, op.output.quant
    assert goal is not None
    (require_sizes if x.quant else require_ranks)(op)  # a Convert works on flat tensors too
    require(native(goal), "HTP's activations have 8 or 16 bits")
    kind = qnn.Convert if x.quant else qnn.Quantize
    low, high = goal.dequantize(np.array([goal.lowest, goal.highest])).tolist()
    if x.quant is None and not ends_in(op, _READERS_OF_INTEGERS, _MAY_VANISH):
        x = nn.clamp(x, min=low, max=high)  # HTP drops a Quantize that only a Dequantize reads
        if goal.storage.itemsize == 1:
            x = nn.round(x / float(goal.scale)) * float(goal.scale)
    if has_full_range(goal):
        return kind(x, out=type_)
    whole = kind(x, out=type_.with_quant(native(goal)))
    return qnn.Convert(
        qnn.ReluMinMax(whole, min_value=low, max_value=high, out=whole.type), out=type_
    )


@ELEMENTWISE.rule(quant.dequantize, quantized=True)
def lower_dequantize(x: Value, op: TensorOp) -> Value:
    """A constant that float ops read is stored as floats."""
    if x.constant is not None:
        return in_float(x)
    require_ranks(op)
    require(x.quant and native(x.quant), "HTP's activations have 8 or 16 bits")
    return qnn.Dequantize(x, out=op.output.type)


@ELEMENTWISE.rule(quant.storage_cast, quantized=True)
def lower_storage_cast(x: Value, op: TensorOp) -> Value:
    """By arithmetic, which is exact for bytes. HTP would merge a Cast with its neighbours."""
    steps = x.quant or op.output.quant
    assert steps is not None
    require(steps.per_tensor and steps.storage.itemsize == 1, "HTP has this only for plain bytes")
    scale, zero_point = float(steps.scale), int(steps.zero_point)
    if x.quant is None:
        real = (nn.cast(x, dtype=op.output.dtype) - zero_point) * scale
        return quant.quantize(real, quant=steps)
    return nn.cast(nn.round(quant.dequantize(x) / scale) + zero_point, dtype=op.output.dtype)
