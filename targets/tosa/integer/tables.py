"""Functions of one tensor as lookup tables. A whole chain of pointwise ops is one table."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function, functions
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, I8, I16, I32, Array, DType, finite_range
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.passes import define_pass
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.integer.fixed import MAX_I16, Fixed, rescale, to_int16
from fxdsl.targets.tosa.integer.values import (
    as_image,
    is_fixed_point,
    quantization_of,
    read,
    real_constant,
    write,
)

Curve = Callable[[Array], Array]

SEGMENT = 128
"""A 16-bit table has an entry at every so many inputs, and interpolates between them."""
_KNOTS = np.arange(-32768, 32769, SEGMENT)
_SAMPLES = np.union1d(np.arange(-32768, 32768, 8), np.arange(-512, 512))

_MAX_ERROR = 64
"""The most LSBs of 16 bits by which interpolation may miss: a quarter of one LSB of 8 bits."""

_MAX_CHAIN = 64


def _sampled(x: Fixed, curve: Curve, inputs: Array, scale: float) -> Array:
    """The curve at integer inputs, in LSBs of `scale`. It is NaN outside the curve's domain."""
    with np.errstate(all="ignore"):
        return curve(((inputs - x.zero_point) * x.scale).astype(F32)) / scale


def _entries(lsbs: Array, dtype: DType, zero_point: int = 0) -> Array:
    return np.clip(np.rint(np.nan_to_num(lsbs)) + zero_point, *finite_range(dtype)).astype(dtype)


def table(x: Fixed, curve: Curve, scale: float, zero_point: int = 0) -> Fixed:
    """`curve(x)` in the width of `x`. On 16 bits, the curve must be smooth."""
    if x.dtype == I8:
        entries = _entries(_sampled(x, curve, np.arange(-128, 128), scale), I8, zero_point)
        return Fixed(tosa.table(x.data, nn.const(entries)), scale, zero_point)
    return _interpolated(x, _entries(_sampled(x, curve, _KNOTS, scale), I16), scale)


def _interpolated(x: Fixed, entries: Array, scale: float) -> Fixed:
    return rescale(Fixed(tosa.table(x.data, nn.const(entries)), scale / SEGMENT), I16, scale)


def exact_lookup(x: Fixed, curve: Curve, dtype: DType, scale: float) -> Fixed:
    """`curve(x)` by a GATHER with an entry for each input: slower, but right for any curve."""
    lowest, highest = map(int, finite_range(x.dtype))
    entries = _entries(_sampled(x, curve, np.arange(lowest, highest + 1), scale), dtype)
    indices = nn.cast(x.data, dtype=I32) - lowest
    return Fixed(nn.gather(nn.const(entries), indices, axis=0), scale)


