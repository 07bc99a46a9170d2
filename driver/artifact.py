"""What `fxdsl.compile` returns."""

import json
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
from fxdsl.driver.io.calling_convention import Convention
from fxdsl.driver.io.port_types import model_outputs, stored_inputs, to_port_types
from fxdsl.driver.report import Report, describe
from fxdsl.targets.base import Binary, Runner, Target
from fxdsl.targets.dim_orders import ports_of
from fxdsl.targets.flatbuffer import Bytes
from fxdsl.targets.pte.bundle import Case, write_bundle
from fxdsl.targets.pte.c_header import Signature, write_header
from fxdsl.targets.pte.editing import with_constant_methods, with_state_arguments
from fxdsl.targets.pte.reader import Program

_PROGRAM_SUFFIXES = (".pte", ".bpte", ".h")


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

    def save(
        self, path: str | os.PathLike[str], constant_methods: Mapping[str, Any] | None = None
    ) -> None:
        """Writes the kind of file that the suffix names. A failure leaves an old file whole.

        `constant_methods` adds methods to an ExecuTorch program that give these numbers, strings
        or lists, such as the `get_max_seq_len` that its LLM runner reads.
        """
        path = Path(path)
        suffix = checked_suffix(path, self.target)
        is_native = suffix in self.target.suffixes and suffix != ".pte"
        if suffix in _PROGRAM_SUFFIXES and not is_native:
            write_atomically(path, self._program_file(path, constant_methods or {}))
        elif constant_methods:
            raise CompileError(f"only {', '.join(_PROGRAM_SUFFIXES)} files have constant methods")
        elif suffix == ".mlir":
            from fxdsl.dialects.text.storage import save_module

            save_module(self.module, path)
        elif is_native:
            write_atomically(path, self.binary.serialize(suffix))
        else:
            self.save_choices(path)

    def save_choices(self, path: str | os.PathLike[str]) -> None:
        """Writes `choices` as JSON, also where the target's own files end in `.json`."""
        write_atomically(path, json.dumps(self.choices, indent=2) + "\n")

    def _program_file(self, path: Path, constants: Mapping[str, Any]) -> Bytes:
        pte = bytes(self.binary.serialize(".pte"))
        if self.target.options.shared_state == "arguments":
            pte = with_state_arguments(pte)
        pte = with_constant_methods(pte, constants)
        if path.suffix.lower() == ".h":
            signatures = {name: self.signature(name) for name in self.conventions}
            return write_header(path.stem, pte, signatures, _scratch_sizes(self.binary.figures()))
        if path.suffix.lower() == ".bpte":
            return write_bundle(pte, self._test_cases(Program(pte).has_state))
        return pte

    def _test_cases(self, has_state: bool) -> dict[str, list[Case]]:
        """A stock runner makes one call, so a model with state gets one case: the first call."""
        cases = {}
        for name in self.conventions:
            calls = list(self.proven_calls.get(name, ()))
            if has_state or not calls:
                first = [inputs for inputs, _ in calls[:1]] or self.examples.get(name, ())[:1]
                calls = [(x, self.run_on(self.binary.load(), x, name)) for x in first]
            takes, gives = self.signature(name)
            cases[name] = [(to_port_types(x, takes), to_port_types(y, gives)) for x, y in calls]
        if not any(cases.values()):
            raise CompileError("a .bpte file needs inputs to test with: pass example_inputs")
        return cases

    def signature(self, method: str) -> Signature:
        """The types that the compiled method takes and gives, with the model's order of axes."""
        lowered = function_named(self.module, method)
        inputs, outputs = ([port.declared_type for port in side] for side in ports_of(lowered))
        return inputs, outputs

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
        self._runner = self._runner or self.binary.load()
        return self.run_on(self._runner, inputs, self._method(method, inputs))

    def run_on(self, runner: Runner, inputs: Sequence[Array], method: str) -> list[Array]:
        """Like `run_arrays`, with the state of a runner from `binary.load()`."""
        convention, lowered = self.conventions[method], function_named(self.module, method)
        outputs = runner.run(stored_inputs(inputs, convention.input_types, lowered), method)
        return model_outputs(outputs, convention.output_types, lowered)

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
    derived = _PROGRAM_SUFFIXES if ".pte" in target.suffixes else ()
    allowed = dict.fromkeys([*target.suffixes, *derived, ".mlir", ".json"])
    if (suffix := path.suffix.lower()) not in allowed:
        endings = ", ".join(allowed)
        raise CompileError(f"cannot save '{path}': files for {target.name} end in {endings}")
    return suffix


def _scratch_sizes(figures: Any) -> dict[str, int]:
    """The most working memory that any delegate's figures ask for."""
    sizes: dict[str, int] = {}
    for key, value in figures.items() if isinstance(figures, Mapping) else enumerate(figures):
        own = {str(key).upper(): value} if key in ("scratch_bytes", "sram_bytes") else {}
        found = _scratch_sizes(value) if isinstance(value, Mapping | list) else own
        sizes |= {name: max(size, sizes.get(name, 0)) for name, size in found.items()}
    return sizes
