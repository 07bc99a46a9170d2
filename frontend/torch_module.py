"""From `nn` IR back to PyTorch."""

import keyword
import re
import warnings
from collections.abc import Hashable, Iterator
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.proxy import GraphAppendingTracer, Proxy
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.constants import compact
from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.function import Function, all_ops, function_named, methods, verify
from fxdsl.dialects.ir import Value
from fxdsl.dialects.symbols import Dim
from fxdsl.frontend.kernels.ops import KERNELS
from fxdsl.frontend.kernels.quantized import dequantize, quantize
from fxdsl.frontend.kernels.tracing import TracingInterpreter, evaluate_sizes, fresh
from fxdsl.frontend.tensors import TORCH_DTYPES
from fxdsl.frontend.tensors import to_torch as as_tensor
from fxdsl.frontend.torch_internals import tracing_lock

_STRUCTURAL = (nn.constant, nn.read_state, nn.write_state, nn.cond, nn.while_loop)
# A trace needs some size for each named dimension, at which all windows and slices fit.
_EXAMPLE_SIZES = (12, 96, 4, 768, 2)


class Methods(torch.nn.ModuleDict):
    """A model's methods, which share weights and state. Calling it calls the first."""

    def forward(self, *inputs: Tensor) -> Any:
        return next(iter(self.values()))(*inputs)


def to_torch(module: ModuleOp) -> torch.nn.Module:
    """A `torch.nn.Module` of ATen ops that computes what `nn` IR does, at any stage.

    It has its own copy of the weights and the state, as buffers. It takes the tensors of the
    method's signature, and returns one tensor or a tuple. A quantized op is fake-quantized. Several
    methods give a `ModuleDict` of such modules.
    """
    if not isinstance(module, ModuleOp):
        raise CompileError(f"to_torch takes a module of IR, not {type(module).__name__}")
    verify(module)
    function_named(module)
    for op in all_ops(module):
        if op.kind not in _STRUCTURAL and op.kind not in KERNELS and op.kind.reference is None:
            advice = "convert the IR before it is lowered to a target"
            raise CompileError(f"{op.signature} has no torch kernel: {advice}", op.source)
    buffers = _Buffers(module)
    traced = {f.name: _trace(_Method(module, f, buffers)) for f in methods(module)}
    if len(traced) == 1:
        return traced.popitem()[1]
    return Methods({_free_name(name, Methods()): graph for name, graph in traced.items()}).eval()


def _free_name(wanted: str, owner: object) -> str:
    """An identifier like `wanted` that is no attribute of `owner` yet."""
    base = re.sub(r"\W|^(?=\d)", "_", wanted, flags=re.ASCII)
    names = (f"{base}_{number}" if number else base for number in count())
    return next(n for n in names if not hasattr(owner, n) and not keyword.iskeyword(n))


