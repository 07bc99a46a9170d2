"""The `ethos-u55-*`, `ethos-u65-*` and `ethos-u85-*` targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import function_named
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.formats import Costs, IntegerFormats
from fxdsl.targets.base import Binary, Target
from fxdsl.targets.estimates import Estimate
from fxdsl.targets.pte import Delegate
from fxdsl.targets.tosa.ethos_u.alternatives import alternatives_for
from fxdsl.targets.tosa.ethos_u.costs import describe_costs
from fxdsl.targets.tosa.ethos_u.folding import NORM_FOLDING
from fxdsl.targets.tosa.ethos_u.fusing import FUSE_FOR_VELA, STATE_ACTIVATIONS, keep_outputs_apart
from fxdsl.targets.tosa.ethos_u.heads import HEADS
from fxdsl.targets.tosa.ethos_u.limits import (
    BOOLEANS_AS_BYTES,
    QUANTIZE_UNUSED_INPUTS,
    SIGN_UINT16_INPUTS,
    checked,
    has_form,
    integer_check,
)
from fxdsl.targets.tosa.ethos_u.memory import memory_rules
from fxdsl.targets.tosa.ethos_u.movement import MOVEMENT
from fxdsl.targets.tosa.ethos_u.npus import Npu, npu_named
from fxdsl.targets.tosa.ethos_u.payload import write_payload
from fxdsl.targets.tosa.ethos_u.pools import POOLS
from fxdsl.targets.tosa.ethos_u.pruning import PRUNE_CHANNELS
from fxdsl.targets.tosa.ethos_u.reductions import REDUCTIONS
from fxdsl.targets.tosa.ethos_u.scheduling import schedule
from fxdsl.targets.tosa.ethos_u.shaping import WINDOWS
from fxdsl.targets.tosa.ethos_u.strides import STRIDES
from fxdsl.targets.tosa.ethos_u.system import EthosUOptions, System, system_for
from fxdsl.targets.tosa.ethos_u.u55.rules import EMULATION
from fxdsl.targets.tosa.methods import graphs
from fxdsl.targets.tosa.rules import RULES
from fxdsl.targets.tosa.target import TosaBinary, TosaTarget
from fxdsl.targets.tosa.writer import write

FASTER = RuleSet.of(
    "lower-for-ethos-u",
    *(MOVEMENT, POOLS, STRIDES, REDUCTIONS),
    doc="Lowers the ops whose plain TOSA form is slow on Ethos-U.",
)


@dataclass
class EthosUBinary(TosaBinary):
    shares_sram: bool = True
    """A dedicated SRAM is there to be used, so tuning may fill it."""

    def estimate(self) -> Estimate:
        return Estimate.total(
            Estimate(costs["cycles"], memory_bytes=costs["sram_bytes"] * self.shares_sram)
            for costs in self.costs.values()
        )


@dataclass(frozen=True)
class EthosUTarget(TosaTarget):
    """No runtime for the NPU runs on a host, so an artifact runs the TOSA that Vela was given."""

    npu: Npu
    options: EthosUOptions = field(default=EthosUOptions(), kw_only=True)  # pyright: ignore[reportIncompatibleVariableOverride]

    suffixes = (".pte", ".tosa")
    backend = "EthosUBackend"

    @property
    def integers(self) -> IntegerFormats:
        # The U55 reads its weights from flash, at about a byte in each cycle.
        costs = Costs(element=64, weight_byte=128) if self.npu.family == "U55" else Costs()
        return IntegerFormats(
            has_float=False,
            mixes_widths=True,
            has_tables=True,
            compresses_weights=True,
            has_wide_lookups=self.npu.is_u85,
            costs=costs,
        )

    @cached_property
    def system(self) -> System:
        return system_for(self.npu, self.options)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        target = super().with_options(options)
        if options:
            _ = target.system  # a bad configuration is refused before the model is calibrated
        return target

    def before_quantization(self) -> Sequence[Pass]:
        return [Pass.of_rules(NORM_FOLDING)]

    def after_legalization(self) -> Sequence[Pass]:
        return [PRUNE_CHANNELS]

    def alternatives(self) -> RuleSet:
        return alternatives_for(self.npu)

    def lowering_passes(self) -> Sequence[Pass]:
        *preparations, lowering = super().lowering_passes()
        memory = memory_rules(self.system.sram_limit, self.system.spills, self.system.is_scarce)
        shaping = (WINDOWS, memory, HEADS) if self.npu.is_u85 else (WINDOWS, memory)
        return [
            *preparations,
            *map(Pass.of_rules, shaping),
            QUANTIZE_UNUSED_INPUTS,
            SIGN_UINT16_INPUTS,
            *([] if self.npu.is_u85 else [BOOLEANS_AS_BYTES]),
            integer_check(self.npu),
            checked(lowering, self.npu),
            FUSE_FOR_VELA,
            *([] if self.npu.is_u85 else [STATE_ACTIVATIONS]),
        ]

    def emit(self, module: ModuleOp) -> Binary:
        """The report has the first method's costs as `vela`, and the others' as `vela_NAME`."""
        file, methods, costs = write(module), [], {}
        for graph in graphs(module, file):
            if graph.module is not module:  # its state has become outputs
                keep_outputs_apart(graph.module)
                graph = graph._replace(file=write(graph.module))
            compiled = schedule(graph, self.system)
            payload = write_payload(compiled, function_named(graph.module))
            methods.append(graph.method(Delegate(self.backend, payload)))
            name = f"vela_{graph.source.name}" if costs else "vela"
            costs[name] = describe_costs(compiled, graph.module, self.system)
        return EthosUBinary(module, file, methods, costs, shares_sram=not self.system.spills)


def make_target(name: str) -> Target:
    npu = npu_named(name)
    rules = RuleSet.of(RULES.name, FASTER, *([] if npu.is_u85 else [EMULATION]), RULES)
    return EthosUTarget(name, rules.guarded(partial(has_form, npu)), npu)


PASSES = [
    *map(Pass.of_rules, (NORM_FOLDING, WINDOWS, HEADS, FASTER, EMULATION, memory_rules())),
    PRUNE_CHANNELS,
    BOOLEANS_AS_BYTES,
    QUANTIZE_UNUSED_INPUTS,
    SIGN_UINT16_INPUTS,
    FUSE_FOR_VELA,
    STATE_ACTIVATIONS,
]
