"""What `fxdsl.compile` returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.files import write_atomically
from fxdsl.dialects.function import function_named
from fxdsl.dialects.types import Array
from fxdsl.driver.calling_convention import Convention
from fxdsl.driver.io_types import from_target, to_target
from fxdsl.driver.report import Report, describe
from fxdsl.targets.base import Binary, Runner, Target


class Artifact:
    """A compiled model. `module` is its IR in the target's dialect."""

    def __init__(
        self,
        target: Target,
        module: ModuleOp,
        binary: Binary,
        conventions: Mapping[str, Convention],
    ) -> None:
        self.target, self.module, self.binary = target, module, binary
        self.conventions = conventions
        self.choices: dict[str, dict[str, str]] = {}
        self.details: dict[str, Any] = {}
        self.examples: Mapping[str, Sequence[Sequence[Array]]] = {}
        """The flat example inputs of each method."""
        self.proven_calls: Mapping[str, Sequence[tuple[Sequence[Array], Sequence[Array]]]] = {}
        """The flat inputs and outputs of each call that the proof made, in the model's types."""
        self._runner: Runner | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the kind of file that the suffix names. A failure leaves an old file whole."""
        path = Path(path)
        suffix = checked_suffix(path, self.target)
        if suffix == ".mlir":
            from fxdsl.dialects.text.storage import save_module

            save_module(self.module, path)
        else:
            write_atomically(path, self.binary.serialize(suffix))

    def run(self, *args: Any, method: str | None = None, **kwargs: Any) -> Any:
        """Runs on the vendor's tool, with tensors as the model takes and returns them.

        By default, that is the first method whose input shapes these are. Mutable buffers keep
        their values from call to call, until `reset`.
        """
        inputs = self.conventions[self._method(method)].flatten(args, kwargs)
        method = self._method(method, inputs)
        return self.conventions[method].finish(inputs, self.run_arrays(inputs, method))

    def run_arrays(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        """Like `run` on flat arrays. The new values of written inputs lead the outputs."""
        name = self._method(method, inputs)
        convention, lowered = self.conventions[name], function_named(self.module, name)
        carried = to_target(inputs, convention.input_types, [v.type for v in lowered.inputs])
        self._runner = self._runner or self.binary.load()
        outputs = self._runner.run(carried, name)
        return from_target(outputs, convention.output_types, [v.type for v in lowered.outputs])

    def reset(self) -> None:
        """Puts the mutable buffers back to their initial values."""
        self._runner = None

    def report(self) -> Report:
        """Op counts, memory, each method's inputs and outputs, and the vendor's cost figures."""
        sections = {**describe(self.module), **self.binary.figures(), **self.details}
        return Report(target=self.target.name, options=asdict(self.target.options), **sections)

    def _method(self, name: str | None, inputs: Sequence[Array] = ()) -> str:
        if name is None:
            shapes = [array.shape for array in inputs]
            fitting = (n for n, c in self.conventions.items() if c.input_shapes == shapes)
            return next(fitting, next(iter(self.conventions)))
        if name not in self.conventions:
            raise unknown_name("method", name, self.conventions)
        return name


def checked_suffix(path: Path, target: Target) -> str:
    if (suffix := path.suffix.lower()) not in (allowed := (*target.suffixes, ".mlir")):
        endings = ", ".join(allowed)
        raise CompileError(f"cannot save '{path}': files for {target.name} end in {endings}")
    return suffix
