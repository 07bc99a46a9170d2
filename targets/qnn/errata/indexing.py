"""Errata of gathers and scatters."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import FLOATS, I32, I64
from fxdsl.lowering.decompose.pieces import like, positions, reshaped
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.errata.erratum import Errata
from fxdsl.targets.qnn.errata.reproducer import Reproducer, integers
from fxdsl.targets.qnn.limits import require_native
from fxdsl.targets.qnn.movement import as_table

ERRATA = Errata()

_NARROW_ROW = 64  # bytes
_LONGEST_ROW = 1 << 13  # the fault begins between 32,768 and 50,000 elements
_FEW_INDICES = 1024  # the fault begins between 3,072 and 12,288


@ERRATA.rewrite(
    nn.gather,
    quantized=True,
    on=Reproducer(
        lambda table, n: nn.gather(table, n, axis=0),
        (256,),
        integers(3, 64, 64, below=256, dtype=I64),
    ),
)
def gather_by_flat_indices(x: Value, indices: Value, axis: int, op: TensorOp) -> Value | None:
    """A Gather of single elements is wrong for thousands of computed indices of rank 2 or more.

    `table[indices]` becomes `reshape(table[flatten(indices)])`.
    """
    if axis != x.rank - 1 or indices.rank < 2 or indices.size <= _FEW_INDICES:
        return None
    flat = nn.reshape(nn.cast(indices, dtype=I32), shape=(indices.size,))
    return nn.reshape(like(op, x, flat), shape=op.output.shape)


@ERRATA.rewrite(
    nn.gather,
    quantized=True,
    on=Reproducer(
        lambda table, rows: nn.gather(table, rows, axis=0),
        *(integers(3, 2, least=1, below=99), integers(192, below=3)),
    ),
)
def gather_narrow_rows_as_columns(
    x: Value, indices: Value, axis: int, op: TensorOp
) -> Value | None:
    """A Gather of integer rows of up to 64 bytes gives zeros for the last ones.

    `table[rows]` becomes `table.T[:, rows].T`.
    """
    row_bytes = math.prod(x.shape[axis + 1 :]) * x.type.storage.itemsize
    if axis == x.rank - 1 or x.type.storage in FLOATS or row_bytes > _NARROW_ROW:
        return None
    require_native(qnn.Gather, op)
    table, rows = as_table(x, indices, axis)
    columns = nn.gather(nn.transpose(table, perm=(1, 0)), rows, axis=1)
    return nn.reshape(nn.transpose(columns, perm=(1, 0)), shape=op.output.shape)


@ERRATA.rewrite(
    nn.gather,
    quantized=True,
    on=Reproducer(lambda x, n: nn.gather(x, n, axis=1), (32, 2, 3), integers(4, below=2)),
)
def gather_inner_axis_as_rows(x: Value, indices: Value, axis: int, op: TensorOp) -> Value | None:
    """A Gather is wrong along an axis that is neither the first nor the last.

    `x[:, n]` becomes a gather of the rows of a matrix, with one copy of n for each outer index.
    """
    if axis in (0, x.rank - 1):
        return None
    require_native(qnn.Gather, op)
    return nn.reshape(nn.gather(*as_table(x, indices, axis), axis=0), shape=op.output.shape)


@ERRATA.rewrite(
    nn.scatter,
    quantized=True,
    on=Reproducer(
        lambda x, n, row: nn.scatter(x, n, row, axis=0), (2, 65536), np.ones(1, I32), (1, 65536)
    ),
)
def scatter_long_rows_in_parts(
    x: Value, indices: Value, updates: Value, axis: int, op: TensorOp
) -> Value | None:
    """A ScatterNd is wrong for rows of more than 32,768 elements, and crashes on longer ones.

    Each row of more than 8,192 elements becomes several, with an index each.
    """
    length = math.prod(x.shape[axis + 1 :])
    if length <= _LONGEST_ROW or not updates.size:
        return None
    require_native(qnn.ScatterNd, op)
    width = next(n for n in range(_LONGEST_ROW, 0, -1) if length % n == 0)
    table, rows = as_table(x, indices, axis)
    parts = reshaped(rows, rows.size, 1) * (length // width) + positions(length // width)
    table, updates = (reshaped(v, v.size // width, width) for v in (table, updates))
    return reshaped(like(op, table, reshaped(parts, parts.size), updates, axis=0), *x.shape)
