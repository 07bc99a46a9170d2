"""Compiling a model that its target cannot run whole: the rest goes to ExecuTorch's CPU kernels."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp, StringAttr

from fxdsl.dialects.errors import Unsupported
from fxdsl.dialects.function import function_named
from fxdsl.dialects.symbols import require_static
from fxdsl.dialects.types import FLOATS
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.executorch.host import Host, Recording, State, copied
from fxdsl.driver.executorch.partial_artifact import PartialArtifact
from fxdsl.driver.executorch.partitions import Part, Plan
from fxdsl.driver.executorch.split_methods import SplitMethod, initial_states, plain_program
from fxdsl.driver.io.memory_formats import exported_dim_orders
from fxdsl.driver.io.samples import calibration_samples, flat_samples
from fxdsl.driver.request import Source
from fxdsl.driver.search.choices import read_choices
from fxdsl.frontend.importer import ProgramImporter, specializations
from fxdsl.proof.calls import is_varied
from fxdsl.proof.errors import Imprecise
from fxdsl.proof.inputs import Sample, Samples
from fxdsl.proof.judge import judge
from fxdsl.proof.standards import Standard
from fxdsl.quantization.precision import matching_patterns
from fxdsl.targets.base import Target

_MOST_TIPPED = 0.1
"""The share of an integer output that may differ because rounding has tipped near ties."""
_ADVICE = (
    "Each delegate is accurate, but the CPU's ops magnify their rounding. "
    "Keep more precision before those ops, or accept less with min_snr= (--min-snr)."
)


def compile_with_fallback(
    compile: partial[Artifact],
    programs: Mapping[str, ExportedProgram],
    target: Target,
    sizes: Any,
    calibration: Any,
    precision: Mapping[str, str] | None,
) -> Artifact:
    """`compile` has the remaining arguments. A model that it can compile whole stays whole."""
    return _Fallback(compile, programs, target, sizes, calibration, precision or {}).run()


class _Fallback:
    def __init__(
        self,
        compile: partial[Artifact],
        programs: Mapping[str, ExportedProgram],
        target: Target,
        sizes: Any,
        calibration: Any,
        precision: Mapping[str, str],
    ) -> None:
        self.compile, self.programs, self.target = compile, programs, target
        self.sizes, self.precision = sizes, precision
        self.choices = read_choices(compile.keywords.get("choices"))
        # Both may be iterators, so they are read once, here.
        samples, is_quantized = compile.keywords.get("samples"), compile.keywords.get("quantize")
        self.samples = {} if samples is None else flat_samples(samples, self.source.conventions)
        self.calibration: Samples = {}
        if is_quantized:
            self.calibration = calibration_samples(calibration, self.source.conventions)

    @cached_property
    def source(self) -> Source:
        """Its module is sound only for the signatures: the importer may have refused ops."""
        require_static(module := ProgramImporter(self.programs, self.sizes).module)
        specialized = specializations(self.programs, self.sizes)
        return Source(module, {name: program for name, (program, _) in specialized.items()})

    def run(self) -> Artifact:
        try:
            return self.compile(
                self.programs,
                sizes=self.sizes,
                calibration=self._as_arguments(self.calibration),
                samples=self._as_arguments(self.samples),
                precision=self.precision,
            )
        except Unsupported:
            self.target.require_backend()
        states = initial_states(self.source.programs)
        methods = {name: self._split(name, state) for name, state in states.items()}
        artifact = PartialArtifact(self.target, methods, self.source.conventions)
        artifact.examples = {name: [arrays] for name, arrays in self.source.examples.items()}
        artifact.choices = {
            kind: {
                f"{_label(name, part)} {site}": choice
                for name, method in methods.items()
                for part in method.plan.parts
                for site, choice in part.compiled.choices.get(kind, {}).items()
            }
            for kind in ("lowering", "precision")[: 1 + bool(self.calibration)]
        }
        if artifact.details["proof"]["methods"]:
            for name, method in methods.items():
                self._judge_whole(artifact, name, method)
        return artifact

    def _as_arguments(self, samples: Samples) -> Any:
        conventions = self.source.conventions if samples else {}
        return {n: map(conventions[n].with_fixed_inputs, c) for n, c in samples.items()} or None

    def _split(self, name: str, state: State) -> SplitMethod:
        original, types = self.source.programs[name], self.source.conventions[name].input_types
        program = plain_program(original)
        if self.sizes:
            program = plain_program(Host(program, state).export(types))
            state = {buffer.name: buffer for buffer in state.values()}
        example = [self.source.examples[name]] if name in self.source.examples else []
        examples = Recording(program, state, example, is_required=False)
        data = {
            keyword: Recording(program, state, samples[name])
            for keyword, samples in (("calibration", self.calibration), ("samples", self.samples))
            if name in samples
        }

        def compile_part(plan: Plan, part: Part, module: ModuleOp) -> Artifact:
            function_named(module).op.sym_name = StringAttr(name)  # QNN finds a graph by it
            given = {keyword: {name: r.inputs_of(part, plan)} for keyword, r in data.items()}
            return self.compile(
                module,
                dict(zip([name], examples.inputs_of(part, plan))) or None,
                target=self.target.in_one_delegate(),
                precision=matching_patterns(module, self.precision),
                metric=None,  # it is for the outputs of the whole model
                choices=self._choices_of(f"{_label(name, part)} "),
                **{"samples": None, **given},
            )

        plan = Plan(program, self.target, compile_part, converts=True, state=state)
        orders = exported_dim_orders(function_named(self.source.module, name), original)
        return SplitMethod(plan, state, types, orders)

    def _choices_of(self, prefix: str) -> dict[str, dict[str, str]]:
        return {
            kind: {s.removeprefix(prefix): c for s, c in chosen.items() if s.startswith(prefix)}
            for kind, chosen in self.choices.items()
        }

    def _judge_whole(self, artifact: PartialArtifact, name: str, method: SplitMethod) -> None:
        """Each part is proven, but their errors add up, and the CPU's ops may magnify them."""
        proof, parts = artifact.details["proof"], [part.compiled for part in method.plan.parts]
        origin, calls = self._typical_calls(name)
        if not parts or not calls:
            proof["unproven"] += [f"{name} as a whole, for want of typical inputs"] * bool(parts)
            return
        is_quantized = any(Standard.of(p.module, p.target.precision).is_quantized for p in parts)
        own_floor = self.compile.keywords.get("min_snr")
        floor = proof["min_snr"] - 10 * math.log10(len(parts)) if own_floor is None else own_floor
        standard = Standard(self.target.precision, is_quantized, floor, own_floor is not None)
        original, runner = (
            Host(method.plan.program, copied(method.state)[0]),
            artifact.binary.load(),
        )
        proven = [(inputs, artifact.run_on(runner, inputs, name)) for inputs in calls]
        summaries = []
        for inputs, outputs in proven:
            results = {}
            for index, (want, got) in enumerate(zip(original.run_arrays(inputs), outputs)):
                label = f"output {index}"
                if want.shape != got.shape:  # rounding has tipped a size that depends on data
                    proof["unproven"].append(f"{name}: {label}, which has another size")
                    continue
                (figures,) = judge([([want], [got])], floor, [label]).outputs
                results[label] = figures.summary()
                if figures.passes or standard.tolerates(figures):
                    continue
                if want.dtype in FLOATS or (want != got).sum() > 1 + _MOST_TIPPED * want.size:
                    raise Imprecise(
                        f"on the {origin}, {figures}\n{_ADVICE}", None, figures.shortfall
                    )
                proof["unproven"].append(f"{name}: on the {origin}, near ties differ in {label}")
            summaries.append({"input": origin, "results": results})
        proof["methods"][name] = {"against": "PyTorch", "calls": summaries}
        artifact.proven_calls = {**artifact.proven_calls, name: proven}

    def _typical_calls(self, name: str) -> tuple[str, Sequence[Sample]]:
        if name in self.samples:
            return "given input", self.samples[name]
        if name in self.calibration:
            return "calibration sample", self.calibration[name][:1]
        example = self.source.examples.get(name)
        return "example input", [example] if example and is_varied(example) else []


def _label(method: str, part: Part) -> str:
    """It names the same part in another compile of the model."""
    return f"{method}/{part.nodes[0].name}..{part.nodes[-1].name}"
