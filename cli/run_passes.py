"""What `fxdsl-opt` does with its arguments."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from fxdsl.cli import extensions
from fxdsl.cli.diagnostics import render, unmet_expectations
from fxdsl.cli.entry import Arguments, Failed, Misused
from fxdsl.cli.streams import quoting, read_ir, write_ir, write_parts
from fxdsl.dialects.attributes import LocationAttr, location_of
from fxdsl.dialects.collector import paused_garbage_collection
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.files import check_writable
from fxdsl.dialects.function import all_ops, verify
from fxdsl.dialects.ir import KINDS
from fxdsl.dialects.text import storage
from fxdsl.driver.catalog import all_passes, all_rules, find_pass, not_among
from fxdsl.driver.io.arrays import read_arrays
from fxdsl.lowering.disabling import disabling
from fxdsl.lowering.passes import Pass, run_passes

_BINARY_SUFFIXES = (".pt2", ".tosa", ".pte", ".bin", ".vgf")


def optimize(arguments: Arguments) -> None:
    rules = extensions.load_plugins(arguments)
    if arguments.help:
        print(arguments.help(), "passes:", *map(_summary, all_passes().values()), sep="\n")
        return
    if arguments.show_dialects:
        _show_dialects()
        return
    _check_pass_flags(arguments)
    if Path(arguments.output).suffix.lower() in _BINARY_SUFFIXES:
        raise CompileError(
            f"cannot write IR to {arguments.output}: for such files, use fxdsl compile"
        )
    if arguments.output != "-":
        check_writable(arguments.output)
    inputs = list(read_arrays(arguments.inputs).values()) or None
    parts, failures = [], []
    with (
        paused_garbage_collection(),
        extensions.workbench(arguments, inputs),
        disabling(arguments.disable),
    ):
        passes = extensions.custom_pipeline(arguments, rules)
        sources = read_ir(arguments.input, arguments.split_input_file)
        for source in sources:
            module, errors = _transform(source, passes, arguments)
            for error in errors:
                print(render(error, source), file=sys.stderr)
            parts += [(source, module)] if module else []
            failures += errors
        if not failures or arguments.output == "-":
            _write(parts, arguments)
        if failures:
            raise Failed(str(failures[0]))


def _show_dialects() -> None:
    all_passes()  # this imports the targets, which define their ops
    dialects = {"builtin": ["module"], "func": ["func", "return"]}
    for name in sorted(KINDS):
        dialect, _, op = name.partition(".")
        dialects.setdefault(dialect, []).append(op)
    print("Available Dialects:", ",".join(dialects))
    for dialect, ops in dialects.items():
        print(textwrap.fill(f"  {dialect:<9} {' '.join(ops)}", 100, subsequent_indent=" " * 12))


def _check_pass_flags(arguments: Arguments) -> None:
    for flag in arguments.pass_flags:
        try:
            find_pass(flag[2:])
        except CompileError:
            known = [*arguments.known_flags, *(f"--{n}" for n in (*all_passes(), *all_rules()))]
            raise Misused(
                not_among("option", flag, known, "see fxdsl-opt --help").message
            ) from None


def _summary(step: Pass) -> str:
    options = " ".join(f"{name}=" for name in step.parameters)
    name = f"{step.name}{{{options}}}" if options else step.name
    text = step.doc.partition("\n\n")[0]
    return textwrap.fill(f"  {name:<29} {text}", 100, subsequent_indent=" " * 32)


def _transform(
    source: storage.Source, passes: Sequence[Pass], arguments: Arguments
) -> tuple[ModuleOp | None, list[CompileError]]:
    """The module after the passes, if they succeed, and the errors to show."""
    try:
        module, error = source.parse(), None
        run_passes(module, passes)
        if passes and not arguments.verify_each:
            verify(module)
    except CompileError as caught:
        module, error = None, caught
    if arguments.verify_diagnostics:
        with quoting(source):
            return module, unmet_expectations(source, error)
    return module, [error] if error else []


def _write(results: Sequence[tuple[storage.Source, ModuleOp]], arguments: Arguments) -> None:
    parts, locations = [], not arguments.no_locations
    for source, module in results:
        _forget_places_in(source, module)
        parts.append((module, not (arguments.no_weights or source.lacks_weights)))
    if len(parts) == 1:
        [(module, weights)] = parts
        write_ir(
            module, arguments.output, weights, locations, generic=arguments.mlir_print_op_generic
        )
    else:
        write_parts(parts, arguments.output, locations, generic=arguments.mlir_print_op_generic)


def _forget_places_in(source: storage.Source, module: ModuleOp) -> None:
    """An op without a `loc(...)` was placed in the text for messages, and gains none in print."""
    for op in all_ops(module):
        if location_of(op).file == source.name:
            op.location = LocationAttr(Location())  # pyright: ignore[reportAttributeAccessIssue]
