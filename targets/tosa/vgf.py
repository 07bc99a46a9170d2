"""The `vgf` target: TOSA, made a Vulkan graph by Arm's model converter."""

import importlib.util
import tempfile
from importlib.metadata import version
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet, require, rule
from fxdsl.targets.base import Binary, Target
from fxdsl.targets.isolation import run_program
from fxdsl.targets.pte import Delegate
from fxdsl.targets.tosa.control import lower_control_flow
from fxdsl.targets.tosa.methods import graphs
from fxdsl.targets.tosa.rules import RULES
from fxdsl.targets.tosa.target import TosaBinary, TosaTarget
from fxdsl.targets.tosa.writer import write

PASSES: list[Pass] = []

NEWEST_FORMAT = 0, 4
"""The major and minor version that the VGF library 0.9 reads, which ExecuTorch pins in
`backends/arm/requirements-arm-vgf-runtime.txt`."""


@rule(nn.cond, nn.while_loop, quantized=True)
def refuse_control_flow() -> None:
    """Refuses `cond` and `while_loop`, because a Vulkan graph has no control flow."""
    require(False, "a Vulkan graph has no branches or loops")


def convert(file: memoryview) -> bytes:
    """The VGF file for a TOSA file."""
    package = importlib.util.find_spec("model_converter")
    if package is None or package.origin is None:
        raise CompileError("vgf needs Arm's model converter: pip install 'fxdsl[vgf]'")
    program = Path(package.origin).parent / "binaries" / "bin" / "model-converter"
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.tosa"), Path(folder, "model.vgf")
        source.write_bytes(file)
        run_program("Arm's model converter", [program, "-i", source, "-o", result])
        converted = result.read_bytes()
    if tuple(converted[8:10]) > NEWEST_FORMAT:
        raise CompileError(
            f"Arm's model converter {version('ai-ml-sdk-model-converter')} writes a VGF format "
            "that ExecuTorch's runtime cannot load: pip install 'fxdsl[vgf]' for one that fits"
        )
    return converted


class VgfBinary(TosaBinary):
    def serialize(self, suffix: str) -> bytes | bytearray | memoryview:
        if suffix != ".vgf":
            return super().serialize(suffix)
        first, *others = self.compiled
        if others or first.has_state:
            raise CompileError("a .vgf file holds one method and no state; save this as a .pte")
        return first.delegate.blob


class VgfTarget(TosaTarget):
    suffixes = (".vgf", ".pte", ".tosa")
    backend = "VgfBackend"

    def emit(self, module: ModuleOp) -> Binary:
        file = write(module)
        converted = [
            g.method(Delegate(self.backend, convert(g.file))) for g in graphs(module, file)
        ]
        size = sum(len(method.delegate.blob) for method in converted)
        return VgfBinary(module, file, converted, {"vgf_bytes": size})


def make_target(name: str) -> Target:
    if name != "vgf":
        raise CompileError(f"unknown target '{name}'; vgf has no variants")
    kept = [member for member in RULES.rules if member is not lower_control_flow]
    return VgfTarget(name, RuleSet.of(RULES.name, *kept, refuse_control_flow))
