"""The graph by PyTorch module: one small drawing per module, in which its submodules are boxes.

Graphviz gets only sizes and edges. So repeated layers are laid out once, and no name of the
user's is ever read as markup.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pygraphviz

from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import DTYPE_NAMES

_MOST_BOXES = 120
_CHARACTER, _BOX_HEIGHT, _POINTS_PER_INCH = 7.3, 38, 72
_LONGEST_LABEL = 44


@dataclass(eq=False)
class Scope:
    """A module: its own ops and its submodules, in the order in which they first run."""

    name: str
    path: str
    members: "dict[Any, TensorOp | Scope]" = field(default_factory=dict)

    def ops(self) -> Iterator[TensorOp]:
        for member in self.members.values():
            yield from member.ops() if isinstance(member, Scope) else (member,)


def _tree(function: Function) -> Scope:
    root = Scope(f"@{function.name}", "")
    for op in function.ops:
        if op.kind.is_constant:
            continue
        scope: Any = root
        for name in filter(None, op.source.module.split(".")):
            path = f"{scope.path}.{name}".removeprefix(".")
            scope = scope.members.get(name) or scope.members.setdefault(name, Scope(name, path))
        scope.members[op] = op
    return _tidied(root)


def _tidied(scope: Scope) -> Scope:
    """Without levels that hold one thing, and with a crowded level split into runs."""
    members = [_tidied(m) if isinstance(m, Scope) else m for m in scope.members.values()]
    if len(members) == 1 and isinstance(only := members[0], Scope):
        return Scope(f"{scope.name}.{only.name}", only.path, only.members)
    members = [
        next(m.ops()) if isinstance(m, Scope) and len(m.members) == 1 else m for m in members
    ]
    while len(members) > _MOST_BOXES:
        starts = range(0, len(members), _MOST_BOXES // 2)
        runs = [dict(enumerate(members[start : start + starts.step])) for start in starts]
        members = [Scope(f"part {n}", scope.path, run) for n, run in enumerate(runs, 1)]
    return Scope(scope.name, scope.path, dict(enumerate(members)))


def draw(functions: Sequence[Function], line_of: Mapping[TensorOp, int]) -> list[dict[str, Any]]:
    """All views. A box names the line of its op, or the view that it opens."""
    pending: list[tuple[Scope, int | None]] = [(_tree(function), None) for function in functions]
    views = []
    for index, (scope, parent) in enumerate(pending):
        boxes: list[dict[str, Any]] = []
        box_of: dict[TensorOp, int] = {}
        for member in scope.members.values():
            if isinstance(member, Scope):
                ops = list(member.ops())
                boxes.append(_box("module", member.name, f"{len(ops)} ops", view=len(pending)))
                pending.append((member, index))
            else:
                ops, name = [member], member.source.module.removeprefix(scope.path).lstrip(".")
                label = f"{name}: {member.name}" if name else member.name
                boxes.append(_box("op", label, _types(member.outputs), line=line_of[member]))
            box_of |= dict.fromkeys(ops, len(boxes) - 1)
        edges = _connect(boxes, box_of)
        widths = tuple(max(map(len, box["label"])) for box in boxes)
        view = {"name": scope.name, "path": scope.path, "parent": parent, "boxes": boxes}
        views.append(view | {"layout": _layout(widths, edges)})
    return views


def _box(kind: str, *label: str, **link: int) -> dict[str, Any]:
    cut = [text if len(text) <= _LONGEST_LABEL else "…" + text[-_LONGEST_LABEL:] for text in label]
    return {"kind": kind, "label": cut, **link}


def _types(values: Sequence[Value]) -> str:
    return ", ".join(
        "x".join([*map(str, value.shape), DTYPE_NAMES[value.type.storage]]) for value in values
    )


def _connect(boxes: list[dict[str, Any]], box_of: Mapping[TensorOp, int]) -> tuple[Any, ...]:
    """The edges between boxes. A value from or for the outside gets a box of its own."""
    ports: dict[Value, int] = {}

    def port(value: Value, label: str) -> int:
        if value not in ports:
            ports[value] = len(boxes)
            boxes.append(_box("port", label, _types([value])))
        return ports[value]

    edges = []
    for op, box in box_of.items():
        for value in op.inputs:
            if value.constant is None:
                is_inside = value.kind is not None and value.producer in box_of
                edges.append((box_of[value.producer] if is_inside else port(value, "in"), box))
        leaving = [v for v in op.outputs if any(user not in box_of for user in v.users)]
        edges += [(box, port(value, "out")) for value in leaving]
    return tuple(edge for edge in dict.fromkeys(edges) if edge[0] != edge[1])


@lru_cache(maxsize=512)
def _layout(widths: Sequence[int], edges: Sequence[tuple[int, int]]) -> dict[str, Any]:
    graph = pygraphviz.AGraph(directed=True, nodesep=0.25, ranksep=0.3, nslimit=4, concentrate=True)
    sizes = [(round(width * _CHARACTER) + 20, _BOX_HEIGHT) for width in widths]
    for index, size in enumerate(sizes):
        width, height = (points / _POINTS_PER_INCH for points in size)
        graph.add_node(index, label="", shape="box", fixedsize=True, width=width, height=height)
    graph.add_edges_from(edges, arrowhead="none")
    drawn = json.loads(graph.draw(format="json", prog="dot") or "")
    _, _, width, height = map(float, drawn["bb"].split(","))
    centers = {int(node["name"]): node["pos"].split(",") for node in drawn.get("objects", ())}
    strokes = [step for edge in drawn.get("edges", ()) for step in edge.get("_draw_", ())]
    return {
        "size": [width, height],
        "boxes": [
            [float(centers[index][0]), round(height - float(centers[index][1]), 1), *size]
            for index, size in enumerate(sizes)
        ],
        "curves": [
            [[round(x), round(height - y)] for x, y in step["points"]]
            for step in strokes
            if step["op"] == "b"
        ],
    }
