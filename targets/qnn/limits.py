"""What HTP can compile, as guards, so that an op beyond it can be decomposed in time."""

from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import BOOL, DTYPE_NAMES, F64, I32
from fxdsl.lowering.rules import require
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.float16 import require_float16_constants
from fxdsl.targets.qnn.tensors import MAX_BYTES, highest_rank


def _kinds(names: str) -> set[OpKind]:
    return {getattr(qnn, name) for name in names.split()}


_MOVES = _kinds("Concat StridedSlice Transpose Tile")
_ARITHMETIC = _kinds("Add Subtract Multiply Divide Abs")
_LOGIC = _kinds("Not And Or Xor")
_ON_BOOL = _MOVES | _LOGIC | {qnn.ScatterNd}
_ON_INT32 = _MOVES | _ARITHMETIC
_ON_INT32 |= _kinds("Maximum Minimum Equal Greater GreaterEqual Select")
_ON_INT32 |= _kinds("ReduceSum ReduceMax ReduceMin Gather GatherElements ScatterNd ScatterElements")
_UP_TO_RANK_5 = _MOVES | _ARITHMETIC
_UP_TO_RANK_5 |= _kinds("Exp Rsqrt Relu ReluMinMax Sigmoid Tanh Softmax Pad MatMul")


def require_native(kind: OpKind, op: TensorOp) -> None:
    """Guards a rule that makes `op` a `kind` on operands of the same types and ranks."""
    data = op.inputs[kind is qnn.Select]
    if data.is_float:
        exists = data.dtype != F64
    else:
        exists = kind in {I32: _ON_INT32, BOOL: _ON_BOOL}.get(data.dtype, ())
    require(exists, f"HTP has no {kind.name[4:]} on {DTYPE_NAMES[data.dtype]}")
    require_ranks(op, 5 if kind in _UP_TO_RANK_5 else 4)
    require_float16_constants(op)


def require_ranks(op: TensorOp, most: int = 5) -> None:
    require_sizes(op)
    for value in (*op.inputs, *op.outputs):
        if value.rank > 4:
            highest = min(most, highest_rank(value.type))
            require(value.rank <= highest, f"HTP takes this op up to rank {highest}")


def require_sizes(op: TensorOp) -> None:
    for value in (*op.inputs, *op.outputs):
        require(value.size, "HTP has no empty tensors")
        require(value.type.nbytes <= MAX_BYTES, "a QNN tensor must be smaller than 4 GiB")
        if value.quant and not value.quant.per_tensor:
            require(value.constant, "HTP gives an activation only one scale")
