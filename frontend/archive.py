"""Reading a `.pt2` file as data. `torch.export.load` would unpickle it and load its libraries."""

import io
import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.files import file_errors
from fxdsl.frontend.screening import screened
from fxdsl.frontend.serde import deserialized, dtype_numbered

_HOW_TO_SAVE = "write one with torch.export.save(torch.export.export(model, inputs), path)"

Reader = Callable[[str], bytes]


def load_program(path: str | os.PathLike[str]) -> ExportedProgram:
    """The program in a `.pt2` file, on the CPU. Nothing in the file is run."""
    with file_errors("read", Path(path)), open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            file.seek(0)
            problem = "is cut short" if file.read(2) == b"PK" else "is not a .pt2 file"
            raise CompileError(f"'{path}' {problem}: {_HOW_TO_SAVE}")
        try:
            with zipfile.ZipFile(file) as archive:
                return _load(archive)
        except CompileError as error:
            raise CompileError(f"cannot load '{path}': {error.message}") from None
        except Exception as error:  # the deserializer checks its input by failing on it
            reason = first_line(error.__cause__ or error)[:200]
            raise CompileError(f"'{path}' is damaged, or from another PyTorch: {reason}") from error


def _load(archive: zipfile.ZipFile) -> ExportedProgram:
    # All files stand in one folder, named as the archive was when it was saved.
    members = {name.partition("/")[2]: name for name in archive.namelist()}
    if "models/model.json" not in members:
        saved = "a state dict or a pickled model" if "data.pkl" in members else "no program"
        raise CompileError(f"it holds {saved}, but an exported program is needed: {_HOW_TO_SAVE}")

    def read(name: str) -> bytes:
        return archive.read(members[name])

    if read("archive_version") != b"0" or read("byteorder") != b"little":
        raise CompileError("this version of the .pt2 format is not supported")
    described = screened(json.loads(read("models/model.json")))
    weights, constants = (_tensors(read, kind, members) for kind in ("weights", "constants"))
    return deserialized(described, weights, constants, _example_inputs(read))


def _unpickled_tensors(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _example_inputs(read: Reader) -> Any:
    try:
        return _unpickled_tensors(read("data/sample_inputs/model.pt"))
    except Exception:  # there are none, or they are more than tensors: compiling needs none
        return None


def _tensors(read: Reader, kind: str, members: dict[str, str]) -> dict[str, torch.Tensor]:
    if (older := f"data/{kind}/model.pt") in members:
        return _unpickled_tensors(read(older))
    tensors, buffers = {}, {}
    for name, entry in json.loads(read(f"data/{kind}/model_{kind}_config.json"))["config"].items():
        if entry["use_pickle"]:
            advice = "load a file that you trust with torch.export.load, and pass the program"
            raise CompileError(f"'{name}' is a pickled object, which could run code: {advice}")
        meta, file = entry["tensor_meta"], entry["path_name"]
        shape, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
        dtype = dtype_numbered(meta["dtype"])
        if file not in buffers:  # tied weights share one
            buffers[file] = bytearray(read(f"data/{kind}/{file}"))
        if 0 in shape:
            tensor = torch.empty(shape, dtype=dtype)
        elif not buffers[file]:
            raise CompileError(f"'{name}' was saved without its data")
        else:
            flat = torch.frombuffer(buffers[file], dtype=dtype)
            tensor = flat.as_strided(shape, strides, meta["storage_offset"]["as_int"])
        tensors[name] = torch.nn.Parameter(tensor, False) if entry["is_param"] else tensor
    return tensors
