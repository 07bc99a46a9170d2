"""Giving the tensors of quantized ops the encodings that HTP wants.

Activations are unsigned and of one width in each op. Signed ones move by half their range, which
changes no number, and the conversions that this puts between ops cancel.
"""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, I16, I32, U8, U16, DType, Quantization, finite_range
from fxdsl.lowering.decompose.widening import compute_in_floats
from fxdsl.lowering.rules import Replacement, RuleSet, captures, named, shared
from fxdsl.quantization.constants import quantize_constant, real_array
from fxdsl.quantization.formats import covering
from fxdsl.quantization.roles import COMPARISONS, NORMS, PICKING, WEIGHTED, floats
from fxdsl.targets.qnn.float16 import is_huge
from fxdsl.targets.qnn.tensors import block_multiples, has_blocks, is_four_bit

ENCODINGS = RuleSet("fit-encodings")

_UNSIGNED = {I8: U8, U8: U8, I16: U16, U16: U16}
FIXED_RESULTS = {nn.sigmoid: (0, 1), nn.hardsigmoid: (0, 1), nn.tanh: (-1, 1)}
"""The ops whose result has an encoding that QNN prescribes, with its range."""
(x,) = captures("x")


def native(quantization: Quantization, storage: DType | None = None) -> Quantization | None:
    """The same grid unsigned, or a finer one if `storage` is wider. None if HTP lacks it."""
    if not quantization.per_tensor or quantization.storage not in _UNSIGNED:
        return None
    own = _UNSIGNED[quantization.storage]
    zero_point = quantization.zero_point - finite_range(quantization.storage)[0]
    if not 0 <= zero_point <= finite_range(own)[1]:
        return None
    finer = 256 if (own, storage) == (U8, U16) else 1
    return Quantization.of(
        U16 if finer > 1 else own, quantization.scale / finer, zero_point * finer
    )


def has_full_range(quantization: Quantization) -> bool:
    """Symmetric quantizers leave out the lowest integer, which is not worth a clamp."""
    lowest, highest = finite_range(quantization.storage)
    return quantization.lowest <= lowest + 1 and quantization.highest == highest


def real_range(grid: Quantization) -> tuple[float, float]:
    low, high = grid.dequantize(np.array([grid.lowest, grid.highest])).tolist()
    return low, high


def is_wide(value: Value) -> bool:
    return value.quant is not None and value.type.storage.itemsize == 2


def in_float(value: Value) -> Value:
    if value.constant is None:
        return quant.dequantize(value) if value.quant else value
    return nn.identity(value, out=value.type.with_quant(None))


def scalar_like(x: Value, number: float) -> Value:
    """A constant operand for an op on x."""
    constant = nn.const([number], x.dtype)
    return quantize_constant(constant, x.quant.storage) if x.quant else constant


def as_bias(bias: Value | None, x: Value, weight: Value) -> Value | None:
    """In the scale of the accumulator."""
    if bias is None or x.quant is None or weight.quant is None:
        return bias
    scale = weight.quant.scale
    if has_blocks(weight.type):
        scale = block_multiples(scale.reshape(len(scale), -1))[0]
    return quant.quantize(bias, quant=Quantization.of(I32, x.quant.scale * scale.ravel()))


def as_gamma(scale: Value, x: Value) -> Value:
    if x.quant is None or scale.constant is None:
        return scale
    storage = U8 if x.quant.storage == U8 else I16
    if scale.quant and (kept := native(scale.quant)) and kept.storage == U8:
        return quant.quantize(scale, quant=kept)
    return quantize_constant(scale, storage)


def as_beta(shift: Value, x: Value, gamma: Value) -> Value:
    """A beta has an encoding of its own, whatever the result's is."""
    if x.quant is None or gamma.quant is None or shift.constant is None:
        return shift
    largest = float(np.abs(real_array(shift)).max())
    scale = max(float(x.quant.scale * gamma.quant.scale), largest / (1 << 30))
    return quant.quantize(shift, quant=Quantization.of(I32, scale))


def _is_same_grid(a: Quantization | None, b: Quantization | None) -> bool:
    if a is None or b is None or not (has_full_range(a) and has_full_range(b)):
        return False
    return native(a) is not None and native(a) == native(b)


@ENCODINGS.rule(
    quant.quantize(named("inner", shared(quant.quantize(x)))),
    quant.dequantize(named("inner", shared(quant.quantize(x)))),
    quantized=True,
)
def merge_conversions(x: Value, inner: Value, op: TensorOp) -> Value | None:
    """Two conversions in a row become one, if either only changes the sign of the storage."""
    is_exact = _is_same_grid(x.quant, inner.quant) or _is_same_grid(inner.quant, op.output.quant)
    return op.kind(x, out=op.output.type) if is_exact else None


