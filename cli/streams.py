"""IR on the command line: `-` stands for standard input or output."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from xdsl.dialects.builtin import ModuleOp

from fxdsl.cli.diagnostics import render
from fxdsl.cli.entry import Failed
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import atomic_file, file_errors
from fxdsl.dialects.text import storage


def read_ir(path: str, split: bool = False) -> list[storage.Source]:
    if path != "-":
        return storage.read_file(path, split)
    if sys.stdin.isatty():
        raise CompileError("there is no input: name a file, or pipe IR to this command")
    return storage.read_sources(sys.stdin.buffer, "<stdin>", split=split)


def write_ir(
    module: ModuleOp, path: str, weights: bool = True, locations: bool = True, generic: bool = False
) -> None:
    if path == "-":
        write_parts([(module, weights)], path, locations, generic)
    else:
        storage.save_module(module, path, weights=weights, locations=locations, generic=generic)


def write_parts(
    parts: Sequence[tuple[ModuleOp, bool]], path: str, locations: bool = True, generic: bool = False
) -> None:
    """Writes modules one after another, each followed by its weights if its flag says so."""
    with _standard_output() if path == "-" else atomic_file(path) as stream:
        is_kept = not stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)  # no terminal or null device
        for index, (module, weights) in enumerate(parts):
            stream.write(storage.SEPARATOR if index else b"")
            storage.write_stream(module, stream, weights and is_kept, locations, generic)


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    # Under `python -u`, sys.stdout.buffer is a raw file, which may take only part of a write.
    with (
        file_errors("write", "to standard output"),
        open(sys.stdout.fileno(), "wb", closefd=False) as stream,
    ):
        yield stream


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
