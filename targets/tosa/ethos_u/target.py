"""The `ethos-u55-*`, `ethos-u65-*` and `ethos-u85-*` targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import function_named
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.targets.base import Binary, Target
from fxdsl.targets.pte import Delegate
from fxdsl.targets.tosa.ethos_u.costs import describe_costs
from fxdsl.targets.tosa.ethos_u.folding import NORM_FOLDING
from fxdsl.targets.tosa.ethos_u.fusing import FUSE_FOR_VELA
from fxdsl.targets.tosa.ethos_u.limits import (
    QUANTIZE_UNUSED_INPUTS,
    has_form,
    integer_check,
    operator_check,
)
from fxdsl.targets.tosa.ethos_u.lowering import FASTER
from fxdsl.targets.tosa.ethos_u.npus import Npu, npu_named
from fxdsl.targets.tosa.ethos_u.payload import write_payload
from fxdsl.targets.tosa.ethos_u.shaping import HEADS, WINDOWS
from fxdsl.targets.tosa.ethos_u.vela import run_vela
from fxdsl.targets.tosa.methods import graphs
from fxdsl.targets.tosa.rules import RULES
from fxdsl.targets.tosa.target import TosaBinary, TosaTarget
from fxdsl.targets.tosa.writer import write

_RULES = RuleSet.of(RULES.name, FASTER, RULES)


@dataclass(frozen=True)
class EthosUTarget(TosaTarget):
    """No runtime for the NPU runs on a host, so an artifact runs the TOSA that Vela was given."""

    npu: Npu

    suffixes = (".pte", ".tosa")
    backend = "EthosUBackend"
    integers = IntegerFormats(has_float=False, wide_sums=True)

    def before_quantization(self) -> Sequence[Pass]:
        return [Pass.of_rules(NORM_FOLDING)]

    def lowering_passes(self) -> Sequence[Pass]:
        *preparations, lowering = super().lowering_passes()
        shaping = (WINDOWS, HEADS) if self.npu.is_u85 else (WINDOWS,)
        checked = [
            QUANTIZE_UNUSED_INPUTS,
            integer_check(self.npu),
            lowering,
            operator_check(self.npu),
        ]
        return [*preparations, *map(Pass.of_rules, shaping), *checked, FUSE_FOR_VELA]

    def emit(self, module: ModuleOp) -> Binary:
        """The report has the first method's costs as `vela`, and the others' as `vela_NAME`."""
        file, methods, costs = write(module), [], {}
        for graph in graphs(module, file):
            compiled = run_vela(graph.file, self.npu)
            payload = write_payload(compiled, function_named(graph.module))
            methods.append(graph.method(Delegate(self.backend, payload)))
            name = f"vela_{graph.source.name}" if costs else "vela"
            costs[name] = describe_costs(compiled, graph.module, self.npu)
        return TosaBinary(module, file, methods, costs)


def make_target(name: str) -> Target:
    npu = npu_named(name)
    return EthosUTarget(name, _RULES.guarded(partial(has_form, npu)), npu)


PASSES = [
    *map(Pass.of_rules, (NORM_FOLDING, WINDOWS, HEADS, FASTER)),
    QUANTIZE_UNUSED_INPUTS,
    FUSE_FOR_VELA,
]
