"""Where an FX node came from."""

import linecache
import re
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePath
from traceback import FrameSummary, walk_stack
from types import FrameType
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fxdsl.dialects.errors import Location
from fxdsl.frontend.torch_internals import OpOverload, unwrapped_op

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)', re.MULTILINE)
_FRAMEWORKS = frozenset({"torch", "torchao", "executorch"})
_GENERATED = "<eval_with_key>"
_OURS = str(PurePath(__file__).parent)
_MAX_NEIGHBOURS = 64


class NodeLocation(Location):
    """A location that knows its FX node. Rewrites hand it on to the ops that they build."""

    node: Node

    def cite(self, op: str) -> str:
        """`op` as the model's own call: a refusal must not name only an op that we made."""
        call = describe_call(self.node)
        return op if op == call or self.node.op == "placeholder" else f"{call}, as {op}"

    def __reduce__(self) -> Any:
        return Location, tuple(self)


def location_of_node(node: Node) -> NodeLocation:
    """The innermost line of the user's code that led to `node`, and the module that ran it."""
    traced = node if node.meta.get("stack_trace") else _nearest_traced(node)
    file, line = _users_frame(traced.meta.get("stack_trace") or "")
    modules = node.meta.get("nn_module_stack") or traced.meta.get("nn_module_stack")
    module = next(reversed(modules.values()))[0] if modules else ""
    location = NodeLocation(file, line, 0, module)
    location.node = node
    return location


def node_at(location: Location) -> Node | None:
    """The FX node behind an op's `source`."""
    return location.node if isinstance(location, NodeLocation) else None


def _nearest_traced(node: Node) -> Node:
    """Weights and the nodes that passes add have no stack trace, so a neighbour's stands in."""
    nodes = [node]
    for near in nodes:
        if near.meta.get("stack_trace"):
            return near
        if len(nodes) < _MAX_NEIGHBOURS:
            nodes += [n for n in (*near.users, *near.all_input_nodes) if n not in nodes]
    return node


def model_frames(caller: str) -> list[FrameSummary]:
    """The running frames of the model's own code, below the last frame of the file `caller`."""
    frames = []
    for frame, line in walk_stack(None):
        file = frame.f_code.co_filename
        if file == caller:
            break
        if file.startswith(_GENERATED):
            frames += reversed(_frames_behind(frame.f_locals.get("self"), file, line))
        elif _package_of(file) not in _FRAMEWORKS and not _is_made_by_exec(frame):
            frames.append(FrameSummary(file, line, frame.f_code.co_name))
    return frames[::-1]


def _is_made_by_exec(frame: FrameType) -> bool:
    return frame.f_code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"


def _frames_behind(module: Any, file: str, line: int) -> list[FrameSummary]:
    """The bodies of branches and loops run as generated code, whose nodes know their source."""
    name = linecache.getline(file, line).partition("=")[0].strip()
    nodes = module.graph.nodes if isinstance(module, GraphModule) else ()
    trace = next((node.meta.get("stack_trace") for node in nodes if node.name == name), None)
    return [FrameSummary(file, int(n), name) for file, n, name in _FRAME.findall(trace or "")]


@lru_cache(maxsize=4096)
def _users_frame(stack_trace: str) -> tuple[str, int]:
    """An installed library counts as the user's code where it defines the running module."""
    frames = [(file, int(line), name) for file, line, name in _FRAME.findall(stack_trace)]
    found, owner = frames[-1][:2] if frames else ("", 0), ""
    for file, line, name in frames:
        package = _package_of(file)
        if package not in _FRAMEWORKS and (name == "forward" or package in ("", owner)):
            found, owner = (file, line), package
    return found


@lru_cache(maxsize=1024)
def _package_of(file: str) -> str:
    """The installed package that holds `file`, or nothing. Generated code counts as PyTorch's."""
    if file.startswith((_GENERATED, "<frozen ", _OURS)):
        return "torch"
    # By name, not by this process's torch: a program may have been exported elsewhere.
    parts = pairwise(PurePath(file).parts)
    return next((b for a, b in parts if a in ("site-packages", "dist-packages")), "")


def describe_call(node: Node) -> str:
    """The op that `node` calls, with its operand and result types."""
    op = unwrapped_op(node.target)
    name = op if isinstance(op, OpOverload) else getattr(op, "__name__", op)
    operands = (n.meta.get("val") for n in node.all_input_nodes if n.op != "get_attr")
    return f"{name}({', '.join(map(_describe, operands))}) -> {_describe(node.meta.get('val'))}"


def _describe(example: Any) -> str:
    if isinstance(example, list | tuple):
        return f"({', '.join(map(_describe, example))})"
    if not isinstance(example, torch.Tensor):
        return type(example).__name__
    return f"{str(example.dtype).removeprefix('torch.')}{list(example.shape)}"
