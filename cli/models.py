"""The model that a command names, with the arrays that go with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.cli.arrays import in_order, read_arrays, samples
from fxdsl.cli.command import Arguments
from fxdsl.cli.streams import quoting, read_ir
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import check_writable, file_errors, is_stream
from fxdsl.dialects.function import Function, function_named
from fxdsl.dialects.types import Array
from fxdsl.lowering.passes import paused_garbage_collection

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
    def sizes(self) -> dict[str, int] | None:
        return dict(self.arguments.size) or None

    @cached_property
    def module(self) -> ModuleOp:
        if isinstance(self.given, ModuleOp):
            return self.given
        from fxdsl.frontend.importer import import_program

        with paused_garbage_collection():
            return import_program(self.given, self.sizes)

    @property
    def function(self) -> Function:
        return function_named(self.module, getattr(self.arguments, "method", None))

    def arrays_in(self, paths: Sequence[str]) -> list[Array]:
        names = [value.name_hint or "" for value in self.function.inputs]
        if self.program is not None:
            names = [
                name for name in self.program.graph_signature.user_inputs if isinstance(name, str)
            ]
        return in_order(read_arrays(paths), names)

    @cached_property
    def calibration(self) -> list[tuple[Array, ...]] | None:
        if not (paths := getattr(self.arguments, "calibration", None)):
            return None
        return samples(self.arrays_in(paths), [value.type for value in self.function.inputs])

    @cached_property
    def inputs(self) -> list[Array]:
        """Those of `--inputs`, a calibration sample, the export's examples, or else seeded ones."""
        from fxdsl.workbench.inputs import given_or_seeded

        if self.arguments.inputs:
            arrays = self.arrays_in(self.arguments.inputs)
        else:
            arrays = self.calibration[0] if self.calibration else self._examples()
        return given_or_seeded(self.function, arrays, self.arguments.seed)

    def _examples(self) -> list[Array] | None:
        if self.program is None:
            return None
        from fxdsl.cli.eager import example_arrays

        arrays = example_arrays(self.program)
        fits = [a.shape for a in arrays] == [value.shape for value in self.function.inputs]
        return arrays if fits else None

    @property
    def quantization(self) -> dict[str, Any]:
        """The options of `fxdsl.compile` for it."""
        scheme, precision = self.arguments.quantize, dict(self.arguments.precision)
        return {"quantize": scheme, "calibration": self.calibration, "precision": precision}


@contextmanager
def opened_model(arguments: Arguments) -> Iterator[Model]:
    """Loads `arguments.model`. Inside, an error in a model of IR is shown with its line."""
    path = arguments.model
    if not _is_text(path):
        with paused_garbage_collection():
            from fxdsl.frontend.programs import as_program

            program = as_program(path, None)
        yield Model(program, arguments)
        return
    [source] = read_ir(path)
    with quoting(source):
        with paused_garbage_collection():
            module = source.parse()
        yield Model(module, arguments)


def _is_text(path: str) -> bool:
    if path == "-" or Path(path).suffix.lower() == ".mlir" or is_stream(path):
        return True
    with file_errors("read", path), open(path, "rb"):
        return False


def check_output(path: str, suffixes: Sequence[str]) -> None:
    """Refuses, before any long work, an output that could not be written."""
    if Path(path).suffix.lower() not in suffixes:
        raise CompileError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    check_writable(path)
