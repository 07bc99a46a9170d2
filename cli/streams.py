"""IR on the command line: `-` stands for standard input or output."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp

from fxdsl.cli.command import Failed
from fxdsl.cli.diagnostics import render
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.text import storage


def read_ir(path: str, split: bool = False) -> list[storage.Source]:
    if path != "-":
        return storage.read_file(path, split)
    if sys.stdin.isatty():
        raise CompileError("there is no input: name a file, or pipe IR to this command")
    return storage.read_sources(sys.stdin.buffer, "<stdin>", split=split)


def write_ir(module: ModuleOp, path: str, weights: bool = True, locations: bool = True) -> None:
    if path != "-":
        storage.save_module(module, path, weights=weights, locations=locations)
    else:
        storage.write_stream(module, sys.stdout.buffer, weights and _output_is_kept(), locations)


def _output_is_kept() -> bool:
    """False for a terminal and for the null device."""
    try:
        return not stat.S_ISCHR(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return True


@contextmanager
def quoting(source: storage.Source) -> Iterator[None]:
    """Shows an error with the line of `source` that it is about."""
    try:
        yield
    except Failed:
        raise
    except CompileError as error:
        print(render(error, source), file=sys.stderr)
        raise Failed(error.message) from error
