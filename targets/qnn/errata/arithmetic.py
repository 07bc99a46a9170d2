"""Errata of arithmetic, comparisons and selection."""

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import FLOATS, I32
from fxdsl.lowering.decompose.pieces import reshaped
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.encodings import is_wide
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import Reproducer, flags, floats, integers, normal, weights
from fxdsl.targets.qnn.float16 import largest
from fxdsl.targets.qnn.limits import require_native

ERRATA = Errata()

_LARGE_DIVISOR = 1 << 14  # from here on, a float16 reciprocal is subnormal


def _is_table(value: Value) -> bool:
    return value.constant is not None and value.size > 1


@ERRATA.rewrite(
    *(nn.equal, nn.greater, nn.greater_equal),
    on=Reproducer(
        lambda n, x: nn.select(nn.equal(n, np.arange(4).reshape(4, 1, 1)), x, 0),
        *(integers(1, 32, 1, below=4), (4, 32, 128)),
    ),
)
def compare_integers(a: Value, b: Value, op: TensorOp) -> Value | None:
    """Before a Select, an int32 comparison misreads a constant of several numbers.

    `a > table` becomes `a - table > 0`, which is safe because the difference saturates.
    """
    is_table = a.dtype == I32 and b.constant and b.scalar is None
    return op.kind(a - b, 0) if is_table else None


@ERRATA.rewrite(nn.mul, on=Reproducer(lambda x: (x + weights(16)) * 0.7, (12, 16)))
def scale_before_table(a: Value, b: Value) -> Value | None:
    """The Add of a constant of several numbers is fused wrongly with a Multiply by one number.

    `(x + table) * k` becomes `x * k + table * k`.
    """
    total, number = (b, a) if a.constant else (a, b)
    if total.kind not in (qnn.Add, qnn.Subtract) or not total.is_float or number.scalar is None:
        return None
    if not any(map(_is_table, total.inputs)):
        return None
    terms = [(nn.const(v.constant) if v.constant else v) * number for v in total.inputs]
    return terms[0] + terms[1] if total.kind is qnn.Add else terms[0] - terms[1]


@ERRATA.rewrite(
    *(nn.add, nn.sub, nn.mul, nn.div),
    on=Reproducer(
        lambda x, eps, y: y / nn.sqrt(nn.mean(x, axes=(1, 2, 3)) + eps),
        *(normal(4, 1, 8, 1, mean=3), floats(1, 9, 30, 90).reshape(4, 1, 1, 1), (4, 1, 8, 1)),
    ),
)
def samples_as_rows(op: TensorOp) -> Value | None:
    """With one number per image of a batch, float arithmetic may use the first one for all.

    `[n, h, w, c] * [n, 1, 1, 1]` becomes `[n, h * w * c] * [n, 1]`.
    """
    shape = op.output.shape
    if len(shape) != 4 or shape[0] == 1 or not op.output.is_float or not op.output.size:
        return None
    shapes = {value.shape for value in op.inputs}
    if (shape[0], 1, 1, 1) not in shapes or not shapes <= {(shape[0], 1, 1, 1), shape}:
        return None
    rows = [nn.reshape(value, shape=(shape[0], value.size // shape[0])) for value in op.inputs]
    return nn.reshape(op.kind(*rows), shape=shape)


@ERRATA.rewrite(
    nn.mul,
    quantized=True,
    on=Reproducer(
        lambda a, b: reshaped(reshaped(a, 1, 4, 2, 48) * reshaped(b, 2, 4, 1, 48), 768),
        *[integers(384, least=-9, below=9)] * 2,
    ),
)
def spread_outer_product(a: Value, b: Value, op: TensorOp) -> Value | None:
    """On integers, the reshapes that make a Multiply an outer product may be dropped.

    `[n, 1] * [1, m]` becomes `broadcast([n, 1]) * [1, m]`.
    """
    is_outer = not (a.constant or b.constant or op.output.size in (a.size, b.size))
    if not is_outer or a.type.storage in FLOATS:
        return None
    require_native(qnn.Multiply, op)
    return qnn.Multiply(nn.broadcast(a, shape=op.output.shape), b, out=op.output.type)


@ERRATA.rewrite(
    nn.select,
    quantized=True,
    on=Reproducer(
        lambda x, y, keep: nn.select(keep, x + y, x), (8, 3), (8, 3), flags(8, 1), quantize="a16w8"
    ),
)
def select_in_one_row(op: TensorOp) -> Value | None:
    """A 16-bit sum may get a new layout, which the condition of the Select after it does not fit.

    `select(c, a + b, d)` runs on flattened operands.
    """
    shape = op.output.shape
    reads_sum = any(value.kind in (qnn.Add, qnn.Subtract) for value in op.inputs)
    if not (is_wide(op.output) and reads_sum and len(shape) > 1):
        return None
    full = [value if value.size == 1 else nn.broadcast(value, shape=shape) for value in op.inputs]
    flat = [nn.reshape(value, shape=(value.size,)) for value in full]
    return nn.reshape(nn.select(*flat, quant=op.output.quant), shape=shape)


@ERRATA.rewrite(nn.div, on=Reproducer(lambda n: n / 4, np.arange(-9, 9, dtype=I32)))
def negate_integer_divisor(a: Value, b: Value, op: TensorOp) -> Value | None:
    """An int32 Divide by a positive constant may round down, and not toward zero.

    `a / k` becomes `-(a / -k)`.
    """
    if a.is_float or not b.constant or not (b.array > 0).any():
        return None
    require_native(qnn.Divide, op)
    sign = nn.select(b > 0, nn.const(-1, I32), 1)
    return qnn.Divide(a, b * sign, out=op.output.type) * sign


@ERRATA.rewrite(nn.div, on=Reproducer(nn.div, floats(1e4, 9e3, -3e4), floats(2e4, -3e4, 6e4)))
def shrink_divisor(a: Value, b: Value, op: TensorOp) -> Value | None:
    """A float Divide multiplies by a float16 reciprocal, which is zero for divisors from 16384 on.

    `a / b` becomes `(a * s) / (b * s)`, where s is 1/4 if `|b| > 1`, and else 1.
    """
    if not a.is_float or (b.constant and largest(b) < _LARGE_DIVISOR):
        return None
    require_native(qnn.Divide, op)
    shrink = nn.select(nn.abs(b) > 1, nn.const(0.25, b.dtype), 1)
    return qnn.Divide(a * shrink, b * shrink, out=op.output.type)
