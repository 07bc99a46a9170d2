"""HTP's validator and compiler, behind ExecuTorch's binding. They live in a child process.

What they are given is plain data, so that this can be a new interpreter that knows no IR.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fxdsl.targets.qnn import htp
from fxdsl.targets.qnn.estimates import Cycles, read_cycles

_M_PERTURB = -6


@dataclass(eq=False)
class Tensor:
    """The arguments of a `TensorWrapper`, with each enum by the end of its name."""

    name: str
    role: str
    data_type: str
    encoding: str
    encoding_fields: dict[str, Any]
    dimensions: Sequence[int]
    data: np.ndarray


class Op(NamedTuple):
    """The arguments of a `PyQnnOpWrapper`. A parameter is a data type, and a number or an array."""

    name: str
    package: str
    type: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    parameters: Mapping[str, tuple[str, Any]]


class Compiler:
    def __init__(self, graphs: Mapping[str, Sequence[Op]], options: bytes) -> None:
        self.binding = htp.load_binding()
        self.version = htp.sdk_version(self.binding)
        self.manager = self.binding.QnnManager(options)
        if self.manager.InitBackend().value != 0:
            raise htp.mismatch_error()
        self.tensor = cache(self._tensor)  # which also keeps the data that wrappers point to
        self.graphs = {name: [self._op(op) for op in ops] for name, ops in graphs.items()}
        self.ops = [op for ops in self.graphs.values() for op in ops]

    def refused(self, indices: Sequence[int]) -> list[int]:
        return [i for i in indices if not self.manager.IsNodeSupportedByBackend([self.ops[i]])]

    def sdk_version(self) -> str:
        return self.version

    def compile(self) -> bytes:
        """The context binary without ExecuTorch's header, or nothing if HTP fails."""
        # HTP copies padding that it never wrote into the binary, and a forked heap holds the user's
        # data. With this, glibc zeroes what it hands out.
        ctypes.CDLL(None).mallopt(_M_PERTURB, 0xFF)
        if self.manager.InitContext([*self.graphs]).value != 0:
            return b""
        blob = self.manager.Compile([*self.graphs], [*self.graphs.values()])
        return memoryview(blob)[self.binding.GetQNNCtxBinAlignment() :].tobytes()

    def cycles(self) -> dict[str, Cycles]:
        """HTP's estimate for each graph, after a compile with profiling for a modelled SoC."""
        return dict(zip(self.graphs, read_cycles(len(self.graphs))))

    def _op(self, op: Op) -> Any:
        wrapper = self.binding.PyQnnOpWrapper(op.name, op.package, op.type)
        wrapper.AddInputTensors([*map(self.tensor, op.inputs)])
        wrapper.AddOutputTensors([*map(self.tensor, op.outputs)])
        for name, (data_type, value) in op.parameters.items():
            type_ = self._enum("DATATYPE", data_type)
            if isinstance(value, np.ndarray):
                wrapper.AddTensorParam(name, type_, value.ndim, value.shape, value, True)
            else:
                wrapper.AddScalarParam(name, type_, {"data": value})
        return wrapper.GetOpWrapper()

    def _tensor(self, tensor: Tensor) -> Any:
        block_storage = self._enum("BLOCKWISE_EXPANSION", "BITWIDTH_SCALE_STORAGE_8")
        dynamic_axes, copy_data = [], False
        return self.binding.TensorWrapper(
            tensor.name,
            self._enum("TENSOR_TYPE", tensor.role),
            self._enum("DATATYPE", tensor.data_type),
            self._enum("QUANTIZATION_ENCODING", tensor.encoding),
            {**tensor.encoding_fields, "block_storage_type": block_storage},
            len(tensor.dimensions),
            tensor.dimensions,
            dynamic_axes,
            tensor.data,
            copy_data,
        )

    def _enum(self, family: str, name: str) -> Any:
        return getattr(self.binding, f"QNN_{family}_{name}")
