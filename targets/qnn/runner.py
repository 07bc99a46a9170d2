"""Running programs with ExecuTorch's stock runtime on Qualcomm's x86 emulator of HTP."""

import hashlib
import struct
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import Array, TensorType, tensor
from fxdsl.targets.base import Runner
from fxdsl.targets.pte import SCALAR_TYPES, Delegate, Method, write_pte
from fxdsl.targets.qnn import htp, tensors
from fxdsl.targets.qnn.options import SPEC_KEY, QnnOptions, compile_spec
from fxdsl.targets.qnn.socs import DEFAULT_SOC, SOCS

_HEADER = struct.Struct("<I8sQ236x")  # magic, signature, size of the context binary
_MAGIC = 0x5678ABCD
_ADVICE = {
    "Failed to load program": "this is not a whole .pte file",
    "is not registered": "this .pte file is not for QNN, and runs only on its device",
    "Shared weights buffer": "this file's methods share their weights, which a device can load "
    'but the emulator cannot; to run the file here, compile it for the target "qnn:unshared"',
}
_DTYPES = {code: dtype for dtype, code in SCALAR_TYPES.items()}
_QNN_DTYPES = {
    f"QNN_DATATYPE_{name}": dtype
    for dtype, name in (*tensors.PLAIN_TYPES.items(), *tensors.FIXED_TYPES.items())
}


def delegate_for(context: bytes, options: bytes) -> Delegate:
    """The runtime reuses any loaded context with the same signature, so ours is a content hash."""
    header = _HEADER.pack(_MAGIC, hashlib.sha256(context).digest(), len(context))
    return Delegate(htp.BACKEND, header + context, {SPEC_KEY: options})


class Emulator(Runner):
    """A loaded `.pte`. It lives in a child process, and keeps its state there."""

    def __init__(self, program: bytes) -> None:
        try:
            self._child = htp.isolated("the HTP emulator", partial(_Program, program))
        except CompileError as error:
            if "unknown custom config socModel" in error.message:
                raise htp.mismatch_error() from None
            advice = next((text for key, text in _ADVICE.items() if key in error.message), None)
            raise CompileError(advice) if advice else error from None
        self._inputs = {
            name: [tensor(*port) for port in ports]
            for name, ports in self._child.call("inputs").items()
        }

    def input_types(self, method: str | None = None) -> Sequence[TensorType]:
        return self._inputs[self._method(method)]

    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        check_inputs(inputs, self.input_types(method))
        for index, array in enumerate(inputs):
            if array.dtype == np.int64 and (array != array.astype(np.int32)).any():
                raise CompileError(f"input {index} has values beyond i32, in which HTP computes")
        return self._child.call("run", self._method(method), inputs)

    def _method(self, name: str | None) -> str:
        if name is not None and name not in self._inputs:
            raise unknown_name("method", name, self._inputs)
        return name or next(iter(self._inputs))


def load_runtime() -> ModuleType:
    """The native module behind `executorch.runtime`, which itself takes seconds to import."""
    htp.load_libraries()
    import_module("torch")  # the runtime links to it
    try:
        return import_module("executorch.extension.pybindings._portable_lib")
    except ImportError:  # newer releases have moved it
        return import_module("executorch.extension.pybindings.portable_lib")


class _Program:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.program = load_runtime()._load_program_from_buffer(data)
        names = map(self.program.get_method_name, range(self.program.num_methods()))
        # Loading a method sets its state to the initial values, so all load before any runs.
        self.methods = {name: self.program.load_method(name) for name in names}

    def inputs(self) -> dict[str, list[Any]]:
        ports = {}
        for name in self.methods:
            meta = self.program.method_meta(name)
            infos = map(meta.input_tensor_meta, range(meta.num_inputs()))
            ports[name] = [(info.sizes(), _DTYPES[info.dtype()]) for info in infos]
        return ports

    def run(self, name: str, inputs: Sequence[Array]) -> list[Array]:
        from fxdsl.frontend.tensors import to_numpy, to_torch

        # The runtime insists on PyTorch's own strides, even where there are no elements.
        outputs = self.methods[name]([t.new_empty(t.shape).copy_(t) for t in map(to_torch, inputs)])
        return [to_numpy(output) for output in outputs]


def program_for(context: bytes) -> bytes:
    """A `.pte` around a bare context binary, with the graphs' own inputs and outputs."""
    delegate = delegate_for(context, compile_spec(SOCS[DEFAULT_SOC], QnnOptions()))
    reading = partial(_signatures, context, delegate.specs[SPEC_KEY])
    graphs = htp.isolated("QNN's reader of context binaries", reading).call("copy")
    return write_pte(
        [
            Method(name, delegate, [tensor(*p) for p in inputs], [tensor(*p) for p in outputs])
            for name, (inputs, outputs) in graphs.items()
        ]
    )


def _signatures(context: bytes, options: bytes) -> dict[str, Any]:
    def port(wrapper: Any) -> tuple[Any, ...]:
        return wrapper.GetDims().tolist(), _QNN_DTYPES[wrapper.GetDataType().name]

    manager = htp.load_binding().QnnManager(options, context)
    if manager.Init().value != 0:
        raise CompileError("this is not a whole context binary that the emulator can load")
    graphs = {}
    for name in manager.GetGraphNames():
        manager.AllocateTensor(name)
        sides = manager.GetGraphInputs(name), manager.GetGraphOutputs(name)
        graphs[name] = [[port(wrapper) for wrapper in side] for side in sides]
    return graphs
