"""Runs `nn` and `quant` IR with NumPy."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.evaluation import evaluate
from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array, TensorType, tensor

Watcher = Callable[[Value, Array], None]


class Interpreter:
    """Runs the functions of a module, and keeps its state from call to call.

    Arrays hold stored values: integers where a type is quantized. `watch` sees every value.
    """

    def __init__(self, module: ModuleOp, watch: Watcher | None = None) -> None:
        self.module, self.watch = module, watch
        self.state: dict[str, Array] = {}

    def run(self, inputs: Sequence[Array], name: str | None = None) -> list[Array]:
        function = function_named(self.module, name)
        check_inputs(inputs, [value.type for value in function.inputs])
        arrays: dict[Value, Array] = {}
        self._define(arrays, function.inputs, inputs)
        ops = function.ops
        last_user = {value: op for op in ops for value in (*op.outputs, *op.inputs)}
        outputs = set(function.outputs)
        for op in ops:
            self._define(arrays, op.outputs, self.run_op(op, [arrays[v] for v in op.inputs]))
            for value in (*op.inputs, *op.outputs):
                if last_user[value] is op and value not in outputs:
                    arrays.pop(value, None)
        return [arrays[value] for value in function.outputs]

    def run_op(self, op: TensorOp, operands: Sequence[Array]) -> Sequence[Array]:
        kind, attrs = op.kind, op.attrs
        if kind.is_constant:
            return [attrs["value"].array]
        if kind is nn.read_state:
            name = attrs["name"]
            return [self.state[name] if name in self.state else attrs["value"].array]
        if kind is nn.write_state:
            self.state[attrs["name"]] = operands[0].copy()
            return []
        if kind is nn.cond:
            return self.run(operands[1:], attrs["if_true" if operands[0].item() else "if_false"])
        if kind is nn.while_loop:
            while self.run(operands, attrs["test"])[0].item():
                operands = self.run(operands, attrs["body"])
            return operands
        try:
            return [evaluate(kind, operands, [v.type for v in op.inputs], op.output.type, attrs)]
        except IndexError as error:
            raise CompileError(f"{op.name}: {error}", op.source) from None

    def _define(
        self, arrays: dict[Value, Array], values: Sequence[Value], results: Sequence[Array]
    ) -> None:
        for value, array in zip(values, results, strict=True):
            arrays[value] = array
            if self.watch is not None:
                self.watch(value, array)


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
