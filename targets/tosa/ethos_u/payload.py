"""The blob that ExecuTorch's `EthosUBackend` loads, as its `VelaBinStream.h` lays it out."""

import math
import struct
from collections.abc import Sequence

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.proof.errors import VendorError
from fxdsl.targets.tosa.ethos_u.vela import Compiled, Port

_HEADER = struct.Struct("<16sI12x")  # name, size without padding
_PORT = struct.Struct("<9i")  # shape, element size, offset, region
_ALIGNMENT = 16
_SCRATCH_REGION = 1


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _ports(ports: Sequence[Port]) -> bytes:
    packed = (_PORT.pack(*port.shape, *port[1:]) for port in ports)
    return struct.pack("<i", len(ports)) + b"".join(packed)


def _check(ports: Sequence[Port], values: Sequence[Value]) -> None:
    """Vela may reshape them. Like the runtime, this compares their sizes."""
    expected = [(value.size, value.type.storage.itemsize) for value in values]
    if [(math.prod(port.shape), port.element_size) for port in ports] != expected:
        raise VendorError("Vela changed the inputs or outputs, so the runtime would mix them up")


def write_payload(compiled: Compiled, function: Function) -> bytes:
    """The runtime copies tensors by position, so an input that Vela drops gets a spare place."""
    arguments = [value for value in function.inputs if value.size]
    _check(compiled.inputs, [value for value in arguments if value.first_use])
    _check(compiled.outputs, [value for value in function.outputs if value.size])
    used, scratch_bytes, inputs = iter(compiled.inputs), compiled.scratch_bytes, []
    for value in arguments:
        if value.first_use:
            inputs.append(next(used))
        else:
            offset, shape = _aligned(scratch_bytes), padded_to(value.shape, 6)
            inputs.append(Port(shape, value.type.storage.itemsize, offset, _SCRATCH_REGION))
            scratch_bytes = offset + value.type.nbytes
    if scratch_bytes >= 2**31:
        raise CompileError(f"the runtime has no room for {scratch_bytes:,} bytes of activations")
    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": compiled.commands,
        "weight_data": compiled.weights,
        "scratch_size": struct.pack("<I", scratch_bytes),
        "inputs": _ports(inputs),
        "outputs": _ports(compiled.outputs),
        "vela_end_stream": b"",
    }
    return b"".join(
        piece
        for name, data in blocks.items()
        for piece in (_HEADER.pack(name.encode(), len(data)), data, bytes(-len(data) % _ALIGNMENT))
    )
