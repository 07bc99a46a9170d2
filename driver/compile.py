"""From a model to an artifact."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.dialects.function import methods, verify
from fxdsl.dialects.symbols import require_static
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.backend import Backend
from fxdsl.driver.calling_convention import Convention
from fxdsl.driver.pipeline import Customization, Pipeline, Rules, passes_for, stages_for
from fxdsl.driver.registry import find_target
from fxdsl.driver.samples import calibration_samples
from fxdsl.driver.tuning import tune
from fxdsl.frontend.eager import example_arrays
from fxdsl.frontend.graphs import refused
from fxdsl.frontend.importer import ProgramImporter, import_program, specializations
from fxdsl.frontend.programs import as_program
from fxdsl.lowering.disabling import disabling
from fxdsl.lowering.passes import run_passes
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.calibration import Quantizer
from fxdsl.targets.base import Target


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    target: str | Target,
    quantize: str | None = None,
    calibration: Iterable[Any] | Mapping[str, Iterable[Any]] | None = None,
    fallback: bool = False,
    precision: Mapping[str, str] | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    rules: Rules | Sequence[Rules] = (),
    passes: Pipeline = (),
    min_snr: float | None = None,
    metric: Callable[..., float] | None = None,
    check: bool = True,
    options: Mapping[str, Any] | None = None,
    before: Mapping[str, Pipeline] | None = None,
    after: Mapping[str, Pipeline] | None = None,
    disable: Iterable[str] = (),
    alternatives: Sequence[Rules] = (),
    choices: Mapping[str, dict[str, str]] | None = None,
) -> Artifact:
    """Compiles a model whole, or raises `CompileError`. The model is left unchanged.

    Args:
        model: An `ExportedProgram`, a `.pt2` path, an `nn.Module`, a dict of those by method
            name, or a module of `nn` IR.
        example_inputs: For an `nn.Module`, the arguments to export it with.
        target: Such as "tosa", "qnn", "qnn:SM8750", "ethos-u85-256" or "vgf".
        quantize: "int8", "a16w8" or "a16w4".
        calibration: The input tuples from which `quantize` takes its ranges.
        fallback: Run what the target lacks on ExecuTorch's CPU kernels.
        precision: Another scheme, or "float", for the modules whose paths match each pattern.
        sizes: The size or sizes to compile for, by the name of each dynamic dimension.
        rules: Rewrites that join the built-in ones in `canonicalize`.
        passes: Passes to run after `canonicalize`.
    """
    device = find_target(target).with_options(options or {})
    if quantize is None and (calibration is not None or precision):
        raise CompileError("calibration and precision need a scheme, such as quantize='int8'")
    programs = {} if isinstance(model, ModuleOp) else _programs(model, example_inputs)
    if fallback and programs:
        from fxdsl.driver.executorch.fallback import compile_with_fallback

        whole = partial(compile, target=device, quantize=quantize, rules=rules, passes=passes)
        return compile_with_fallback(whole, programs, device, sizes, calibration, precision)
    with paused_garbage_collection(), disabling(disable):
        module = _imported(programs, sizes, device) if programs else _checked_copy(model)
        require_static(module)
        specialized = specializations(programs, sizes) if programs else {}
        sources = {name: program for name, (program, _) in specialized.items()}
        conventions = {f.name: Convention.of(f, sources.get(f.name)) for f in methods(module)}
        examples = {
            name: [arrays]
            for name, program in sources.items()
            if [a.shape for a in (example_arrays(program))] == conventions[name].input_shapes
            for arrays in [example_arrays(program)]
        }
        quantizer, saved = None, choices or {}
        if quantize is not None:
            samples = calibration_samples(calibration, conventions)
            goal = min_snr, metric, saved.get("precision")
            quantizer = Quantizer(quantize, samples, device, precision or {}, examples, *goal)
        own_rules = rules if isinstance(rules, Sequence) else [rules]
        custom = Customization(own_rules, passes, before or {}, after or {})
        stages = stages_for(device, quantizer.passes() if quantizer else (), custom, examples)
        run_passes(module, stages.legalization)
        faster = RuleSet.of("alternatives", *alternatives, device.alternatives())
        backend = Backend(device, stages.lowering, faster + device.repairs())
        chosen = saved["lowering"] if "lowering" in saved else tune(module, backend, faster)
        lowered = backend.lower(module, chosen)
        artifact = Artifact(device, lowered, device.emit(lowered), conventions)
        artifact.choices = {"lowering": chosen}
        if quantizer:
            artifact.choices["precision"] = quantizer.choices or {}
            artifact.details["quantization"] = quantizer.report
        return artifact


def _programs(model: Any, example_inputs: Any) -> dict[str, Any]:
    if not isinstance(model, Mapping) or not model or not isinstance(example_inputs or {}, Mapping):
        return {"forward": as_program(model, example_inputs)}
    return {name: as_program(m, (example_inputs or {}).get(name)) for name, m in model.items()}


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


def _checked_copy(module: ModuleOp) -> ModuleOp:
    verify(module)
    if not methods(module):
        raise CompileError("the module has no public function to compile")
    return module.clone()
