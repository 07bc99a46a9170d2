"""Other spellings for the elementwise ops that HTP accepts, and then gets wrong in their place."""

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import FLOATS, I32, U16
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.limits import require_native

DETOURS = RuleSet("avoid-htp-faults")


@DETOURS.rule(nn.equal, nn.greater, nn.greater_equal)
def compare_integers(a: Value, b: Value, op: TensorOp) -> Value | None:
    """Before a Select, HTP misreads a table of bounds. A difference saturates, so is safe."""
    is_table = a.dtype == I32 and b.constant and b.scalar is None
    return op.kind(a - b, 0) if is_table else None


@DETOURS.rule(nn.add, nn.sub, nn.mul)
def drop_single_channel(op: TensorOp) -> Value | None:
    """With one channel, HTP takes the first number of a constant for all of them."""
    shape = op.output.shape
    has_table = any(value.constant and value.size > 1 for value in op.inputs)
    if not (has_table and op.output.is_float and shape[-1] == 1):
        return None
    operands = [nn.reshape(value, shape=value.shape[:-1]) for value in op.inputs]
    return nn.reshape(op.kind(*operands), shape=shape)


@DETOURS.rule(nn.mul)
def scale_before_table(a: Value, b: Value) -> Value | None:
    """(x + table) * number as x * number + a new table, because HTP merges the first wrongly."""
    total, number = (b, a) if a.constant else (a, b)
    if total.kind not in (qnn.Add, qnn.Subtract) or not total.is_float or number.scalar is None:
        return None
    if not any(v.constant and v.size > 1 for v in total.inputs):
        return None
    terms = [(nn.const(v.constant) if v.constant else v) * number for v in total.inputs]
    return terms[0] + terms[1] if total.kind is qnn.Add else terms[0] - terms[1]


@DETOURS.rule(nn.add, nn.sub, nn.mul, nn.div)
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


@DETOURS.rule(nn.mul, quantized=True)
def spread_outer_product(a: Value, b: Value, op: TensorOp) -> Value | None:
    """On integers, HTP may drop the reshapes that make a product an outer one."""
    is_outer = not (a.constant or b.constant or op.output.size in (a.size, b.size))
    if not is_outer or a.type.storage in FLOATS:
        return None
    require_native(qnn.Multiply, op)
    return qnn.Multiply(nn.broadcast(a, shape=op.output.shape), b, out=op.output.type)


@DETOURS.rule(nn.select, quantized=True)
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


@DETOURS.rule(nn.sigmoid)
def sigmoid_by_tanh(x: Value) -> Value | None:
    """HTP merges a sigmoid with a product before it, wrongly if one factor is broadcast."""
    product = x.inputs[0] if x.kind is nn.reshape else x
    if product.kind is not qnn.Multiply or all(v.size in (1, x.size) for v in product.inputs):
        return None
    return nn.tanh(x * 0.5) * 0.5 + 0.5
