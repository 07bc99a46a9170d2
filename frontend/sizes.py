"""The types of FX values."""

from collections.abc import Mapping
from typing import Any

import torch

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import tensor
from fxdsl.frontend.tensors import to_dtype


class Sizes:
    def __init__(self, program: Any = None, sizes: Mapping[str, int] | None = None) -> None:
        pass

    def type_of(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self.type_of(item) for item in example]
        if not isinstance(example, torch.Tensor):
            return None
        if not all(isinstance(size, int) for size in example.shape):
            raise CompileError("dynamic shapes are not supported")
        return tensor(example.shape, to_dtype(example.dtype))
