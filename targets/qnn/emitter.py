"""From the `qnn` dialect to op wrappers, and through HTP's compiler to a context binary."""

import re
from collections.abc import Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fxdsl.dialects.errors import CompileError, Refusal, Unsupported
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, Array
from fxdsl.proof.errors import VendorError
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn import htp, tensors
from fxdsl.targets.qnn.compiler import Compiler, Op, Tensor
from fxdsl.targets.qnn.contexts import Graph
from fxdsl.targets.qnn.estimates import Cycles
from fxdsl.targets.qnn.float16 import LARGEST

MAX_CONTEXT_BYTES = (1 << 32) - 1
"""ExecuTorch's `QnnBackendCache.cpp` passes a context's size as a uint32."""

_SCALAR_TYPES = {bool: "BOOL_8", float: "FLOAT_32"}
_TRAFFIC = re.compile(r"\b(read|write|spill|fill)(?:_total)?_bytes=(\d+)")
_COMPLAINT = re.compile(r"<E> (?:\[\d+\] )?(?!QnnBackend_validateOpConfig|Failed to validate)(.+)")
_ERROR = re.compile(r"\[ERROR\] \[Qnn ExecuTorch\]: +(.+)")
_NO_DATA = np.empty(0)


class Context(NamedTuple):
    """What HTP's compiler gives."""

    binary: bytes
    traffic: dict[str, int]
    """The bytes to and from DDR in one run of each graph."""
    cycles: dict[str, Cycles]
    sdk_version: str


def compile_context(graphs: Sequence[Graph], options: bytes, target: str) -> Context:
    weights: dict[Hashable, Array] = {}
    # The runtime looks a graph up by the name of its method.
    wrapped = {graph.method.name: _Wrappers(graph, weights) for graph in graphs}
    ops = [op for graph in wrapped.values() for op in graph.ops]
    refusals = [refusal for graph in wrapped.values() for refusal in graph.refusals]
    wrappers = {name: [*graph.ops.values()] for name, graph in wrapped.items()}
    with closing(htp.isolated("HTP's compiler", partial(Compiler, wrappers, options))) as compiler:
        version = compiler.call("sdk_version")
        for index in compiler.call("refused", range(len(ops))):
            compiler.call("refused", [index])  # once more, to hear about this op alone
            reason = "; ".join(
                dict.fromkeys(["HTP refuses it", *_COMPLAINT.findall(compiler.output)])
            )
            refusals.append(Refusal(ops[index].signature, reason, ops[index].source))
        if refusals:
            raise Unsupported(target, refusals, "Change these lines, or their types and sizes.")
        if not (context := compiler.call("compile")):
            errors = dict.fromkeys(_ERROR.findall(compiler.output))
            raise VendorError("\n  ".join(["HTP could not compile the graph:", *errors][:10]))
        log, cycles = compiler.output, compiler.call("cycles")
    if len(context) > MAX_CONTEXT_BYTES:
        raise CompileError(
            f"a QNN context of {len(context):,} bytes is beyond the 4 GiB that ExecuTorch can "
            "load; lower the option 'context_mb', or quantize the model"
        )
    traffic: dict[str, int] = {}
    for name, count in _TRAFFIC.findall(log):
        traffic[name] = traffic.get(name, 0) + int(count)
    return Context(context, traffic, cycles, version)


class _Wrappers:
    """One graph's wrappers. Names are numbers: the runtime acts on words such as `mutbuf_`."""

    def __init__(self, graph: Graph, weights: dict[Hashable, Array]) -> None:
        self.weights = weights
        self.tensors: dict[Hashable, Tensor] = {}
        inputs, outputs = enumerate(graph.inputs), enumerate(graph.outputs)
        self.ports = {value: (f"input_{index}", "APP_WRITE") for index, value in inputs}
        self.ports |= {value: (f"output_{index}", "APP_READ") for index, value in outputs}
        self.ops: dict[TensorOp, Op] = {}
        self.refusals: list[Refusal] = []
        for op in graph.ops:
            try:
                self.ops[op] = self._op(op)
            except CompileError as error:
                self.refusals.append(Refusal(op.signature, error.message, op.source))

    def _op(self, op: TensorOp) -> Op:
        type_ = op.name.removeprefix("qnn.")
        inputs, outputs = ([self._tensor(v, op) for v in side] for side in (op.inputs, op.outputs))
        parameters = {name: _parameter(type_, name, value) for name, value in op.attrs.items()}
        name = f"{type_}_{len(self.ops)}"
        return Op(name, qnn.PACKAGES[op.kind], type_, inputs, outputs, parameters)

    def _tensor(self, value: Value, user: TensorOp) -> Tensor:
        constant, type_ = value.constant, value.type
        if (key := value if constant is None else (constant, type_)) in self.tensors:
            return self.tensors[key]
        if (data_type := tensors.data_type(type_)) is None:
            raise CompileError(f"QNN has no data type for {type_}")
        if not 0 < type_.nbytes <= tensors.MAX_BYTES:  # either would kill the process
            raise CompileError("a QNN tensor must have elements, and less than 4 GiB of them")
        encoding, fields = tensors.encoding(type_)
        if constant is not None and key not in self.weights:
            self.weights[key] = tensors.stored_data(constant.array, encoding)
        data = self.weights.get(key, _NO_DATA)
        if data.dtype == F32 and user.kind is not qnn.Reshape:
            _check_fits_float16(data)
        inner = f"tensor_{len(self.tensors)}", "NATIVE" if constant is None else "STATIC"
        name, role = self.ports.get(value, inner)
        dimensions = tensors.dimensions(type_)
        self.tensors[key] = Tensor(name, role, data_type, encoding, fields, dimensions, data)
        return self.tensors[key]


def _parameter(op_type: str, name: str, value: Any) -> tuple[str, Any]:
    integers = "INT_32" if (op_type, name) in qnn.SIGNED_PARAMETERS else "UINT_32"
    if not isinstance(value, tuple):
        return _SCALAR_TYPES.get(type(value), integers), value
    columns = qnn.PARAMETER_COLUMNS.get(name)
    return integers, np.array(value, np.int32).reshape((-1, columns) if columns else -1)


def _check_fits_float16(data: Array) -> None:
    """Weights are read only here, so this is where they are checked."""
    if not -LARGEST <= data.min() <= data.max() <= LARGEST:
        beyond = data[np.isfinite(data) & (np.abs(data) > LARGEST)]
        if beyond.size:
            raise CompileError(f"HTP computes in float16, which cannot hold its {beyond[0]:g}")
