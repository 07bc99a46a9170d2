"""What `fxdsl import`, `compile`, `compare` and `reduce` do with their arguments."""

import sys
from pathlib import Path

import fxdsl
from fxdsl.cli.entry import Arguments, Failed
from fxdsl.cli.extensions import load_plugins, workbench
from fxdsl.cli.models import check_output, opened_model
from fxdsl.cli.streams import write_ir
from fxdsl.dialects.errors import CompileError
from fxdsl.driver.pipeline import resolve
from fxdsl.driver.registry import find_target


def import_(arguments: Arguments) -> None:
    if arguments.output != "-":
        check_output(arguments.output, [".mlir"])
    load_plugins(arguments)
    with opened_model(arguments) as model:
        write_ir(model.module, arguments.output)


def compile_(arguments: Arguments) -> None:
    rules = load_plugins(arguments)
    target, passes = find_target(arguments.target), resolve(arguments.passes)
    check_output(arguments.output, [".pte"] if arguments.fallback else [*target.suffixes, ".mlir"])
    _check_quantization(arguments)
    with opened_model(arguments) as model:
        if arguments.fallback and model.program is None:
            raise CompileError("--fallback needs the .pt2 file, whose ops the CPU is to run")
        needs_inputs = arguments.check or arguments.verify_numerics
        with workbench(arguments, model.inputs if needs_inputs else None):
            artifact = fxdsl.compile(
                model.given,
                target=target,
                fallback=arguments.fallback,
                sizes=model.sizes,
                rules=rules,
                passes=passes,
                **model.quantization(model.program),
            )
        if arguments.check:
            from fxdsl.cli.check import check

            check(model, artifact)
        artifact.save(arguments.output)
        if arguments.summary:
            print(artifact.report())


def compare(arguments: Arguments) -> None:
    rules, target = load_plugins(arguments), find_target(arguments.target)
    _check_quantization(arguments)
    with opened_model(arguments) as model, workbench(arguments, model.inputs):
        from fxdsl.workbench.compare import compare

        options = {"rules": rules, **model.quantization(None)}
        comparison = compare(model.module, target.name, model.inputs, **options)
    print(comparison)
    if comparison.first_divergence is not None:
        raise Failed("a layer diverges")


def reduce(arguments: Arguments) -> None:
    from fxdsl.workbench import failures
    from fxdsl.workbench.reduce import reduce

    check_output(arguments.output, [".mlir"])
    rules = load_plugins(arguments)
    if arguments.passes is not None:
        resolve(arguments.passes)  # a misspelt pass is not the failure to keep
        fails = failures.pipeline_fails(arguments.passes)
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
