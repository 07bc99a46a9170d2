"""What `fxdsl import`, `compile`, `compare` and `reduce` do with their arguments."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import fxdsl
from fxdsl.cli import extensions
from fxdsl.cli.entry import Arguments, Failed
from fxdsl.cli.extensions import load_plugins, workbench
from fxdsl.cli.models import Model, check_output, opened_model
from fxdsl.cli.proof_text import describe_proof
from fxdsl.cli.streams import write_ir
from fxdsl.dialects.errors import CompileError
from fxdsl.driver.pipeline import resolve
from fxdsl.driver.registry import EXAMPLE_TARGETS, find_target
from fxdsl.targets.base import Target


def import_(arguments: Arguments) -> None:
    if arguments.output != "-":
        check_output(arguments.output, [".mlir"])
    load_plugins(arguments)
    with opened_model(arguments) as model:
        write_ir(model.module, arguments.output)


def compile_(arguments: Arguments) -> None:
    rules, target = load_plugins(arguments), _target(arguments)
    passes = resolve(arguments.passes)
    programs = [".pte", ".bpte", ".h"] * (".pte" in target.suffixes or arguments.fallback)
    suffixes = programs if arguments.fallback else [*target.suffixes, *programs, ".mlir"]
    check_output(arguments.output, list(dict.fromkeys(suffixes)))
    if arguments.save_choices:
        check_output(arguments.save_choices, [".json"])
    _check_quantization(arguments)
    with opened_model(arguments) as model:
        if arguments.fallback and model.program is None:
            raise CompileError("--fallback needs the .pt2 file, whose ops the CPU is to run")
        with workbench(arguments, model.inputs if arguments.verify_numerics else None):
            artifact = fxdsl.compile(
                model.given,
                target=target,
                min_snr=arguments.min_snr,
                check="always" if arguments.check else not arguments.no_check,
                samples=[_arguments(model)] if arguments.inputs else None,
                choices=arguments.choices,
                fallback=arguments.fallback,
                sizes=model.sizes,
                rules=rules,
                passes=passes,
                **extensions.pipeline_options(arguments),
                **model.quantization(model.program),
            )
        report = artifact.report()
        for line in describe_proof(report, verbose=arguments.check):
            print(line, file=sys.stderr)
        artifact.save(arguments.output, dict(arguments.constant))
        if arguments.save_choices:
            artifact.save_choices(arguments.save_choices)
        if arguments.summary:
            print(report)


def _target(arguments: Arguments) -> Target:
    return find_target(arguments.target).with_options(dict(arguments.option))


def _arguments(model: Model) -> Sequence[object]:
    """Those of `--inputs`, with the arguments that export made constants."""
    if model.program is None:
        return model.inputs
    from fxdsl.frontend.eager import all_arguments

    return all_arguments(model.program, model.inputs)


def targets(arguments: Arguments) -> None:
    load_plugins(arguments)
    described: dict[type, str] = {}
    for target in map(find_target, arguments.names or EXAMPLE_TARGETS):
        print(f"{target.name}: saves as {', '.join(target.suffixes)}")
        if (first := described.setdefault(type(target.options), target.name)) != target.name:
            print(f"  the options of {first}")
            continue
        for name, values, default, doc in target.options.describe():
            default = "" if default is None else f" (default: {str(default).lower()})"
            print(f"  -O {name}=  {values}{default}")
            print(textwrap.fill(doc, 100, initial_indent=" " * 6, subsequent_indent=" " * 6))


def compare(arguments: Arguments) -> None:
    rules, target = load_plugins(arguments), _target(arguments)
    _check_quantization(arguments)
    with opened_model(arguments) as model, workbench(arguments, model.inputs):
        from fxdsl.workbench.compare import compare

        options = {"rules": rules, "min_snr": arguments.min_snr, **model.quantization(None)}
        comparison = compare(model.module, target, model.inputs, **options)
    print(comparison)
    if comparison.first_divergence is not None:
        raise Failed("a layer diverges")


def reduce(arguments: Arguments) -> None:
    from fxdsl.workbench import failures
    from fxdsl.workbench.reduce import reduce

    check_output(arguments.output, [".mlir"])
    rules = load_plugins(arguments)
    if arguments.passes is not None:
        fails = failures.pipeline_fails(extensions.custom_pipeline(arguments, rules))
    elif arguments.target is not None:
        fails = failures.target_fails(find_target(arguments.target).name, rules=rules)
    else:
        fails = failures.command_fails(arguments.test)
    with opened_model(arguments) as model:
        reduction = reduce(model.module, fails, model.inputs)
    reduction.save(Path(arguments.output))
    print(f"{arguments.output} still fails: {reduction.failure}", file=sys.stderr)


def _check_quantization(arguments: Arguments) -> None:
    if arguments.quantize and not arguments.calibration:
        raise CompileError("--quantize needs sample inputs: add --calibration data.npz")
    if not arguments.quantize and (arguments.calibration or arguments.precision):
        raise CompileError("--calibration and --precision need a scheme: add --quantize int8")
