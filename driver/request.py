"""The arguments of one compile, checked, and the model's IR and inputs that follow from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.dialects.function import methods, verify
from fxdsl.dialects.symbols import require_static
from fxdsl.driver.io.calling_convention import Convention
from fxdsl.driver.io.memory_formats import keep_channels_last
from fxdsl.driver.io.samples import by_method, flat_samples
from fxdsl.driver.pipeline import passes_for
from fxdsl.frontend.eager import example_arrays
from fxdsl.frontend.graphs import refused
from fxdsl.frontend.importer import ProgramImporter, import_program, specializations
from fxdsl.frontend.programs import as_program
from fxdsl.lowering.passes import run_passes
from fxdsl.proof.inputs import Sample
from fxdsl.targets.base import Target


def programs_of(model: Any, example_inputs: Any) -> dict[str, Any]:
    """The exported program of each method. A module of IR has none."""
    if isinstance(model, ModuleOp):
        return {}
    if not isinstance(model, Mapping) or not model or not isinstance(example_inputs or {}, Mapping):
        return {"forward": as_program(model, example_inputs)}
    return {name: as_program(m, (example_inputs or {}).get(name)) for name, m in model.items()}


@dataclass
class Source:
    """The model to compile."""

    module: ModuleOp
    """As imported. Passes run on copies of it."""
    programs: Mapping[str, Any]
    """By the name of the method in `module`."""
    example_inputs: Any = None

    @classmethod
    def of_programs(cls, programs: Mapping[str, Any], sizes: Any, target: Target) -> "Source":
        require_static(module := _imported(programs, sizes, target))
        by_name = {name: program for name, (program, _) in specializations(programs, sizes).items()}
        keep_channels_last(module, by_name)
        return cls(module, by_name)

    @classmethod
    def of_module(cls, module: ModuleOp, example_inputs: Any) -> "Source":
        verify(module)
        if not methods(module):
            raise CompileError("the module has no public function to compile")
        require_static(module)
        return cls(module, {}, example_inputs)

    @cached_property
    def conventions(self) -> dict[str, Convention]:
        return {f.name: Convention.of(f, self.programs.get(f.name)) for f in methods(self.module)}

    @cached_property
    def examples(self) -> dict[str, Sample]:
        """For each method that has them, in its own shapes."""
        found = {}
        for name, program in self.programs.items():
            arrays, types = example_arrays(program), self.conventions[name].input_types
            if [(a.shape, a.dtype) for a in arrays] == [(t.shape, t.storage) for t in types]:
                found[name] = arrays
        if (given := self.example_inputs) is not None:
            calls = {name: [call] for name, call in by_method(given, self.conventions).items()}
            found |= {n: s[0] for n, s in flat_samples(calls, self.conventions, "example").items()}
        return found


def _imported(programs: Mapping[str, Any], sizes: Any, target: Target) -> ModuleOp:
    """The programs as IR. Where the importer refuses ops, the error has the target's as well."""
    try:
        return import_program(programs, sizes)
    except Unsupported as first:
        try:
            run_passes(ProgramImporter(programs, sizes).module, passes_for(target))
        except Unsupported as later:
            more = [r for r in later.refusals if not r.op.startswith(refused.name)]
            if more and target.integers.has_float:
                raise Unsupported(target.name, [*first.refusals, *more], first.advice) from None
        except CompileError:
            pass  # what stands in for the refused ops led it astray
        raise


def as_list(given: Any) -> list[Any]:
    """An argument that takes one item, several, or None."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if is_several else [given] * (given is not None)


def as_mapping(name: str, given: Any) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise CompileError(f"{name} must be a dict, not {type(given).__name__}")
    return given or {}


def checked_snr(given: Any) -> float | None:
    if given is not None and (not isinstance(given, Real) or given != given):
        raise CompileError(f"min_snr must be a number of dB, not {given!r}")
    return None if given is None else float(given)
