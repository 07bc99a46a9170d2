"""`fxdsl.compile`: from a model to an artifact."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.text.storage import load_module
from fxdsl.driver.advice import advising_fallback
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.compilation import Compilation
from fxdsl.driver.foreign import raised_if_needed
from fxdsl.driver.io.samples import calibration_samples, flat_samples
from fxdsl.driver.pipeline import Customization, Pipeline, Rules
from fxdsl.driver.registry import find_target
from fxdsl.driver.request import (
    Source,
    as_list,
    as_mapping,
    checked_snr,
    programs_of,
)
from fxdsl.driver.search.choices import read_choices
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.base import Target

Data = Iterable[Any] | Mapping[str, Iterable[Any]] | str | os.PathLike[str]


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    target: str | Target,
    quantize: str | None = None,
    calibration: Data | None = None,
    precision: Mapping[str, str] | None = None,
    min_snr: float | None = None,
    metric: Callable[..., float] | None = None,
    check: bool | Literal["always"] = True,
    samples: Data | None = None,
    options: Mapping[str, Any] | None = None,
    choices: Mapping[str, Mapping[str, str]] | str | os.PathLike[str] | None = None,
    fallback: bool = False,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    rules: Rules | Sequence[Rules] | None = (),
    passes: Pipeline | None = (),
    before: Mapping[str, Pipeline] | None = None,
    after: Mapping[str, Pipeline] | None = None,
    disable: Iterable[str] | None = (),
    alternatives: Rules | Sequence[Rules] | None = (),
) -> Artifact:
    """Compiles a model whole and proves the binary, or raises `CompileError`.

    The model is left unchanged.

    Args:
        model: An `ExportedProgram`, a `.pt2` path, an `nn.Module`, a dict of those by method
            name, or IR: a module, or the path of a `.mlir` or `.tosa` file.
        example_inputs: For an `nn.Module`, the arguments to export it with. For IR, typical inputs.
        target: Such as "tosa", "qnn", "qnn:SM8750", "ethos-u85-256" or "vgf".
        quantize: "int8", "a16w8" or "a16w4".
        calibration: The input tuples from which `quantize` takes its ranges.
        precision: Another scheme, or "float", for the modules whose paths match each pattern.
        min_snr: The SQNR in dB that each output must reach.
        metric: A measure of accuracy for `quantize` to keep, in place of the SQNR.
        check: False skips the proof. "always" also runs float TOSA, which needs no run.
        samples: The input tuples to prove the binary on, in place of the examples.
        options: The target's own options, which `fxdsl targets` lists.
        choices: An earlier artifact's `choices`, or the file that holds them, to skip the searches.
        fallback: Run what the target lacks on ExecuTorch's CPU kernels.
        sizes: The size or sizes to compile for, by the name of each dynamic dimension.
        rules: Rewrites that join the built-in ones in `canonicalize`.
        passes: Passes to run after `canonicalize`.
        before: Passes or rules to run before the pass of each name.
        after: Passes or rules to run after the pass of each name.
        disable: The names of rules and workarounds to switch off.
        alternatives: Rules that fire only where the vendor's estimate says that they pay.
    """
    device = find_target(target).with_options(as_mapping("options", options))
    if quantize is None and (calibration is not None or precision or metric):
        raise CompileError("calibration and precision need a scheme, such as quantize='int8'")
    rules, disable, alternatives = map(as_list, (rules, disable, alternatives))
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() in (".mlir", ".tosa"):
        model = load_module(model)
    programs = programs_of(model, example_inputs)
    if fallback and programs:
        from fxdsl.driver.executorch.fallback import compile_with_fallback

        accuracy = {"quantize": quantize, "min_snr": min_snr, "metric": metric}
        proof = {"check": check, "samples": samples}
        pipeline = {"rules": rules, "passes": passes, "before": before, "after": after}
        search = {"disable": disable, "alternatives": alternatives, "choices": choices}
        whole = partial(compile, target=device, **accuracy, **proof, **pipeline, **search)
        return compile_with_fallback(whole, programs, device, sizes, calibration, precision)
    placed = as_mapping("before", before), as_mapping("after", after)
    with paused_garbage_collection(), advising_fallback(device.backend and programs):
        if isinstance(model, ModuleOp):
            module = raised_if_needed(model, device, will_quantize=bool(quantize))
            source = Source.of_module(module, example_inputs)
        else:
            source = Source.of_programs(programs, sizes, device)
        conventions = source.conventions
        return Compilation(
            source,
            device,
            custom=Customization(rules, passes or (), *placed),
            disable=disable,
            alternatives=RuleSet.of("alternatives", *alternatives),
            scheme=quantize,
            calibration={} if quantize is None else calibration_samples(calibration, conventions),
            precision=as_mapping("precision", precision),
            min_snr=checked_snr(min_snr),
            metric=metric,
            check=check,
            samples={} if samples is None else flat_samples(samples, conventions),
            choices=read_choices(choices),
        ).run()
