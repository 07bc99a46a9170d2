"""IR in files and pipes: text, and the large constants that it names.

A file has its weights in a safetensors file beside it. A pipe has the same bytes after the text,
as hexadecimal comments, so that it stays text for every other tool. The generic form holds them
as MLIR's resources.
"""

import binascii
import io
import mmap
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.files import PathLike, atomic_file, file_errors, is_stream
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.literals import inline_data, quote, unquote
from fxdsl.dialects.registry import DECODERS
from fxdsl.dialects.text import resources
from fxdsl.dialects.text import weights as safetensors
from fxdsl.dialects.text.generic import generic_form
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.printer import ModulePrinter
from fxdsl.dialects.types import Array

FORMAT_VERSION = "1"
SEPARATOR = b"// -----\n"
_HEADER = re.compile(
    r"^[ \t]*// fxdsl-ir (?P<version>\w+)"
    r"(?P<weights> weights (?:below|"
    r'(?P<file>"(?:[^"\\\n]|\\[0-9A-F]{2})*") checksum (?P<sum>\w+)))?'
    r"(?P<rest>.*)",
    re.MULTILINE,
)
_NAMED = re.compile(r"^[^/\n]*(?:weights|dense_resource)<", re.M)
_SEPARATOR = re.compile(r"\s*// -{5,}\s*")
_DATA, _BYTES_PER_LINE = "//= ", 1 << 16


@dataclass(frozen=True)
class Source:
    """The text of one module, with what it takes to find its weights."""

    text: str
    name: str
    path: Path | None = None
    first_line: int = 1
    attached: bytes | bytearray = b""
    blobs: Mapping[str, bytes] = field(default_factory=dict)

    def parse(self) -> ModuleOp:
        return parse_module(self.text, self.name, self._weights(), self.first_line, self.blobs)

    @property
    def lacks_weights(self) -> bool:
        """Whether the text names weights that it came without, as a test's often does."""
        header = _HEADER.search(self.text)
        has_data = self.blobs or (header and header["weights"])
        return not has_data and bool(_NAMED.search(self.text))

    def _weights(self) -> Mapping[str, Array] | None:
        if (header := _HEADER.search(self.text)) is None:
            return None
        line = self.first_line + self.text.count("\n", 0, header.start())
        try:
            _check_version(header["version"], "the IR")
            if header["rest"].strip():
                raise CompileError('expected // fxdsl-ir 1 weights "FILE" checksum HEX')
            if header["file"]:
                return self._map(unquote(header["file"]), header["sum"])
            return _decode(self.attached, "the data after the IR") if header["weights"] else None
        except CompileError as error:
            raise CompileError(error.message, Location(self.name, line, 1)) from None

    def _map(self, name: str, checksum: str) -> Mapping[str, Array]:
        text_file = self.path or Path("-")
        folders = (text_file.parent, _real(text_file).parent)  # these differ for a link
        path = next((f / name for f in folders if os.path.exists(f / name)), folders[0] / name)
        with file_errors("read the weights file", path):
            plain = Path(name).name == name and "\0" not in name
            if not plain or _real(path).parent not in map(_real, folders):
                raise CompileError(f"the weights file {quote(name)} must be in the IR's own folder")
            if not path.is_file():
                raise CompileError(f"the weights file {path} is missing: keep it beside the IR")
            with path.open("rb") as file:
                size = path.stat().st_size
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        return _decode(data, str(path), checksum)


class BinarySource(Source):
    """A file of one of the `DECODERS`. It has no text."""

    def parse(self) -> ModuleOp:
        return DECODERS[Path(self.name).suffix.lower()](bytes(self.attached), self.name)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _check_version(version: str | None, what: str) -> None:
    if version != FORMAT_VERSION:
        message = f"{what} has format version {version}, but this fxdsl reads {FORMAT_VERSION}"
        raise CompileError(f"{message}: import the model again")


def _decode(data: object, name: str, checksum: str | None = None) -> Mapping[str, Array]:
    arrays, metadata = safetensors.decode(data, name)
    if checksum not in (None, metadata.get("checksum")):
        raise CompileError(f"{name} holds the weights of other IR: save or copy the two together")
    _check_version(metadata.get("fxdsl-weights"), name)
    return arrays


