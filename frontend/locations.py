"""Where an FX node came from."""

import re
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePath

from torch.fx import Node

from fxdsl.dialects.errors import Location

_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_FRAMEWORKS = frozenset({"torch", "torchao", "executorch"})


def location_of_node(node: Node) -> Location:
    """The innermost line of the user's code that led to `node`, and the module that ran it."""
    file, line = _users_frame(node.meta.get("stack_trace") or "")
    modules = node.meta.get("nn_module_stack")
    module = next(reversed(modules.values()))[0] if modules else ""
    return Location(file, line, 0, module)


@lru_cache(maxsize=4096)
def _users_frame(stack_trace: str) -> tuple[str, int]:
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack_trace)]
    users = [frame for frame in frames if not _is_framework(frame[0])]
    return (users or frames or [("", 0)])[-1]


@lru_cache(maxsize=1024)
def _is_framework(file: str) -> bool:
    # By name, not by this process's torch: a program may have been exported elsewhere.
    parts = PurePath(file).parts
    installed = (b for a, b in pairwise(parts) if a in ("site-packages", "dist-packages"))
    return file.startswith("<eval_with_key>") or not _FRAMEWORKS.isdisjoint(installed)
