"""What HTP can compile, as guards, so that an op beyond it can be decomposed in time."""

from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, F64, I32
from fxdsl.lowering.rules import require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.float16 import require_float16_constants
from fxdsl.targets.qnn.tensors import MAX_BYTES, max_rank


def _kinds(names: str) -> set[OpKind]:
    return {getattr(qnn, name) for name in names.split()}


_MOVES = _kinds("Concat StridedSlice Transpose Tile")
_ON_BOOL = _MOVES | _kinds("Not And Or Xor ScatterNd")
_ON_INT32 = _MOVES | _kinds("Add Subtract Multiply Divide Abs")
_ON_INT32 |= _kinds("TopK Maximum Minimum Equal Greater GreaterEqual Select")
_ON_INT32 |= _kinds("ReduceSum ReduceMax ReduceMin Gather GatherElements ScatterNd ScatterElements")


def require_native(kind: OpKind, op: TensorOp) -> None:
    """Guards a rule that makes `op` a `kind` on operands of the same types and ranks."""
    data = op.inputs[kind is qnn.Select]
    if data.is_float:
        exists = data.dtype != F64
    else:
        exists = kind in {I32: _ON_INT32, BOOL: _ON_BOOL}.get(data.dtype, ())
    require(exists, f"HTP has no {kind.name[4:]} on {DTYPE_NAMES[data.dtype]}")
    require_ranks(op)
    require_float16_constants(op)


def require_ranks(op: TensorOp) -> None:
    require_sizes(op)
    rank = max(value.rank for value in (*op.inputs, *op.outputs))
    require(rank <= max_rank(), f"HTP's ops go up to rank {max_rank()}")


def require_sizes(op: TensorOp) -> None:
    for value in (*op.inputs, *op.outputs):
        require(value.size, "HTP has no empty tensors")
        require(value.type.nbytes <= MAX_BYTES, "a QNN tensor must be smaller than 4 GiB")
        if value.quant and not value.quant.per_tensor:
            require(value.constant, "HTP gives an activation only one scale")
