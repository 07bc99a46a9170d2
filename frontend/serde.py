"""The one home of the private names of PyTorch's `.pt2` serializer, which is slow to import."""

from typing import Any

import torch
from torch.export import ExportedProgram

from fxdsl.frontend.torch_internals import tracing_lock


def deserialized(described: Any, weights: Any, constants: Any, inputs: Any) -> ExportedProgram:
    """The program of an archive's JSON and tensors."""
    from torch._export.serde import schema, serialize

    with tracing_lock:  # the deserializer keeps global state too
        program = serialize._dict_to_dataclass(schema.ExportedProgram, described)
        return serialize.ExportedProgramDeserializer().deserialize(
            program, weights, constants, inputs
        )


def dtype_numbered(number: int) -> torch.dtype:
    from torch._export.serde.serialize import deserialize_scalar_type

    return deserialize_scalar_type(number)  # pyright: ignore[reportArgumentType]


def size_functions() -> set[str]:
    """The names of the Python functions that a saved graph may call on sizes."""
    from torch._export.serde.serialize import _SYM_OPS

    return {f"{op.__module__}.{op.__name__}" for op in _SYM_OPS}
