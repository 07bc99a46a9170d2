"""Indexing by a tensor, which these NPUs lack, by comparing each index with each place."""

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, I8, I32, Quantization, finite_range, tensor
from fxdsl.lowering.decompose.pieces import around, part, positions, reshaped
from fxdsl.lowering.rules import RuleSet

INDEXING = RuleSet("emulate-indexing")

_MOST_PAIRS, _MOST_MACS, _MOST_ROWS = 1 << 20, 1 << 24, 32
"""Beyond these, the NPU would take millions of cycles for what a CPU only copies."""
_WHOLE = Quantization.of(I8, 1.0)


def _is_plain(x: Value, indices: Value) -> bool:
    has_one_scale = x.quant is None or x.quant.per_tensor
    return not indices.constant and has_one_scale and x.type.storage.kind == "i" and x.size > 0


def _stored(x: Value) -> Value:
    return quant.storage_cast(x, out=tensor(x.shape, x.type.storage)) if x.quant else x


def _as_result(stored: Value, op: TensorOp) -> Value:
    stored = nn.reshape(stored, shape=op.output.shape)
    return quant.storage_cast(stored, out=op.output.type) if op.output.quant else stored


@INDEXING.rule(nn.gather, quantized=True)
def gather_by_product(x: Value, indices: Value, axis: int, op: TensorOp) -> Value | None:
    """`table[indices]` becomes `one_hot(indices) @ table` for a small table of 8 bits."""
    is_table = x.constant and axis == 0 and x.type.storage == I8 and x.quant == op.output.quant
    if not (is_table and _is_plain(x, indices)) or not 0 < indices.size * x.size <= _MOST_MACS:
        return None
    hits = nn.equal(reshaped(nn.cast(indices, dtype=I32), indices.size, 1), positions(x.shape[0]))
    one_hot = quant.storage_cast(nn.cast(hits, dtype=I8), out=tensor(hits.shape, F32, _WHOLE))
    columns = Constant(np.ascontiguousarray(x.array.reshape(x.shape[0], -1).T))
    weight = nn.constant(value=columns, out=tensor(columns.shape, F32, _WHOLE))
    return _as_result(_stored(nn.linear(one_hot, weight, quant=_WHOLE)), op)


@INDEXING.rule(nn.gather, nn.gather_elements, quantized=True)
def gather_by_maximum(x: Value, indices: Value, axis: int, op: TensorOp) -> Value | None:
    """`x[indices]` becomes the maximum of x, in which all but the indexed place are made lowest."""
    size = x.shape[axis]
    is_small = 0 < op.output.size * size <= _MOST_PAIRS
    if not (is_small and _is_plain(x, indices) and x.quant == op.output.quant):
        return None
    indices = nn.cast(indices, dtype=I32)
    if op.kind is nn.gather:
        wanted = reshaped(indices, 1, indices.size, 1, 1)
    else:
        wanted = around(indices, axis, indices.shape[axis], 1)
    hits = nn.equal(wanted, positions(size, 2, 4))
    candidates, lowest = around(_stored(x), axis, 1, size), finite_range(x.type.storage)[0]
    return _as_result(nn.amax(nn.select(hits, candidates, lowest), axes=[2]), op)


@INDEXING.rule(nn.scatter, quantized=True)
def scatter_by_selection(
    x: Value, indices: Value, updates: Value, axis: int, op: TensorOp
) -> Value | None:
    """`scatter(x, i, rows)` becomes `select(place == i[k], rows[k], x)` for each k in turn."""
    is_alike = x.quant == updates.quant == op.output.quant
    is_small = 0 < indices.size <= _MOST_ROWS and indices.size * x.size <= _MOST_PAIRS
    if not (is_alike and is_small and _is_plain(x, indices)):
        return None
    result, rows = around(_stored(x), axis), around(_stored(updates), axis)
    indices = nn.cast(indices, dtype=I32)
    for k in range(indices.size):
        hits = nn.equal(part(indices, 0, k, 1), positions(x.shape[axis], 1, 3))
        result = nn.select(hits, part(rows, 1, k, 1), result)
    return _as_result(result, op)
