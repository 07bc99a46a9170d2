"""Writing files so that a failure or an interrupt leaves what was there before."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fxdsl.dialects.errors import CompileError

PathLike = str | os.PathLike[str]


@contextmanager
def file_errors(action: str, path: PathLike) -> Iterator[None]:
    """Turns the system's refusal into ours: "cannot `action` `path`: reason"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CompileError(f"cannot {action} {path}: {error.strerror or error}") from None


def is_stream(path: PathLike) -> bool:
    """Whether `path` is such as a device or a pipe, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


def check_writable(path: PathLike) -> None:
    """Refuses, before any long work, a path that `atomic_file` would."""
    folder = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):
        raise CompileError(f"cannot write {path}: it is a folder")
    if not is_stream(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise CompileError(f"cannot write {path}: there is no writable folder {folder}")


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only when the block ends well."""
    with file_errors("write", path):
        if is_stream(path):
            with open(path, "wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        partial = final.with_name(f".fxdsl-{secrets.token_hex(6)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            if final.exists():
                shutil.copymode(final, partial)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: PathLike, data: bytes | bytearray | memoryview | str) -> None:
    with atomic_file(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)
