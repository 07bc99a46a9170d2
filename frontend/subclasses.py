"""Weights that are tensor subclasses, as torchao's `quantize_()` makes them.

Export has already traced through the subclass, so the graph only takes plain tensors out of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fxdsl.frontend.table import refuse_unless
from fxdsl.frontend.torch_internals import OpOverload, is_wrapper, qualified_name


def has_inner_tensors(tensor: torch.Tensor) -> bool:
    return is_wrapper(tensor) and hasattr(tensor, "__tensor_flatten__")


@dataclass(frozen=True)
class Wrapper:
    tensor: torch.Tensor
    name: str
    load: Callable[[torch.Tensor, str], Any]
    """Imports an inner tensor under a name."""

    def call(self, op: OpOverload, *args: Any) -> Any:
        refuse_unless(
            qualified_name(op) == "export::access_subclass_inner_tensor.default",
            f"'{self.name}' is a {type(self.tensor).__name__}, on which export kept this op: "
            "pass program.run_decompositions()",
        )
        return self.load(getattr(self.tensor, args[0]), f"{self.name}.{args[0]}")