class _Buffers(torch.nn.Module):
    """The data of constants and state. Tied weights stay one tensor."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__()
        self.of_constant: dict[Value, str] = {}
        self.of_state: dict[str, str] = {}
        known: dict[Hashable, str] = {}
        unnamed = (f"constant_{number}" for number in count())
        for op in all_ops(module):
            data = op.attrs.get("value")
            if op.kind is nn.constant and data is not None:
                if data not in known:
                    known[data] = self._add(data.name or next(unnamed), compact(data.array))
                self.of_constant[op.output] = known[data]
            elif op.kind is nn.read_state and data and op.attrs["name"] not in self.of_state:
                self.of_state[op.attrs["name"]] = self._add(op.attrs["name"], data.array)
        for op in all_ops(module):
            if op.kind is nn.write_state and op.attrs["name"] not in self.of_state:
                zeros = np.zeros(op.inputs[0].shape, op.inputs[0].type.storage)
                self.of_state[op.attrs["name"]] = self._add(op.attrs["name"], zeros)

    def _add(self, wanted: str, array: Any) -> str:
        # A copy, since the IR's data is the caller's own model or a read-only file.
        self.register_buffer(
            name := _free_name(wanted, self), as_tensor(np.array(array, order="C"))
        )
        return name


class _Method(torch.nn.Module):
    """One method on the interpreter, to be traced."""

    def __init__(self, module: ModuleOp, function: Function, buffers: _Buffers) -> None:
        super().__init__()
        self.ir, self.function, self.data = module, function, buffers

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        function, data = self.function, self.data
        constants = {value: data.get_buffer(name) for value, name in data.of_constant.items()}
        interpreter = TracingInterpreter(self.ir, constants)
        for op in function.ops:
            if op.kind is nn.read_state:
                held = data.get_buffer(data.of_state[op.attrs["name"]])
                interpreter.state[op.attrs["name"]] = dequantize(held, op.output.type)
        real = [dequantize(x, value.type) for x, value in zip(inputs, function.inputs)]
        results = zip(interpreter.call(function, real), function.outputs)
        outputs = [fresh(quantize(x, value.type)) for x, value in results]
        for op in function.ops:
            if op.kind is nn.write_state:
                new = quantize(interpreter.state[op.attrs["name"]], op.inputs[0].type)
                data.get_buffer(data.of_state[op.attrs["name"]]).copy_(new)
        for index in function.written_inputs:
            inputs[index].copy_(outputs.pop(0))
        return tuple(outputs)


def _examples(function: Function) -> Iterator[tuple[Tensor, ...]]:
    dims = (size for value in function.inputs for size in value.shape if isinstance(size, Dim))
    names = sorted({name for dim in dims for name in dim.names})
    for size in _EXAMPLE_SIZES if names else _EXAMPLE_SIZES[:1]:
        sizes = dict.fromkeys(names, size)
        yield tuple(
            torch.empty(evaluate_sizes(v.shape, sizes), dtype=TORCH_DTYPES[v.type.storage])
            for v in function.inputs
        )


def _trace(method: _Method) -> GraphModule:
    function, failure = method.function, RuntimeError()
    dynamic = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(v.shape) if isinstance(n, Dim)}
        for v in function.inputs
    )
    for inputs in _examples(function):
        try:
            with tracing_lock, warnings.catch_warnings(action="ignore", category=FutureWarning):
                shapes = (dynamic,) if any(dynamic) else None
                return _plain(torch.export.export(method, inputs, dynamic_shapes=shapes), function)
        except (RuntimeError, ValueError) as error:
            failure = error
    raise CompileError(f"torch cannot trace @{function.name}: {first_line(failure)}") from failure


def _check_sizes(argument: Any, value: Value) -> None:
    message = f"{argument.node.target} must have the shape {list(value.shape)}"
    torch._assert(argument.ndim == value.rank, message)
    for axis, size in enumerate(value.shape):
        if isinstance(size, int):
            torch._assert(argument.size(axis) == size, message)


def _plain(program: torch.export.ExportedProgram, function: Function) -> GraphModule:
    """An ordinary module, with the IR's input names. A program's own refuses `eval` and pickle."""
    unlifted, graph = program.module(check_guards=False), Graph()
    traced = unlifted.graph.find_nodes(op="placeholder")
    # The generated code copies each argument to a variable with its node's name.
    taken = SimpleNamespace(self=None, torch=None, **{node.name: None for node in traced})
    arguments: dict[Node, Node] = {}
    for node, value in zip(traced, function.inputs):
        setattr(taken, name := _free_name(value.name_hint or "input", taken), None)
        arguments[node] = graph.create_node("placeholder", name, name=node.name)
    for node, value in zip(arguments.values(), function.inputs):
        _check_sizes(Proxy(node, GraphAppendingTracer(graph)), value)
    outputs: Any = graph.graph_copy(unlifted.graph, arguments)
    graph.output(outputs[0] if len(outputs) == 1 else tuple(outputs))
    return GraphModule(unlifted, graph).eval()
