"""Keeping the weights that quantization computes, without needing memory for all of them."""

import gc
import tempfile
import weakref
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import torch
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.constants import LARGE, Constant
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.types import Array

MOST_RESIDENT_BYTES = 1 << 30

_resident: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def kept(array: Array) -> Array:
    """`array`, or from `MOST_RESIDENT_BYTES` on, a copy in a temporary file that is mapped.

    The system caches such a file while it has the memory, and reads it again when it has not.
    """
    if array.size < LARGE:
        return array
    if sum(other.nbytes for other in _resident.values()) + array.nbytes > MOST_RESIDENT_BYTES:
        with suppress(OSError):  # without room on the disk, memory may still do
            return _mapped(array)
    _resident[id(array)] = array
    return array


def _mapped(array: Array) -> Array:
    with tempfile.NamedTemporaryFile(prefix="fxdsl-") as file:
        file.write(np.ascontiguousarray(array).view(np.uint8).data)
        file.flush()
        # NumPy's own mapping would hold a file descriptor for each weight.
        mapped = torch.from_file(file.name, shared=False, size=array.nbytes, dtype=torch.uint8)
    return mapped.numpy().view(array.dtype).reshape(array.shape)


def keep_weights(module: ModuleOp) -> None:
    """Computes each lazy constant once, or else every sample would."""
    computed: dict[Constant, Constant] = {}
    for op in all_ops(module):
        if op.kind.is_constant and (lazy := op.attrs["value"]).held is None:
            if lazy not in computed:
                computed[lazy] = Constant(kept(lazy.array), lazy.name)
            op.attrs = {**op.attrs, "value": computed[lazy]}
    if sum(lazy.size for lazy in computed) > MOST_RESIDENT_BYTES:
        computed.clear()
        gc.collect()  # erased ops still refer to the weights that these replace
