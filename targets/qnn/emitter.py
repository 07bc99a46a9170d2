"""From the `qnn` dialect to op wrappers, and through HTP's compiler to a context binary."""

import re
from collections.abc import Hashable, Sequence
from contextlib import closing
from types import ModuleType
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError, Refusal, Unsupported
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F16, F32, Array, finite_range
from fxdsl.targets.isolation import Isolated
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn import htp, tensors
from fxdsl.targets.qnn.signature import graph_inputs, graph_outputs

_SCALAR_TYPES = {bool: "BOOL_8", int: "UINT_32", float: "FLOAT_32"}
_TRAFFIC = re.compile(r"\b(spill|fill|write_total|read_total)_bytes=(\d+)")
_TRAFFIC_NAMES = {"read_total": "read", "write_total": "write", "spill": "spill", "fill": "fill"}
_COMPLAINT = re.compile(r"<E> (?:\[\d+\] )?(?!QnnBackend_validateOpConfig|Failed to validate)(.+)")
_ERROR = re.compile(r"\[ERROR\] \[Qnn ExecuTorch\]: +(.+)")
_NO_DATA = np.empty(0)


def compile_context(
    graphs: Sequence[Function], options: bytes, target: str
) -> tuple[bytes, dict[str, int]]:
    """The context binary, and HTP's count of the DDR traffic of one run of each graph."""
    htp.library_folder()
    with closing(Isolated("HTP's compiler", lambda: _Compiler(graphs, options))) as compiler:
        if refused := compiler.call("validate"):
            ops = [op for graph in graphs for op in graph.ops]
            refusals = []
            for index, reason in refused.items():
                if not reason:
                    compiler.call("is_valid", index)
                    said = "; ".join(dict.fromkeys(_COMPLAINT.findall(compiler.output)))
                    reason = f"HTP refuses it: {said}" if said else "HTP refuses it"
                refusals.append(Refusal(ops[index].signature, reason, ops[index].source))
            raise Unsupported(target, refusals, "Change these lines, or their types and sizes.")
        if not (context := compiler.call("compile")):
            errors = dict.fromkeys(_ERROR.findall(compiler.output))
            raise CompileError("\n  ".join(["HTP could not compile the graph:", *errors][:10]))
        counts = _TRAFFIC.findall(compiler.output)
    totals = {
        name: sum(int(n) for k, n in counts if k == key) for key, name in _TRAFFIC_NAMES.items()
    }
    return context, totals


class _Compiler:
    """Lives in a child process: QNN keeps one device per process, and may crash."""

    def __init__(self, graphs: Sequence[Function], options: bytes) -> None:
        self.binding = htp.load_binding()
        self.manager = self.binding.QnnManager(options)
        if self.manager.InitBackend().value != 0:
            raise htp.mismatch_error()
        self.graphs = [_Graph(self.binding, function) for function in graphs]
        self.ops = [(graph, op) for graph in self.graphs for op in graph.function.ops]

    def validate(self) -> dict[int, str]:
        """The ops that are refused, by position, each with our reason or with none if HTP's."""
        refused = {}
        for index, (graph, op) in enumerate(self.ops):
            if op.kind in qnn.PACKAGES:
                try:
                    graph.add(op)
                except CompileError as error:
                    refused[index] = error.message
                    continue
                if not self.is_valid(index):
                    refused[index] = ""
        return refused

    def is_valid(self, index: int) -> bool:
        graph, op = self.ops[index]
        return self.manager.IsNodeSupportedByBackend([graph.wrappers[op]])

    def compile(self) -> bytes:
        names = [graph.function.name for graph in self.graphs]  # the runtime looks them up so
        if self.manager.InitContext(names).value != 0:
            raise RuntimeError("it could not create a context")
        blob = self.manager.Compile(names, [[*graph.wrappers.values()] for graph in self.graphs])
        return memoryview(blob)[self.binding.GetQNNCtxBinAlignment() :].tobytes()


class _Graph:
    """One function's wrappers. Names are numbers: the runtime acts on words such as `mutbuf_`."""

    def __init__(self, binding: ModuleType, function: Function) -> None:
        self.binding, self.function = binding, function
        self.wrappers: dict[TensorOp, Any] = {}
        self.tensors: dict[Hashable, Any] = {}
        self.ports = {v: (f"input_{i}", "APP_WRITE") for i, v in enumerate(graph_inputs(function))}
        self.ports |= {
            v: (f"output_{i}", "APP_READ") for i, v in enumerate(graph_outputs(function))
        }

    def add(self, op: TensorOp) -> None:
        name = op.name.removeprefix("qnn.")
        wrapper = self.binding.PyQnnOpWrapper(
            f"{name}_{len(self.wrappers)}", qnn.PACKAGES[op.kind], name
        )
        wrapper.AddInputTensors([self._tensor(value, op) for value in op.inputs])
        wrapper.AddOutputTensors([self._tensor(value, op) for value in op.outputs])
        for key, value in op.attrs.items():
            is_signed = (name, key) in qnn.SIGNED_PARAMETERS
            scalar_type = "INT_32" if is_signed else _SCALAR_TYPES.get(type(value), "UINT_32")
            type_ = self._enum("DATATYPE", scalar_type)
            if isinstance(value, tuple):
                data = np.array(value, np.int32)
                if key in qnn.PARAMETER_COLUMNS:
                    data = data.reshape(-1, qnn.PARAMETER_COLUMNS[key])
                wrapper.AddTensorParam(key, type_, data.ndim, data.shape, data, True)
            else:
                wrapper.AddScalarParam(key, type_, {"data": value})
        self.wrappers[op] = wrapper.GetOpWrapper()

    def _tensor(self, value: Value, user: TensorOp) -> Any:
        constant, type_ = value.constant, value.type
        key = value if constant is None else (constant, type_)
        if key in self.tensors:
            return self.tensors[key]
        if (data_type := tensors.data_type(type_)) is None:
            raise CompileError(f"QNN has no data type for {type_}")
        if not 0 < type_.nbytes <= tensors.MAX_BYTES:  # either would kill the process
            raise CompileError("a QNN tensor must have elements, and less than 4 GiB of them")
        encoding, fields = tensors.encoding(type_)
        if encoding == "BLOCKWISE_EXPANSION":
            fields["block_storage_type"] = self._enum(encoding, "BITWIDTH_SCALE_STORAGE_8")
        role = "NATIVE" if constant is None else "STATIC"
        name, role = self.ports.get(value, (f"tensor_{len(self.tensors)}", role))
        data = _NO_DATA if constant is None else tensors.stored_data(constant.array, encoding)
        if data.dtype == F32 and user.kind is not qnn.Reshape:
            _check_fits_float16(data)
        dimensions = tensors.dimensions(type_)
        self.tensors[key] = wrapper = self.binding.TensorWrapper(
            name,
            self._enum("TENSOR_TYPE", role),
            self._enum("DATATYPE", data_type),
            self._enum("QUANTIZATION_ENCODING", encoding),
            fields,
            len(dimensions),
            dimensions,
            [],
            data,
            constant is not None,
        )
        return wrapper

    def _enum(self, family: str, name: str) -> Any:
        return getattr(self.binding, f"QNN_{family}_{name}")


def _check_fits_float16(data: Array) -> None:
    """Weights are read only here, so this is where they are checked."""
    limit = finite_range(F16)[1]
    if not -limit <= data.min() <= data.max() <= limit:
        beyond = data[np.isfinite(data) & (np.abs(data) > limit)]
        if beyond.size:
            raise CompileError(f"HTP computes in float16, which cannot hold its {beyond[0]:g}")
