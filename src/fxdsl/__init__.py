"""An MLIR-style compiler from PyTorch to Arm TOSA, Ethos-U and Qualcomm QNN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fxdsl.driver.dialects import register_target_dialects

if TYPE_CHECKING:
    from fxdsl.dialects.errors import CompileError as CompileError
    from fxdsl.driver.artifact import Artifact as Artifact
    from fxdsl.driver.compile import compile as compile
    from fxdsl.driver.executorch.partitioner import Partitioner as Partitioner
    from fxdsl.driver.judging import judge as judge
    from fxdsl.driver.pipeline import run_pipeline as run_pipeline
    from fxdsl.frontend.importer import import_program as import_program
    from fxdsl.frontend.ops import nms as nms
    from fxdsl.frontend.torch_module import to_torch as to_torch
    from fxdsl.frontend.table import imports as imports

# Each name is imported on first use, so that working on IR never waits for torch.
_HOMES = {
    "Artifact": "driver.artifact",
    "CompileError": "dialects.errors",
    "Partitioner": "driver.executorch.partitioner",
    "compile": "driver.compile",
    "import_program": "frontend.importer",
    "imports": "frontend.table",
    "judge": "driver.judging",
    "nms": "frontend.ops",
    "run_pipeline": "driver.pipeline",
    "to_torch": "frontend.torch_module",
}

register_target_dialects()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fxdsl' has no attribute '{name}'")
    return getattr(import_module(f"fxdsl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