def _zoomed_tables(x: Fixed, curve: Curve, scale: float, was_narrow: bool) -> dict[int, Array]:
    """Tables that add up to the curve, by the factor that scales their input. Empty if none do.

    The first covers all inputs. Each further one holds what those before it miss around zero.
    """
    tables: dict[int, Array] = {}

    def missed(inputs: Array) -> Array:
        exact = np.clip(_sampled(x, curve, inputs, scale), *finite_range(I16))
        return exact - sum(np.interp(inputs * n, _KNOTS, entries) for n, entries in tables.items())

    zoom = 1
    while zoom > max(tables, default=0):
        entries = np.rint(np.nan_to_num(missed(_KNOTS // zoom)))
        tables[zoom] = entries
        # Each value of an 8-bit input is a knot.
        if was_narrow or not (bad := _SAMPLES[np.abs(missed(_SAMPLES)) > _MAX_ERROR]).size:
            return tables
        zoom = min(SEGMENT, 1 << max(15 - int(np.abs(bad).max()).bit_length(), 0))
    return {}


def _fitted(x: Fixed, entries: Array, scale: float) -> Fixed:
    """A table in a scale so much coarser that its entries fit int16, and, for TOSA, its slopes."""
    largest = max(np.abs(np.diff(entries)).max(), entries.max(), -1 - entries.min())
    coarser = 1 if largest <= MAX_I16 else math.ceil(largest / (MAX_I16 - 1))
    return _interpolated(x, np.rint(entries / coarser).astype(I16), scale * coarser)


def look_up(source: Value, curve: Curve, like: Value) -> Value:
    """`curve(source)` in the type of `like`."""
    x, result = read(source, as_image(source.shape)), quantization_of(like)
    if x.dtype == result.storage == I8:
        return write(table(x, curve, float(result.scale), int(result.zero_point)), like)
    wide, scale = to_int16(x), float(result.scale) / (SEGMENT if result.storage == I8 else 1)
    if not (tables := _zoomed_tables(wide, curve, scale, was_narrow=x.dtype == I8)):
        return write(exact_lookup(x, curve, I16, scale), like)
    terms = [
        _fitted(rescale(wide, I16, wide.scale / zoom), entries, scale)
        for zoom, entries in tables.items()
    ]
    if len(terms) > 1:
        sums = reduce(tosa.add, (rescale(term, I32, scale).data for term in terms))
        return write(Fixed(sums, scale), like)
    return write(terms[0], like)


class Chain(NamedTuple):
    """Ops, in order, that make each element of a value from that of `source` alone."""

    source: Value
    ops: tuple[TensorOp, ...]

    def curve(self, inputs: Array) -> Array:
        """What the ops compute. Values between them saturate as their types do, but not round."""
        arrays = {self.source: inputs}
        for op in self.ops:
            operands = [arrays[v] if v in arrays else _number(v) for v in op.inputs]
            if op.kind is nn.reshape:
                arrays[op.output] = operands[0]
                continue
            assert op.kind.reference is not None
            result = op.kind.reference(*operands, **op.attrs)
            if (q := op.output.quant) is not None:
                result = np.clip(result, *q.dequantize(np.array([q.lowest, q.highest])))
            arrays[op.output] = result
        return arrays[self.ops[-1].output]


def _is_number(value: Value) -> bool:
    if value.kind is quant.dequantize:
        return _is_number(value.inputs[0])
    is_uniform = value.constant is not None and value.constant.splat is not None
    return is_uniform and (value.quant is None or value.quant.per_tensor)


def _number(value: Value) -> Array:
    stored = value.inputs[0] if value.kind is quant.dequantize else value
    return real_constant(stored).ravel()[:1].astype(F32 if value.is_float else value.dtype)


def chain_to(op: TensorOp, earlier: dict[Value, Chain]) -> Chain | None:
    """The longest chain that ends in `op`, given those that end in its operands."""
    # Legalization puts reshapes around float ops of a high rank.
    is_float_view = op.kind is nn.reshape and not op.is_quantized
    is_conversion = op.kind in (quant.quantize, quant.dequantize)
    is_pointwise = op.kind.elementwise or is_conversion or is_float_view
    if not is_pointwise or (op.output.quant and not op.output.quant.per_tensor):
        return None
    operands = [value for value in op.inputs if not _is_number(value)]
    for known in (earlier, {}):
        chains = [known.get(value) or Chain(value, ()) for value in operands]
        ops = (*dict.fromkeys(step for chain in chains for step in chain.ops), op)
        if len({chain.source for chain in chains}) == 1 and len(ops) <= _MAX_CHAIN:
            source = chains[0].source
            if is_fixed_point(source) and source.size == op.output.size > 0:
                return Chain(source, ops)
    return None


def _fuse_chains(function: Function) -> None:
    chains: dict[Value, Chain] = {}
    for op in function.ops:
        if (chain := chain_to(op, chains)) is not None:
            chains[op.output] = chain
    for result, chain in reversed(chains.items()):
        computing = [op for op in chain.ops if op.kind.elementwise]
        is_fused = len(computing) > 1 or any(not op.output.quant for op in computing)
        if is_fused and result.first_use is not None and is_fixed_point(result):
            with Builder(result.producer):
                result.replace_all_uses_with(look_up(chain.source, chain.curve, result))
            erase_dead([result.producer])


@define_pass("fuse-tables")
def FUSE_TABLES(module: ModuleOp) -> None:
    """Makes one TABLE of each chain of pointwise ops between two quantized tensors."""
    for function in functions(module):
        _fuse_chains(function)
