"""Where new ops go. Calling an `OpKind` builds with the builder of the enclosing `with`."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from xdsl.ir import Block, Operation

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.evaluation import fold
from fxdsl.dialects.ir import KINDS, Argument, LocationAttr, OpKind, Result, TensorOp, Value
from fxdsl.dialects.types import BOOL, DType, TensorType, tensor

_VALUE_TYPES = frozenset({Result, Argument})
_builder: ContextVar["Builder"] = ContextVar("builder")


def current_builder() -> "Builder":
    if (builder := _builder.get(None)) is None:
        raise CompileError("ops can only be built inside a rule or a `with Builder(...)`")
    return builder


class Builder:
    """Adds ops before an op or at the end of a block, and gives them `location`.

    With `simplify`, an op that changes nothing is not built and one on constants is folded.
    """

    def __init__(self, place: Operation | Block, simplify: bool = True) -> None:
        self.simplify = simplify
        self.location: Any = LocationAttr(Location())
        self.move_to(place)

    def move_to(self, place: Operation | Block) -> None:
        """Builds before this op, with its location, or at the end of this block."""
        self.place = place
        if type(location := getattr(place, "location", None)) is LocationAttr:
            self.location = location

    def at(self, location: Location) -> None:
        """Gives the ops that follow this source location."""
        self.location = LocationAttr(location)

    def __enter__(self) -> Self:
        self._token = _builder.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _builder.reset(self._token)

    def values(self, operands: Sequence[Any]) -> Sequence[Value]:
        """`operands` without the absent ones at the end, and with numbers made constants."""
        if _VALUE_TYPES.issuperset(map(type, operands)):
            return operands
        operands = list(operands)
        while operands and operands[-1] is None:
            operands.pop()
        if any(operand is None for operand in operands):
            raise CompileError("only the last operands of an op can be absent")
        dtypes = [operand.dtype for operand in operands if isinstance(operand, Value)]
        dtype = next((dtype for dtype in dtypes if dtype != BOOL), None)
        return [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        if not isinstance(data, Constant):
            if dtype is None and isinstance(data, float):
                dtype = np.dtype(np.float32)
            with np.errstate(over="ignore"):
                array = np.asarray(data)
                data = Constant(array if dtype is None else array.astype(dtype, copy=False))
        return self._constant(data, tensor(data.shape, data.dtype))

    def build(
        self,
        kind: OpKind,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
    ) -> Sequence[Value]:
        if self.simplify:
            if is_noop(kind, operands, types, attrs):
                return (operands[0],)
            if (data := fold(kind, operands, types, attrs)) is not None:
                return (self._constant(data, types[0]),)
        return self.create(kind, operands, types, attrs)

    def create(
        self,
        kind: OpKind,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
    ) -> Sequence[Value]:
        """Builds just this op, with no simplification."""
        return self.insert(kind.op_class(operands, types, attrs, self.location)).outputs

    def insert(self, op: TensorOp) -> TensorOp:
        place = self.place
        if type(place) is Block:
            place.add_op(op)
        else:
            place.parent.insert_op_before(op, place)  # pyright: ignore
        return op

    def _constant(self, data: Constant, type_: TensorType) -> Value:
        return self.create(KINDS["nn.constant"], (), (type_,), {"value": data})[0]


def is_noop(
    kind: OpKind, operands: Sequence[Value], types: Sequence[TensorType], attrs: Mapping[str, Any]
) -> bool:
    """Whether such an op would give back its first operand."""
    test = kind.changes_nothing
    return test is not None and types[0] == operands[0].type and test(*operands, **attrs)


def rebuild(op: TensorOp, *operands: Any, **attrs: Any) -> Value:
    """An op like `op` on other operands, with `attrs` changed and its result type inferred anew."""
    return op.kind(*operands, **{**op.attrs, **attrs})
