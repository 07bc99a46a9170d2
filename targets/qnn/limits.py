"""What HTP's validator accepts, as guards, so that an op beyond it can be decomposed in time."""

from typing import NamedTuple

from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, F64, I32
from fxdsl.lowering.rules import require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.float16 import require_float16_constants
from fxdsl.targets.qnn.tensors import MAX_BYTES


class Ranks(NamedTuple):
    """The highest rank that an op takes, by the type of its data. None is for never."""

    floats: int | None = 4
    quantized: int | None = 4
    int32: int | None = None
    bools: int | None = None


_GROUPS = {
    Ranks(5, 5, 5, 5): "Concat StridedSlice ScatterNd",
    Ranks(5, 5, 4, 5): "Transpose",
    Ranks(5, 5, 4, 4): "Tile",
    Ranks(5, 5, 5): "Add Subtract Multiply Divide Abs Select Gather ReduceSum ReduceMin "
    "Equal NotEqual Greater GreaterEqual",
    Ranks(5, 5, 4): "ReduceMax",
    Ranks(5, 5): "Exp Rsqrt Power Relu ReluMinMax Prelu Sigmoid Tanh Softmax ReduceMean Pad MatMul",
    Ranks(5, 4): "Gelu",
    Ranks(4, 5, 5): "Maximum Minimum",
    Ranks(4, 4, 4): "GatherElements ScatterElements CumulativeSum",
    Ranks(None, None, None, 4): "Not And Or Xor",
}
_RANKS = {getattr(qnn, name): ranks for ranks, names in _GROUPS.items() for name in names.split()}


def require_native(kind: OpKind, op: TensorOp) -> None:
    """Guards a rule that makes `op` a `kind` on operands of the same types and ranks."""
    ranks, data = _RANKS.get(kind, Ranks()), op.inputs[kind is qnn.Select]
    if data.is_float and data.dtype != F64:
        highest = ranks.quantized if op.is_quantized else ranks.floats
    else:
        highest = {I32: ranks.int32, BOOL: ranks.bools}.get(data.dtype)
    require(highest, f"HTP has no {kind.name[4:]} on {DTYPE_NAMES[data.dtype]}")
    require_sizes(op, highest)
    require_float16_constants(op)


def require_sizes(op: TensorOp, highest_rank: int | None = None) -> None:
    for value in (*op.inputs, *op.outputs):
        require(value.size, "HTP has no empty tensors")
        require(value.type.nbytes <= MAX_BYTES, "a QNN tensor must be smaller than 4 GiB")
        if highest_rank and value.rank > highest_rank:
            require(False, f"HTP takes this op up to rank {highest_rank}")
        if value.quant and not value.quant.per_tensor:
            require(value.constant, "HTP gives an activation only one scale")
