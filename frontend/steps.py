"""An FX graph as one flat list of steps, without the wrappers for grad mode and autocast."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fxdsl.frontend.observers import FROZEN_OBSERVERS
from fxdsl.frontend.torch_internals import OpOverload, schema_of, unwrapped_op

_SET_GRAD = torch.ops.higher_order.wrap_with_set_grad_enabled
_AUTOCAST = torch.ops.higher_order.wrap_with_autocast


@dataclass(eq=False, slots=True)
class Step:
    """One call. Its arguments name steps' nodes and the graph's own placeholders, or are data."""

    node: Node
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Node]
    autocast: torch.dtype | None

    @property
    def is_mutable(self) -> bool:
        schema = schema_of(self.op) if isinstance(self.op, OpOverload) else None
        return bool(schema and schema.is_mutable and schema.name not in FROZEN_OBSERVERS)


class FlatGraph:
    """The steps of a graph that its outputs or its in-place ops depend on, in order."""

    def __init__(self, module: GraphModule) -> None:
        self.placeholders = list(module.graph.find_nodes(op="placeholder"))
        self._steps: list[Step] = []
        self.outputs = self._inline(module, self.placeholders, None)
        self.steps = self._live_steps()

    def _inline(self, module: GraphModule, arguments: Any, autocast: torch.dtype | None) -> Any:
        same: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments))
        for node in module.graph.nodes:
            if node.op == "placeholder":
                continue
            if node.op == "get_attr":
                same[node] = operator.attrgetter(str(node.target))(module)
                continue
            args, kwargs, inputs = node.args, node.kwargs, node.all_input_nodes
            if any(same.get(n, n) is not n for n in inputs):
                args, kwargs = map_arg((args, kwargs), lambda n: same.get(n, n))  # pyright: ignore
                inputs = nodes_in((args, kwargs))
            if node.op == "output":
                return args[0]
            if node.target is _SET_GRAD:
                same[node] = self._inline(args[1], args[2:], autocast)
            elif node.target is _AUTOCAST:
                device, dtype, enabled, _, body, *operands = args
                inner = (dtype or torch.get_autocast_dtype(device)) if enabled else None
                same[node] = self._inline(body, operands, inner if device == "cpu" else autocast)
            elif node.target is operator.getitem and not isinstance(args[0], Node):
                same[node] = args[0][args[1]]
            else:
                op = unwrapped_op(node.target)
                self._steps.append(Step(node, op, args, kwargs, inputs, autocast))
        return ()

    def _live_steps(self) -> list[Step]:
        needed, live = set(nodes_in(self.outputs)), []
        for step in reversed(self._steps):
            if step.node in needed or step.is_mutable:
                needed.update(step.inputs)
                live.append(step)
        return live[::-1]

    def bodies(self) -> Iterator["FlatGraph"]:
        """The branches and loop bodies that the steps call."""
        for step in self.steps:
            if not isinstance(step.op, OpOverload):
                yield from (FlatGraph(arg) for arg in step.args if isinstance(arg, GraphModule))


def nodes_in(arguments: Any) -> list[Node]:
    nodes: list[Node] = []
    map_arg(arguments, nodes.append)
    return nodes
