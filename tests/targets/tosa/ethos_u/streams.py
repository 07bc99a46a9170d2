"""Decoding the payload of an Ethos-U delegate, and the command stream in it."""

import math
import struct

from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

_HEADER_WORDS = 8
_HAS_PAYLOAD, _CODE = 0x4000, 0x3FF


def blocks_of(payload):
    """Walks the payload as the runtime's `vela_bin_read` does."""
    blocks, position = {}, 0
    while position < len(payload):
        name, size = struct.unpack_from("<16sI", payload, position)
        blocks[name.rstrip(b"\0").decode()] = payload[position + 32 :][:size]
        position += 32 + math.ceil(size / 16) * 16
    assert position == len(payload)
    return blocks


def operations(artifact):
    """Each operation's name, and the registers while it runs, by the Ethos-U55's names."""
    stream = blocks_of(artifact.binary.delegate.blob)["cmd_data"]
    words = iter(struct.unpack(f"<{len(stream) // 4}I", stream)[_HEADER_WORDS:])
    registers = {}
    for word in words:
        names, value = (cmd1, next(words)) if word & _HAS_PAYLOAD else (cmd0, word >> 16)
        name = next((entry.name for entry in names if entry.value == word & _CODE), "")
        if name in ("NPU_OP_CONV", "NPU_OP_DEPTHWISE", "NPU_OP_POOL", "NPU_OP_ELEMENTWISE"):
            yield name.removeprefix("NPU_OP_"), {**registers, "MODE": value}
        else:
            registers[name.removeprefix("NPU_SET_")] = value
