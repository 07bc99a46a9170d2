"""Reading what a `.pte` file declares, whether we or ExecuTorch's emitter wrote it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fxdsl.dialects.types import Array, Shape, TensorType, tensor
from fxdsl.targets.flatbuffer import Bytes, Reader
from fxdsl.targets.pte import schema

_DTYPES = {code: dtype for dtype, code in schema.SCALAR_TYPES.items()}


class Tensor(NamedTuple):
    type: TensorType
    dim_order: Shape
    arena: int
    """0 if it has no planned place."""
    offset: int
    initial: int
    name: str
    """That of a mutable buffer."""

    @property
    def stored_shape(self) -> Shape:
        return tuple(self.type.shape[axis] for axis in self.dim_order)


class DeclaredMethod:
    def __init__(self, table: Reader) -> None:
        self.table, self.name = table, table.string(0)
        self.input_indices: list[int] = table.array(3, np.int32).tolist()
        self.output_indices: list[int] = table.array(4, np.int32).tolist()
        self.arenas: list[int] = table.array(8, np.int64).tolist()[1:]

    @cached_property
    def tensors(self) -> dict[int, Tensor]:
        """By their index among the method's values."""
        values = enumerate(self.table.tables(2))
        return {i: _tensor(v.table(1)) for i, v in values if v.scalar(0, np.uint8) == schema.TENSOR}

    @property
    def inputs(self) -> list[Tensor]:
        return [self.tensors[index] for index in self.input_indices if index in self.tensors]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.tensors[index] for index in self.output_indices if index in self.tensors]

    @property
    def buffers(self) -> dict[str, Tensor]:
        return {each.name: each for each in self.tensors.values() if each.name}

    @property
    def operators(self) -> list[str]:
        """The CPU kernels that the runtime must be built with."""
        return [f"{op.string(0)}.{op.string(1)}".rstrip(".") for op in self.table.tables(6)]


class Program:
    def __init__(self, data: Bytes) -> None:
        whole = memoryview(data)
        self.flatbuffer, self.segments = whole, whole[:0]
        if whole[8:12] == schema.HEADER_MAGIC:
            _, _, size, base, _ = schema.HEADER.unpack_from(whole, 8)
            self.flatbuffer, self.segments = whole[:size], whole[base or size :]
        self.table = Reader.root(self.flatbuffer)
        self.methods = {m.name: m for m in map(DeclaredMethod, self.table.tables(1))}

    @property
    def has_state(self) -> bool:
        return any(method.buffers for method in self.methods.values())

    def initial_value(self, buffer: Tensor) -> Array:
        places = self.table.tables(6)[0]
        segment = self.table.tables(4)[places.scalar(0, np.uint32)]
        start = segment.scalar(0, np.uint64) + int(places.array(1, np.uint64)[buffer.initial])
        type_ = buffer.type
        return np.frombuffer(self.segments, type_.dtype, type_.size, start).reshape(type_.shape)


def _tensor(table: Reader) -> Tensor:
    arena, low, high = (table.table(6).scalar(slot, np.uint32) for slot in range(3))
    return Tensor(
        tensor(table.array(2, np.int32).tolist(), _DTYPES[table.scalar(0, np.int8)]),
        tuple(table.array(3, np.uint8).tolist()),
        arena,
        high << 32 | low,
        table.scalar(5, np.uint32),
        table.table(9).string(1),
    )
