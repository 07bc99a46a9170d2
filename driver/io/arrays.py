"""Inputs, samples and outputs in `.npz` and `.npy` files, which are never unpickled."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import atomic_file, file_errors
from fxdsl.dialects.types import BF16, F32, Array, TensorType

SUFFIXES = (".npz", ".npy")


def read_arrays(paths: Sequence[str]) -> dict[str, Array]:
    """The arrays of one `.npz` file by their names, or those of several files by position."""
    files = [_read(path) for path in paths]
    if len(files) == 1:
        return files[0]
    return {f"arr_{i}": a for i, a in enumerate(a for file in files for a in file.values())}


def _read(path: str) -> dict[str, Array]:
    try:
        with file_errors("read", path), open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {name: _native(array) for name, array in arrays.items()}
    except (ValueError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error):
        message = f"{path} is not a whole .npy or .npz file of numbers"
        raise CompileError(f"{message}: write it with numpy.save or numpy.savez") from None


def _native(array: Array) -> Array:
    if array.dtype == np.dtype("V2"):  # how NumPy stores bfloat16, for which it has no code
        return array.view(BF16)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def in_order(arrays: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
    """The arrays by name if they are called as the inputs are, and else as they stand."""
    if set(arrays) == set(names) and len(arrays) == len(names):
        return [arrays[name] for name in names]
    if len(arrays) == len(names):
        for given, name in zip(arrays, names):
            if given != name and given in names:
                message = f"the array '{given}' stands in the place of input '{name}'"
                raise CompileError(f"{message}: name the arrays {', '.join(names)}")
    return list(arrays.values())


def samples(arrays: Sequence[Array], types: Sequence[TensorType]) -> list[tuple[Array, ...]]:
    """The input tuples in `arrays`, which are stacked or joined along their first axes."""
    if len(arrays) != len(types):
        counts = f"takes {len(types)} input(s), but the calibration has {len(arrays)} array(s)"
        raise CompileError(f"the model {counts}")
    columns = [_column(index, *pair) for index, pair in enumerate(zip(arrays, types))]
    if len(counts := {len(column) for column in columns}) > 1:
        raise CompileError(f"the calibration arrays hold unequal numbers of samples: {counts}")
    return [tuple(map(np.asarray, sample)) for sample in zip(*columns)]


def _column(index: int, array: Array, type_: TensorType) -> Array:
    shape = type_.shape
    stacked = array.shape[1:] == shape
    joined = array.ndim == len(shape) and array.shape[1:] == shape[1:]
    if not (stacked or joined) or not array.size or array.size % type_.size:
        expected = f"samples of shape {list(shape)} along its first axis"
        raise CompileError(
            f"calibration array {index} must hold {expected}, but has shape {list(array.shape)}"
        )
    return array.reshape(-1, *shape)


def write_arrays(path: str, arrays: Sequence[Array]) -> None:
    """Saves bfloat16 as float32, which every reader knows."""
    arrays = [array.astype(F32) if array.dtype == BF16 else array for array in arrays]
    with atomic_file(path) as file:
        if Path(path).suffix.lower() == ".npz":
            np.savez(file, *arrays)
        elif len(arrays) == 1:
            np.save(file, arrays[0])
        else:
            raise CompileError(f"{path} cannot hold {len(arrays)} outputs: name a .npz file")