def read_sources(
    stream: BinaryIO, name: str, path: Path | None = None, split: bool = False
) -> list[Source]:
    """The module in a stream or, with `split`, those between its `// -----` lines."""
    sources, text, attached, blobs, first_line = [], [], bytearray(), None, 1
    try:
        with io.TextIOWrapper(stream, "utf-8-sig") as lines:
            for number, line in enumerate(chain(lines, [None]), 1):
                if line is None or (split and _SEPARATOR.fullmatch(line)):
                    whole = "".join(text)
                    sources.append(Source(whole, name, path, first_line, attached, blobs or {}))
                    text, attached, blobs, first_line = [], bytearray(), None, number + 1
                elif line.startswith(_DATA):
                    attached += _from_hexadecimal(line[len(_DATA) :], Location(name, number))
                elif blobs is not None or line.startswith(resources.START):
                    # Decoded line by line, so that the hexadecimal text is never held whole.
                    blobs = {} if blobs is None else blobs
                    text.append(_take_blobs(line, blobs, Location(name, number)))
                else:
                    text.append(line)
    except UnicodeDecodeError:
        raise CompileError(f"{name} is not IR: expected text in UTF-8") from None
    return sources


def _take_blobs(line: str, blobs: dict[str, bytes], place: Location) -> str:
    try:
        return resources.take_blobs(line, blobs)
    except CompileError as error:
        raise CompileError(error.message, place) from None


def _from_hexadecimal(digits: str, place: Location) -> bytes:
    try:
        return binascii.a2b_hex(digits.strip())
    except ValueError:
        raise CompileError("the data after the IR is cut short or damaged", place) from None


def read_file(path: PathLike, split: bool = False) -> list[Source]:
    with file_errors("read", path), open(path, "rb") as file:
        if Path(path).suffix.lower() in DECODERS:
            return [BinarySource("", str(path), attached=file.read())]
        return read_sources(file, str(path), Path(path), split)


def load_module(path: PathLike) -> ModuleOp:
    """Reads IR text and maps its weights file into memory, or reads a `.tosa` file."""
    return read_file(path)[0].parse()


def weights_path(path: PathLike) -> Path:
    """Not `model.safetensors`, which is what checkpoints are called."""
    return Path(f"{_real(Path(path))}.safetensors")


def save_module(
    module: ModuleOp,
    path: PathLike,
    preamble: str = "",
    weights: bool = True,
    locations: bool = True,
    generic: bool = False,
) -> None:
    """Writes `preamble` and the IR to `path`, and its large constants beside it.

    With `generic`, it is one file in MLIR's generic form.
    """
    if generic or is_stream(path):
        with atomic_file(path) as stream:
            stream.write(preamble.encode())
            return write_stream(module, stream, weights, locations, generic)
    printer = ModulePrinter(locations)
    text, header = printer.text_of(module), f"// fxdsl-ir {FORMAT_VERSION}"
    with ExitStack() as files:
        file = files.enter_context(atomic_file(path))
        if weights and printer.weights:
            beside = weights_path(path)
            checksum = _write_weights(files.enter_context(atomic_file(beside)), printer.weights)
            header += f" weights {quote(beside.name)} checksum {checksum}"
        file.write(f"{preamble}{header}\n{text}".encode())
        file.flush()  # a full disk shows here, before either file takes its place


def _write_weights(file: BinaryIO, weights: Mapping[str, Constant]) -> str:
    def header(checksum: int) -> bytes:
        metadata = {"fxdsl-weights": FORMAT_VERSION, "checksum": f"{checksum:08x}"}
        return safetensors.encode_header(weights, metadata)

    file.write(header(0))
    checksum = zlib.crc32(header(0))
    for data in safetensors.encode_data(weights):
        file.write(data)
        checksum = zlib.crc32(data, checksum)
    file.seek(0)
    file.write(header(checksum))
    return f"{checksum:08x}"


def write_stream(
    module: ModuleOp,
    stream: BinaryIO,
    weights: bool = True,
    locations: bool = True,
    generic: bool = False,
) -> None:
    """Writes the IR and, unless told otherwise, its large constants after it."""
    if generic:
        return _write_generic(module, stream, weights, locations)
    printer = ModulePrinter(locations)
    text, weights = printer.text_of(module), weights and bool(printer.weights)
    stream.write(f"// fxdsl-ir {FORMAT_VERSION}{' weights below' * weights}\n{text}".encode())
    if weights:
        header = safetensors.encode_header(printer.weights, {"fxdsl-weights": FORMAT_VERSION})
        for data in chain([header], safetensors.encode_data(printer.weights)):
            for start in range(0, len(data), _BYTES_PER_LINE):
                # In upper case, no op's name can be found in it.
                digits = binascii.b2a_hex(data[start : start + _BYTES_PER_LINE]).upper()
                stream.write(b"".join((_DATA.encode(), digits, b"\n")))


def _write_generic(module: ModuleOp, stream: BinaryIO, weights: bool, locations: bool) -> None:
    printer = generic_form(op.name for op in all_ops(module)).printer(module, weights, locations)
    stream.write(f"// fxdsl-ir {FORMAT_VERSION}\n{printer.text()}".encode())
    # The few small ones are not weights: they are resources to keep all their bits.
    blobs = {k: c for k, c in printer.resources.items() if weights or inline_data(c) is not None}
    if blobs:
        resources.write_blobs(blobs, stream)
