"""Weights that are tensor subclasses, as torchao's `quantize_()` makes them.

Export has already traced through the subclass, so the graph only takes plain tensors out of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fxdsl.frontend.operands import Opaque
from fxdsl.frontend.table import refuse_unless
from fxdsl.frontend.torch_internals import is_wrapper


def has_inner_tensors(tensor: torch.Tensor) -> bool:
    return is_wrapper(tensor) and hasattr(tensor, "__tensor_flatten__")


@dataclass(frozen=True)
class Wrapper(Opaque):
    tensor: torch.Tensor
    name: str
    load: Callable[[torch.Tensor, str], Any]
    """Imports an inner tensor under a name."""

    @property
    def refusal(self) -> str:
        kind = type(self.tensor).__name__
        return f"export kept this op on '{self.name}', a {kind}: pass program.run_decompositions()"

    def call(self, op: str, args: Sequence[Any], result_type: Callable[[], Any]) -> Any:
        refuse_unless(op == "export::access_subclass_inner_tensor.default", self.refusal)
        return self.load(getattr(self.tensor, args[0]), f"{self.name}.{args[0]}")
