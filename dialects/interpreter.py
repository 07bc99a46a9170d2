"""Runs `nn` and `quant` IR with NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import evaluate_all
from fxdsl.dialects.function import Function, function_named
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array, TensorType, tensor

T = TypeVar("T")
Watcher = Callable[[Value, Array], None]


class BaseInterpreter(ABC, Generic[T]):
    """Walks the functions of a module, and keeps its state from call to call.

    A subclass computes the ops on its own kind of tensor, `T`. Each is freed after its last use.
    """

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.state: dict[str, T] = {}

    @abstractmethod
    def data(self, op: TensorOp) -> T:
        """The `value` attribute of a constant or of `nn.read_state`."""

    @abstractmethod
    def compute(self, op: TensorOp, operands: Sequence[T]) -> Sequence[T]:
        """The results of any op but constants, state and control flow."""

    @abstractmethod
    def copy(self, held: T) -> T:
        """A copy that no later write to an input or output can change."""

    def observe(self, value: Value, held: T) -> T:
        """Sees each value as it is defined, and gives what its users receive."""
        return held

    def call(self, function: Function, inputs: Sequence[T]) -> list[T]:
        live = {v: self.observe(v, x) for v, x in zip(function.inputs, inputs, strict=True)}
        ops = _with_weights_at_first_use(function.ops)
        last_user = {value: op for op in ops for value in (*op.outputs, *op.inputs)}
        outputs = set(function.outputs)
        for op in ops:
            results = self.run_op(op, [live[value] for value in op.inputs])
            for value, result in zip(op.outputs, results, strict=True):
                live[value] = self.observe(value, result)
            for value in (*op.inputs, *op.outputs):
                if last_user[value] is op and value not in outputs:
                    live.pop(value, None)
        return [live[value] for value in function.outputs]

    def run_op(self, op: TensorOp, operands: Sequence[T]) -> Sequence[T]:
        kind, attrs = op.kind, op.attrs
        if kind.is_constant:
            return [self.data(op)]
        if kind is nn.read_state:
            return [self.state[attrs["name"]] if attrs["name"] in self.state else self.data(op)]
        if kind is nn.write_state:
            self.state[attrs["name"]] = self.copy(operands[0])
            return []
        if kind is nn.cond:
            return self.branch(*self.callees(op), operands[0], operands[1:])
        if kind is nn.while_loop:
            return self.loop(*self.callees(op), operands)
        try:
            return self.compute(op, operands)
        except IndexError as error:
            raise CompileError(f"{op.name}: {error}", op.source) from None

    def callees(self, op: TensorOp) -> tuple[Function, Function]:
        first, second = (function_named(self.module, name) for name in op.attrs.values())
        return first, second

    def branch(
        self, if_true: Function, if_false: Function, condition: T, arguments: Sequence[T]
    ) -> Sequence[T]:
        return self.call(if_true if condition else if_false, arguments)

    def loop(self, test: Function, body: Function, carried: Sequence[T]) -> Sequence[T]:
        while self.call(test, carried)[0]:
            carried = self.call(body, carried)
        return carried


def _with_weights_at_first_use(ops: Sequence[TensorOp]) -> list[TensorOp]:
    """Each large constant just before its first user, so that one is computed at a time."""
    waiting = {op.output: op for op in ops if op.kind.is_constant and op.output.size >= LARGE}
    weights, ordered = set(waiting.values()), []
    for op in (op for op in ops if op not in weights):
        ordered += [waiting.pop(value) for value in op.inputs if value in waiting]
        ordered.append(op)
    return [*ordered, *waiting.values()]


class Interpreter(BaseInterpreter[Array]):
    """Runs a module on the ops' NumPy reference implementations.

    Arrays hold stored values: integers where a type is quantized. `watch` sees every value.
    """

    def __init__(self, module: ModuleOp, watch: Watcher | None = None) -> None:
        super().__init__(module)
        self.watch = watch

    def run(self, inputs: Sequence[Array], name: str | None = None) -> list[Array]:
        function = function_named(self.module, name)
        check_inputs(inputs, [value.type for value in function.inputs])
        return self.call(function, inputs)

    def data(self, op: TensorOp) -> Array:
        return op.attrs["value"].array

    def compute(self, op: TensorOp, operands: Sequence[Array]) -> Sequence[Array]:
        given, results = [v.type for v in op.inputs], [v.type for v in op.outputs]
        return evaluate_all(op.kind, operands, given, results, op.attrs)

    def copy(self, held: Array) -> Array:
        return held.copy()

    def observe(self, value: Value, held: Array) -> Array:
        if self.watch is not None:
            self.watch(value, held)
        return held


def interpret(module: ModuleOp, *inputs: Array) -> list[Array]:
    """The outputs of the module's first method, from its initial state."""
    return Interpreter(module).run([np.asarray(array) for array in inputs])


def check_inputs(arrays: Sequence[Array], types: Sequence[TensorType]) -> None:
    """Refuses arrays that are not exactly what a function takes."""
    if len(arrays) != len(types):
        raise CompileError(f"the model takes {len(types)} input(s), but got {len(arrays)}")
    for index, (array, type_) in enumerate(zip(arrays, types)):
        if (array.shape, array.dtype) != (type_.shape, type_.storage):
            expected = tensor(type_.shape, type_.storage)
            got = f"shape {list(array.shape)} and dtype {array.dtype}"
            raise CompileError(f"input {index} must be {expected}, but has {got}")
