"""Functions: a thin view of xDSL's `func.func` in terms of our ops and values."""

from collections.abc import Iterator, Sequence
from typing import Self, cast

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation

from fxdsl.dialects.errors import CompileError, InvalidOp, unknown_name
from fxdsl.dialects.ir import Argument, TensorOp, Value, as_value, location_of
from fxdsl.dialects.types import TensorType

_WRITTEN_INPUTS = "nn.written_inputs"


class Function:
    """One method of a model, or (if private) the body of a branch or loop."""

    def __init__(self, op: FuncOp) -> None:
        self.op = op
        self.block: Block = op.body.block
        for argument in self.block.args:
            if type(argument) is not Argument:
                as_value(argument)

    @classmethod
    def create(cls, name: str, inputs: Sequence[TensorType], private: bool = False) -> Self:
        """An empty function: fill it `with Builder(function.block)`, then `set_outputs`."""
        return cls(FuncOp(name, (inputs, ()), visibility="private" if private else None))

    @property
    def name(self) -> str:
        return self.op.sym_name.data

    @property
    def is_private(self) -> bool:
        return self.op.sym_visibility is not None and self.op.sym_visibility.data == "private"

    @property
    def inputs(self) -> tuple[Value, ...]:
        return cast(tuple[Value, ...], self.block.args)

    @property
    def terminator(self) -> Operation:
        return cast(Operation, self.block.last_op)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return cast(tuple[Value, ...], tuple(self.terminator.operands))

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        """Makes the function return these values, and updates its type."""
        if isinstance(self.block.last_op, ReturnOp):
            self.terminator.operands = outputs
        else:
            self.block.add_op(ReturnOp(*outputs))
        self.op.update_function_type()

    @property
    def written_inputs(self) -> tuple[int, ...]:
        """The inputs that the model changes in place. The first outputs are their new values."""
        indices = cast(ArrayAttr[IntegerAttr], self.op.attributes.get(_WRITTEN_INPUTS, ()))
        return tuple(index.value.data for index in indices)

    @written_inputs.setter
    def written_inputs(self, indices: Sequence[int]) -> None:
        self.op.attributes.pop(_WRITTEN_INPUTS, None)
        if indices:
            self.op.attributes[_WRITTEN_INPUTS] = ArrayAttr(IntegerAttr(i, i64) for i in indices)

    @property
    def ops(self) -> list[TensorOp]:
        """The ops in order, without the terminator, as a list that rewrites do not disturb."""
        ops, op = [], self.block.first_op
        while op is not None and (following := op.next_op) is not None:
            ops.append(op)
            op = following
        return ops

    def verify(self) -> None:
        if not isinstance(self.block.last_op, ReturnOp):
            raise InvalidOp(f"@{self.name} must end in func.return", location_of(self.op))
        defined = set(self.inputs)
        for op in self.block.ops:
            if not isinstance(op, TensorOp) and op is not self.terminator:
                raise InvalidOp(f"{op.name} cannot stand inside a function", location_of(op))
            if not defined.issuperset(op.operands):
                raise InvalidOp(f"{op.name} uses a value before it is defined", location_of(op))
            if isinstance(op, TensorOp):
                op.verify()
                defined.update(op.outputs)
        if self.op.function_type.outputs.data != tuple(value.type for value in self.outputs):
            message = f"@{self.name} must return the types that it declares"
            raise InvalidOp(message, location_of(self.terminator))


def functions(module: ModuleOp) -> list[Function]:
    """The methods, and the bodies of branches and loops."""
    return [Function(op) for op in module.ops if isinstance(op, FuncOp)]


def methods(module: ModuleOp) -> list[Function]:
    """The functions that a user can call."""
    return [function for function in functions(module) if not function.is_private]


def function_named(module: ModuleOp, name: str | None = None) -> Function:
    """The function called `name`; by default, the first method."""
    candidates = methods(module) if name is None else functions(module)
    for function in candidates:
        if name in (None, function.name):
            return function
    if name is None:
        raise CompileError("the module has no public function")
    raise unknown_name("function", name, (function.name for function in candidates))


def all_ops(module: ModuleOp) -> Iterator[TensorOp]:
    """The ops of every function, in order."""
    for function in functions(module):
        yield from function.ops


def verify(module: ModuleOp) -> None:
    """Checks every op against its definition. Unlike xDSL, it refuses use before definition."""
    names: set[str] = set()
    for op in module.ops:
        if not isinstance(op, FuncOp) or len(op.body.blocks) != 1:
            raise InvalidOp("a module holds only functions of one block", location_of(op))
        if op.sym_name.data in names:
            raise InvalidOp(f"@{op.sym_name.data} is defined twice", location_of(op))
        names.add(op.sym_name.data)
    for function in functions(module):
        function.verify()
