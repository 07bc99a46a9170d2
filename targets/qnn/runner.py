"""Running programs with ExecuTorch's stock runtime on Qualcomm's x86 emulator of HTP."""

import hashlib
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import Array, TensorType, tensor
from fxdsl.targets.base import Runner
from fxdsl.targets.pte import Call, Delegate, Method, Port, write_pte
from fxdsl.targets.pte.editing import INITIAL_STATE
from fxdsl.targets.pte.reader import Program, Tensor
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
_QNN_DTYPES = {
    f"QNN_DATATYPE_{name}": dtype
    for dtype, name in (*tensors.PLAIN_TYPES.items(), *tensors.FIXED_TYPES.items())
}


def delegate_for(context: bytes, options: bytes) -> Delegate:
    """The runtime reuses any loaded context with the same signature, so ours is a content hash."""
    header = _HEADER.pack(_MAGIC, hashlib.sha256(context).digest(), len(context))
    return Delegate(htp.BACKEND, header + context, {SPEC_KEY: options})


def context_of(delegate: Delegate) -> memoryview:
    return memoryview(delegate.blob)[_HEADER.size :]


class Emulator(Runner):
    """A loaded `.pte`. It lives in a child process, and keeps its state there.

    With `as_stored`, a channels-last array has its axes in the order that they have in memory.
    """

    def __init__(self, program: bytes, as_stored: bool = False) -> None:
        try:
            self._child = htp.isolated("the HTP emulator", partial(_Program, program, as_stored))
        except CompileError as error:
            if "unknown custom config socModel" in error.message:
                raise htp.mismatch_error() from None
            advice = next((text for key, text in _ADVICE.items() if key in error.message), None)
            raise CompileError(advice) if advice else error from None
        self._inputs = {
            name: [tensor(*port) for port in ports]
            for name, ports in self._child.call("inputs").items()
        }

    def read_state(self) -> Mapping[str, Array]:
        return self._child.call("read_state")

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
    def __init__(self, data: bytes, as_stored: bool) -> None:
        self.data, self.as_stored = data, as_stored
        self.program = load_runtime()._load_program_from_buffer(data)
        self.declared = Program(data).methods
        # Loading a method sets its state to the initial values, so all load before any runs.
        self.methods = {name: self.program.load_method(name) for name in self.declared}
        self.shared: dict[str, Any] = {}
        """The state that each method takes after its own inputs."""
        giving = self.declared.get(INITIAL_STATE)
        if giving and any(names := [buffer.name for buffer in giving.outputs]):
            del self.declared[INITIAL_STATE]
            self.shared = dict(zip(names, self.methods.pop(INITIAL_STATE)([])))

    def _inputs(self, method: str) -> list[Tensor]:
        return [port for port in self.declared[method].inputs if port.name not in self.shared]

    def inputs(self) -> dict[str, list[Any]]:
        return {
            name: [
                (port.stored_shape if self.as_stored else port.type.shape, port.type.dtype)
                for port in self._inputs(name)
            ]
            for name in self.declared
        }

    def run(self, name: str, inputs: Sequence[Array]) -> list[Array]:
        from fxdsl.frontend.tensors import to_torch

        arguments = []
        for port, given in zip(self._inputs(name), map(to_torch, inputs)):
            given = given if self.as_stored else given.permute(port.dim_order)
            # The runtime insists on PyTorch's own strides, even where there are no elements.
            stored = given.new_empty(given.shape).copy_(given)
            arguments.append(stored.permute(inverse(port.dim_order)))
        state = self.shared.values() if self.declared[name].inputs else ()
        outputs = [*map(_as_array, self.methods[name]([*arguments, *state]))]
        for index, port in enumerate(self.declared[name].outputs if self.as_stored else ()):
            outputs[index] = outputs[index].transpose(port.dim_order)
        return outputs

    def read_state(self) -> dict[str, Array]:
        own = {
            name: self.methods[method.name].get_attribute(name)
            for method in self.declared.values()
            for name in method.buffers.keys() - self.shared
        }
        return {name: _as_array(buffer) for name, buffer in (own | self.shared).items()}


def _as_array(output: Any) -> Array:
    from fxdsl.frontend.tensors import to_numpy

    return to_numpy(output) if hasattr(output, "shape") else np.asarray(output)


def program_for(context: bytes) -> bytes:
    """A `.pte` around a bare context binary, with the graphs' own inputs and outputs."""
    delegate = delegate_for(context, compile_spec(SOCS[DEFAULT_SOC], QnnOptions()))
    reading = partial(_signatures, context, delegate.specs[SPEC_KEY])
    graphs, methods = htp.isolated("QNN's reader of context binaries", reading).call("copy"), []
    for name, sides in graphs.items():
        inputs, outputs = ({n: Port(tensor(*port)) for n, *port in side} for side in sides)
        call = Call(delegate, [*inputs.values(), *outputs.values()])
        numbered = sorted(outputs, key=lambda n: (len(n), n))  # output_2 before output_10
        methods.append(Method(name, [*inputs.values()], [outputs[n] for n in numbered], [call]))
    return write_pte(methods)


def _signatures(context: bytes, options: bytes) -> dict[str, Any]:
    def port(wrapper: Any) -> tuple[Any, ...]:
        dtype = _QNN_DTYPES[wrapper.GetDataType().name]
        return wrapper.GetName(), wrapper.GetDims().tolist(), dtype

    manager = htp.load_binding().QnnManager(options, context)
    if manager.Init().value != 0:
        raise CompileError("this is not a whole context binary that the emulator can load")
    graphs = {}
    for name in manager.GetGraphNames():
        manager.AllocateTensor(name)
        sides = manager.GetGraphInputs(name), manager.GetGraphOutputs(name)
        graphs[name] = [[port(wrapper) for wrapper in side] for side in sides]
    return graphs
