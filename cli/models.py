"""The model that a command names, with the arrays that go with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.cli.entry import Arguments
from fxdsl.cli.streams import quoting, read_ir
from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import check_writable, file_errors, is_stream
from fxdsl.dialects.function import Function, function_named, methods
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.registry import DECODERS
from fxdsl.dialects.symbols import require_static
from fxdsl.dialects.types import Array
from fxdsl.driver.io.arrays import in_order, read_arrays, samples
from fxdsl.proof.inputs import given_or_seeded

if TYPE_CHECKING:
    from torch.export import ExportedProgram


@dataclass
class Model:
    """An exported program or a module of IR."""

    given: "ExportedProgram | ModuleOp"
    arguments: Arguments

    @property
    def program(self) -> "ExportedProgram | None":
        return None if isinstance(self.given, ModuleOp) else self.given

    @property
    def sizes(self) -> dict[str, list[int]] | None:
        return dict(self.arguments.size) or None

    @cached_property
    def module(self) -> ModuleOp:
        if isinstance(self.given, ModuleOp):
            return self.given
        from fxdsl.frontend.importer import ProgramImporter, import_program

        if getattr(self.arguments, "fallback", False):  # the CPU takes what is refused here
            return ProgramImporter(self.given, self.sizes).module
        return import_program(self.given, self.sizes)

    @property
    def function(self) -> Function:
        return function_named(self.module, getattr(self.arguments, "method", None))

    def arrays_in(self, paths: Sequence[str]) -> list[Array]:
        names = [value.name_hint or "" for value in self.function.inputs]
        if self.program is not None:
            from fxdsl.frontend.sizes import user_inputs

            names = [name for name, x in user_inputs(self.program).items() if hasattr(x, "shape")]
        return in_order(read_arrays(paths), names)

    @cached_property
    def calibration(self) -> dict[str, list[tuple[Array, ...]]] | None:
        """The samples for each method."""
        if not (paths := getattr(self.arguments, "calibration", None)):
            return None
        require_static(self.module)
        arrays = self.arrays_in(paths)
        return {f.name: samples(arrays, [v.type for v in f.inputs]) for f in methods(self.module)}

    @cached_property
    def inputs(self) -> list[Array]:
        """For `function`: those of `--inputs`, or else `default_inputs`."""
        require_static(self.module)
        if not self.arguments.inputs:
            return self.default_inputs(self.function)
        arrays = self.arrays_in(self.arguments.inputs)
        check_inputs(arrays, [value.type for value in self.function.inputs])
        return arrays

    def default_inputs(self, function: Function) -> list[Array]:
        """A calibration sample, or the export's examples if they fit, or else seeded values."""
        if self.calibration:
            return given_or_seeded(function, self.calibration[function.name][0])
        if self.program is not None:
            from fxdsl.frontend.eager import example_arrays

            arrays = example_arrays(self.program)
            if [array.shape for array in arrays] == [value.shape for value in function.inputs]:
                return arrays
        return given_or_seeded(function, None, self.arguments.seed)

    def quantization(self, program: "ExportedProgram | None") -> dict[str, Any]:
        """The options for a compile of `program`, or else of `module`."""
        calibration: Any = self.calibration
        if calibration and program is not None:
            from fxdsl.frontend.eager import all_arguments

            calibration = {
                name: [all_arguments(program, sample) for sample in column]
                for name, column in calibration.items()
            }
        scheme, precision = self.arguments.quantize, dict(self.arguments.precision)
        return {"quantize": scheme, "calibration": calibration, "precision": precision}


@contextmanager
def opened_model(arguments: Arguments) -> Iterator[Model]:
    """Loads `arguments.model`. Inside, an error in a model of IR is shown with its line."""
    path = arguments.model
    if not _is_ir(path):
        with paused_garbage_collection():
            from fxdsl.frontend.programs import as_program

            program = as_program(path, None)
        yield Model(program, arguments)
        return
    if arguments.size:
        raise CompileError("--size is for a .pt2 file: give it to the `fxdsl import` of this IR")
    [source] = read_ir(path)
    with quoting(source):
        with paused_garbage_collection():
            module = source.parse()
        yield Model(module, arguments)


def _is_ir(path: str) -> bool:
    if path == "-" or Path(path).suffix.lower() in (".mlir", *DECODERS) or is_stream(path):
        return True
    with file_errors("read", path), open(path, "rb"):
        return False


def check_output(path: str, suffixes: Sequence[str]) -> None:
    """Refuses, before any long work, an output that could not be written."""
    if Path(path).suffix.lower() not in suffixes:
        raise CompileError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    check_writable(path)
