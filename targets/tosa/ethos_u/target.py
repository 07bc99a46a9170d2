"""The `ethos-u55-*`, `ethos-u65-*` and `ethos-u85-*` targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import all_ops, methods
from fxdsl.dialects.types import Array
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.quantization.formats import IntegerFormats
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.base import Binary, Target
from fxdsl.targets.pte import Delegate, write_pte
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.ethos_u.folding import NORM_FOLDING
from fxdsl.targets.tosa.ethos_u.fusing import FUSE_FOR_VELA
from fxdsl.targets.tosa.ethos_u.limits import integer_check, operator_check
from fxdsl.targets.tosa.ethos_u.methods import CompiledMethod, compile_method
from fxdsl.targets.tosa.ethos_u.npus import Npu, npu_named
from fxdsl.targets.tosa.ethos_u.shaping import SHAPING
from fxdsl.targets.tosa.rules import RULES
from fxdsl.targets.tosa.target import TosaBinary, TosaTarget
from fxdsl.targets.tosa.writer import write


@dataclass
class EthosUBinary(TosaBinary):
    """No runtime for the NPU runs on a host, so `load` runs the TOSA that Vela was given."""

    npu: Npu
    compiled: Sequence[CompiledMethod]
    state: Mapping[str, Array]

    @property
    def delegate(self) -> Delegate:
        return self.compiled[0].method.delegate

    def serialize(self, suffix: str) -> bytes | memoryview:
        if suffix == ".tosa":
            return self.data
        return write_pte([method for method, _ in self.compiled], self.state)

    def figures(self) -> Mapping[str, Any]:
        """The first method's costs, and those of any others by name."""
        first, *others = self.compiled
        figures = {"system": self.npu.system, "memory_mode": self.npu.memory, **first.costs}
        return {"vela": figures} | {f"vela_{method.name}": costs for method, costs in others}


def _initial_state(module: ModuleOp) -> dict[str, Array]:
    state: dict[str, Array] = {}
    for op in all_ops(module):
        if op.kind is tosa.variable:
            state[op.attrs["name"]] = op.attrs["value"].array.copy()
        elif op.kind is tosa.variable_write:  # one that no method reads needs only a place
            value = op.inputs[0]
            state.setdefault(op.attrs["name"], np.zeros(value.shape, value.type.storage))
    return state


@dataclass(frozen=True)
class EthosUTarget(TosaTarget):
    npu: Npu

    suffixes = (".pte", ".tosa")
    integers = IntegerFormats(has_float=False, wide_sums=True)

    def before_quantization(self) -> Sequence[Pass]:
        return [Pass.of_rules(NORM_FOLDING)]

    def lowering_passes(self) -> Sequence[Pass]:
        *preparations, lowering = super().lowering_passes()
        checked = [integer_check(self.npu), lowering, operator_check(self.npu)]
        return [*preparations, *checked, FUSE_FOR_VELA]

    def emit(self, module: ModuleOp) -> Binary:
        file = write(module)
        compiled = [compile_method(function, file, self.npu) for function in methods(module)]
        return EthosUBinary(file, self.npu, compiled, _initial_state(module))


_RULES = RuleSet.of(RULES.name, SHAPING, RULES)


def make_target(name: str) -> Target:
    return EthosUTarget(name, _RULES, npu_named(name))


PASSES = [Pass.of_rules(NORM_FOLDING), Pass.of_rules(SHAPING), FUSE_FOR_VELA]
