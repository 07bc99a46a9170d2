"""What TOSA allows at level 8K, as guards for lowering rules."""

from collections.abc import Collection
from functools import cache

from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import DTYPE_NAMES, U8, U16, DType
from fxdsl.lowering.rules import NoMatch, require
from fxdsl.targets.tosa import dialect as tosa

MAX_RANK = 6
MAX_KERNEL = MAX_STRIDE = 8192
MAX_SCALE = 256
MAX_OPERANDS = 64
MAX_TENSOR_BYTES = 2**31 - 1


@cache
def kept_types(kind: OpKind) -> frozenset[DType]:
    """The element types that an operator both takes and gives."""
    return frozenset(row[-1] for row in tosa.SIGNATURES[kind] if row[-1] in row[:2])


@cache
def moved_types(kind: OpKind) -> frozenset[DType]:
    """The same for an operator that only handles bits, to which a sign means nothing."""
    return kept_types(kind) | {U8, U16}


STORED_TYPES = moved_types(tosa.reshape)


def require_sizes(*values: Value) -> None:
    for value in values:
        type_ = value.type
        require(type_.rank <= MAX_RANK, "TOSA has no tensors above rank 6")
        require(type_.size, "TOSA has no empty tensors")
        require(type_.nbytes <= MAX_TENSOR_BYTES, "TOSA has no tensors of 2 GB or more")


def require_type(value: Value, allowed: Collection[DType]) -> None:
    if (dtype := value.type.storage) not in allowed:
        raise NoMatch(f"TOSA does not have it on {DTYPE_NAMES[dtype]}")


def require_legal(op: TensorOp, data: Value, allowed: Collection[DType]) -> None:
    """Requires that all of an op's tensors fit, and that its `data` has an allowed type."""
    require_type(data, allowed)
    require_sizes(*op.inputs, *op.outputs)