@ENCODINGS.rule(nn.clamp, quantized=True)
def remove_saturated_clamp(x: Value, min: float, max: float, op: TensorOp) -> Value | None:
    """`clamp(x)` becomes x if the range of x ends at the bounds, as it does after most ReLUs."""
    if (grid := x.quant) is None or x.type != op.output.type or not grid.per_tensor:
        return None
    ends = grid.quantize(np.array([min, max])).tolist()
    return x if ends == [grid.lowest, grid.highest] and has_full_range(grid) else None


@ENCODINGS.rule(*nn.COMPUTING_OPS, quantized=True)
def fit_encodings(op: TensorOp) -> Replacement:
    """A quantized op gets conversions to the encodings that HTP takes, or else runs in float."""
    if not op.is_quantized or all(value.constant for value in op.inputs):
        return None
    if not _runs_on_integers(op):
        return compute_in_floats.body(op)
    storage = storage_of(op)
    result = _result_encoding(op, storage)
    operands = [_operand(op, index, storage, result) for index in range(len(op.inputs))]
    if result == op.output.quant and all(new is old for new, old in zip(operands, op.inputs)):
        return None
    fitted = rebuild(op, *operands, out=op.output.type.with_quant(result))
    return quant.quantize(fitted, out=op.output.type) if op.output.quant else fitted


def shares_encoding(op: TensorOp) -> bool:
    """Whether HTP copies the stored integers, whatever the result's encoding says."""
    return op.kind in PICKING or op.kind is nn.scatter_elements


def storage_of(op: TensorOp) -> DType:
    """The widest that the op has, or 16 bits if its fixed range would waste most of 8."""
    if op.kind in FIXED_RESULTS and op.output.quant:
        low, high = FIXED_RESULTS[op.kind]
        if 2 * op.output.quant.scale < (high - low) / 256:
            return U16
    alike = [v for v in (*op.inputs, op.output) if op.kind.elementwise or not v.constant]
    return U16 if any(map(is_wide, alike)) else U8


def _runs_on_integers(op: TensorOp) -> bool:
    varying = [value for value in floats((*op.inputs, op.output)) if not value.constant]
    if op.kind is nn.cast or not all(value.quant and native(value.quant) for value in varying):
        return False
    if op.kind in COMPARISONS and any(v.constant and not v.quant for v in op.inputs):
        return False  # rounding the constant would move the bound
    if op.kind in WEIGHTED | NORMS and not all(value.constant for value in op.inputs[1:]):
        return False
    if op.kind in WEIGHTED:
        return _weight_encoding(op) is not None
    return op.kind in PICKING or not any(map(is_huge, op.inputs))


def _weight_encoding(op: TensorOp) -> Quantization | None:
    """An encoding that HTP has for the very numbers of the op's weight, if there is one."""
    x, weight, *_ = op.inputs
    if (given := weight.quant) is None or given.storage.itemsize != 1 or not weight.constant:
        return None
    if given.storage != I8 or given.zero_point.any():
        return native(given)
    if not has_blocks(weight.type):
        return given if given.axes in ((), (0,)) else None
    is_pointwise = (
        op.kind is not nn.conv_transpose and weight.size == len(given.scale) * x.shape[-1]
    )
    scales = given.scale.reshape(len(given.scale), -1)
    is_on_grid = np.allclose(np.multiply(*block_multiples(scales)), scales)
    return given if is_pointwise and is_on_grid and is_four_bit(given) else None


def _result_encoding(op: TensorOp, storage: DType) -> Quantization | None:
    if op.output.quant is None:
        return None
    if op.kind in FIXED_RESULTS:
        low, high = FIXED_RESULTS[op.kind]
        scale = (high - low) / (1 << 8 * storage.itemsize)
        return Quantization.of(storage, scale, round(-low / scale))
    if shares_encoding(op):
        data = floats(op.inputs)
        source = data[0].quant if len(data) == 1 and op.kind is not nn.pad else None
        return (source and native(source)) or native(op.output.quant)
    return native(op.output.quant, storage)


def _operand(op: TensorOp, index: int, storage: DType, result: Quantization | None) -> Value:
    value = op.inputs[index]
    if not value.is_float:
        return value
    if op.kind in WEIGHTED and index == 1:
        return quant.quantize(value, quant=_weight_encoding(op))
    if index > 0 and value.constant and (op.kind in WEIGHTED or op.kind in NORMS):
        return value  # its encoding depends on the others', and the op's own rule gives it
    if shares_encoding(op):
        return quant.quantize(value, quant=result)
    if (wanted := value.quant and native(value.quant, storage)) is None:
        value = quantize_constant(value, storage)
        wanted = value.quant
    if op.kind is nn.matmul and index == 1 and storage == U16:
        wanted = _second_factor(value)
    return quant.quantize(value, quant=wanted)


def _second_factor(value: Value) -> Quantization:
    """Beside a 16-bit factor, the other has 8 bits or is symmetric."""
    given = value.quant and native(value.quant)
    assert given is not None
    if given.storage == U8 or given.zero_point == 1 << 15:
        return given
    return covering(U16, *real_range(given), symmetric=True)
