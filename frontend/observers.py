"""The observers of quantization-aware training, which must be frozen: scales are constants."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx import Node

from fxdsl.dialects.errors import CompileError
from fxdsl.frontend.torch_internals import OpOverload, schema_of, unwrapped_op

FROZEN_OBSERVERS = frozenset(
    {
        "aten::fused_moving_avg_obs_fake_quant",
        "aten::_fused_moving_avg_obs_fq_helper",
        "aten::_fused_moving_avg_obs_fq_helper_functional",
    }
)
"""By their schemas these write the observer's buffers. Their entry refuses them if they do."""

ADVICE_TO_FREEZE = (
    "an observer still updates its range: freeze it with "
    "model.apply(torch.ao.quantization.disable_observer), or torchao's for a PT2E model"
)

_SWITCHES = ("observer_enabled", "static_enabled", "fake_quant_enabled")


def is_observer_buffer(output: Any) -> bool:
    """Whether this result of a functionalized graph is a frozen observer's unchanged buffer."""
    if not isinstance(output, Node) or output.target is not operator.getitem:
        return False
    op = unwrapped_op(output.all_input_nodes[0].target)
    return (
        isinstance(op, OpOverload)
        and schema_of(op).name in FROZEN_OBSERVERS
        and bool(output.args[1])
    )


@contextmanager
def switches_as_numbers(model: torch.nn.Module) -> Iterator[None]:
    """`FakeQuantize` branches on its buffers, which export cannot do. Lists hide them meanwhile."""
    hidden = []
    try:
        for path, module in model.named_modules():
            kind = type(module).__name__
            if "FakeQuantize" not in kind or kind.startswith("Fused"):
                continue
            buffers = dict(module.named_buffers(recurse=False))
            switches = {name: buffers[name].tolist() for name in _SWITCHES if name in buffers}
            if switches.get("static_enabled", switches.get("observer_enabled")) == [1]:
                raise CompileError(f"'{path}': {ADVICE_TO_FREEZE}")
            vars(module).update(switches)
            hidden += [(module, name) for name in switches]
        yield
    finally:
        for module, name in hidden:
            del vars(module)[name]
