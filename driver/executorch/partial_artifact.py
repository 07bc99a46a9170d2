"""The artifact of a model with ops on the CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from xdsl.dialects.builtin import ModuleOp, StringAttr

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import functions
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import Array, TensorType
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.executorch.host import Host, copied
from fxdsl.driver.executorch.partitions import Part
from fxdsl.driver.executorch.reports import merged_proof
from fxdsl.driver.executorch.split_methods import SplitMethod
from fxdsl.driver.io.calling_convention import Convention
from fxdsl.frontend.tensors import to_numpy, to_torch
from fxdsl.frontend.torch_internals import OpOverload
from fxdsl.targets.base import Binary, Runner, Target
from fxdsl.targets.pte.c_header import Signature


class PartialArtifact(Artifact):
    """Its `module` holds only the target's parts, with a function such as `forward.0` for each."""

    def __init__(
        self,
        target: Target,
        methods: Mapping[str, SplitMethod],
        conventions: Mapping[str, Convention],
    ) -> None:
        parts = {
            f"{name}.{index}": part.compiled
            for name, method in methods.items()
            for index, part in enumerate(method.plan.parts)
        }
        binary = _Program(target, methods)
        if binary.has_stock_kernels:
            binary.serialize(".pte")  # to refuse now what ExecuTorch cannot run
        super().__init__(target, _joined_module(parts), binary, conventions)
        self.details["proof"] = merged_proof(parts)

    def signature(self, method: str) -> Signature:
        return self.conventions[method].input_types, self.conventions[method].output_types

    def run_on(self, runner: Runner, inputs: Sequence[Array], method: str) -> list[Array]:
        check_inputs(inputs, self.conventions[method].input_types)
        return runner.run(inputs, method)


def _joined_module(parts: Mapping[str, Artifact]) -> ModuleOp:
    module = ModuleOp([])
    for name, part in parts.items():
        for function in functions(part.module.clone()):
            if not function.is_private:
                function.op.sym_name = StringAttr(name)
            function.op.detach()
            module.body.block.add_op(function.op)
    return module


@dataclass
class _Program(Binary):
    target: Target
    methods: Mapping[str, SplitMethod]

    @cached_property
    def data(self) -> bytes:
        from fxdsl.driver.executorch.emission import write_program  # ExecuTorch is slow to import

        return write_program(self.methods)

    @property
    def has_stock_kernels(self) -> bool:
        """Whether no op on the CPU needs a kernel that the user links in."""
        steps = (step for method in self.methods.values() for step in method.plan.steps)
        ops = (getattr(step, "target", None) for step in steps)
        return all(op.namespace == "aten" for op in ops if isinstance(op, OpOverload))

    def serialize(self, suffix: str) -> bytes:
        if suffix != ".pte":
            raise CompileError("a model with ops on the CPU can only be saved as a .pte file")
        return self.data

    def load(self) -> Runner:
        runner = self.target.load_program(self.data) if self.has_stock_kernels else None
        return runner or _EagerRunner(self.methods)

    def figures(self) -> Mapping[str, Any]:
        parts = [part for method in self.methods.values() for part in method.plan.parts]
        return {
            "partitions": len(parts),
            "delegates": [dict(part.compiled.binary.figures()) for part in parts],
            "cpu": [op for method in self.methods.values() for op in method.plan.left_behind()],
        }


class _EagerRunner(Runner):
    """Where the stock runtime lacks the backend or a kernel, PyTorch runs the CPU's ops."""

    def __init__(self, methods: Mapping[str, SplitMethod]) -> None:
        self.methods, states = methods, copied(*(method.state for method in methods.values()))
        self.hosts = {
            name: Host(method.plan.program, state, method.plan.steps, _run_part)
            for (name, method), state in zip(methods.items(), states)
        }

    def input_types(self, method: str | None = None) -> Sequence[TensorType]:
        return self.methods[method or next(iter(self.methods))].input_types

    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        return list(self.hosts[method or next(iter(self.hosts))].run_arrays(inputs))


def _run_part(part: Part, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [to_torch(array) for array in part.compiled.run_arrays([*map(to_numpy, operands)])]
