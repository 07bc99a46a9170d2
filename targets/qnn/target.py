"""The `qnn` targets."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.function import Function, all_ops, methods
from fxdsl.dialects.types import F16, Array
from fxdsl.lowering.passes import Pass, run_passes
from fxdsl.lowering.rules import RuleSet
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.targets.base import Binary, Runner, Target
from fxdsl.targets.estimates import Estimate
from fxdsl.targets.pte import Method, write_pte
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn import htp, tuning
from fxdsl.targets.qnn.emitter import MAX_CONTEXT_BYTES, compile_context
from fxdsl.targets.qnn.estimates import Cycles, describe_cycles, is_modelled, nearest_modelled
from fxdsl.targets.qnn.float16.ranges import range_passes
from fxdsl.targets.qnn.options import INFORMATION, QnnOptions, compile_spec
from fxdsl.targets.qnn.passes import lowering_steps
from fxdsl.targets.qnn.rules import rules_for
from fxdsl.targets.qnn.runner import Emulator, delegate_for, program_for
from fxdsl.targets.qnn.signature import fits_runtime
from fxdsl.targets.qnn.socs import DEFAULT_SOC, SOCS, Soc


@dataclass(frozen=True)
class QnnTarget(Target):
    soc: Soc = SOCS[DEFAULT_SOC]
    packages: tuple[htp.OpPackage, ...] = ()
    shares_weights: bool = True
    """Whether methods have one copy of their weights, which only a device can load."""
    options: QnnOptions = field(default=QnnOptions(), kw_only=True)  # pyright: ignore

    suffixes = (".pte", ".bin")
    backend = htp.BACKEND
    precision = F16

    def __post_init__(self) -> None:
        if not 0 < self.usable_soc.vtcm_megabytes <= (most := self.soc.vtcm_megabytes):
            raise CompileError(f"option 'vtcm_mb' takes 1 to {most}, which is all of {self.name}'s")
        if not 0 < self.options.context_mb << 20 <= MAX_CONTEXT_BYTES:
            raise CompileError(f"option 'context_mb' takes 1 to {MAX_CONTEXT_BYTES >> 20}")

    @property
    def usable_soc(self) -> Soc:
        """The SoC with the VTCM that the options leave it."""
        size = self.options.vtcm_mb
        return self.soc if size is None else self.soc._replace(vtcm_megabytes=size)

    @property
    def integers(self) -> IntegerFormats:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.soc.integers

    def repairs(self) -> RuleSet:
        return rules_for(self.soc).repairs

    def alternatives(self) -> RuleSet:
        return tuning.ALTERNATIVES

    def tunes_by_default(self, module: ModuleOp) -> bool:
        return tuning.tunes_by_default(module, self.soc)

    def estimate(self, module: ModuleOp) -> Estimate | None:
        return _total(self.cycles(methods(module)))

    def cycles(self, graphs: Sequence[Function]) -> dict[str, Cycles]:
        """HTP's estimate for each graph, on this SoC or the nearest that it has a model of."""
        spec = self.compiler_spec(nearest_modelled(self.usable_soc))
        return compile_context(graphs, spec, self.name).cycles

    def compiler_spec(self, soc: Soc, share_weights: bool = False) -> bytes:
        """HTP logs its traffic, and with profiling it keeps its estimate."""
        options = self.options
        if is_modelled(soc) and options.profiling == "off":
            options = replace(options, profiling="basic")  # which leaves the binary as it is
        return compile_spec(soc, options, self.packages, INFORMATION, share_weights)

    def before_quantization(self) -> Sequence[Pass]:
        return tuning.BEFORE_QUANTIZATION

    def fit_to_samples(self, samples: Samples) -> Sequence[Pass]:
        return range_passes(samples, self.name)

    def lowering_passes(self) -> Sequence[Pass]:
        own = rules_for(self.soc)
        # `self.rules` may put a user's rule before a built-in one, or leave that one out.
        first = [rule for rule in own.lowering.rules if rule not in own.legal.rules]
        everything = RuleSet.of(own.lowering.name, *first, self.rules)
        steps = lowering_steps(own.preparations, everything, self.name)
        doc = "Rewrites `nn` to the `qnn` dialect, or lists every op that HTP cannot run."
        whole = Pass(everything.name, lambda m: run_passes(m, steps), doc, rules=everything)
        return [*tuning.BEFORE_LOWERING, whole]

    def load_program(self, pte: bytes) -> Runner:
        return Emulator(pte)

    def emit(self, module: ModuleOp) -> "QnnBinary":
        graphs = methods(module)
        is_lowered = all(op.kind.dialect == "qnn" for op in all_ops(module))
        if not is_lowered or not all(map(fits_runtime, graphs)):
            raise CompileError("the module is not as lower-to-qnn leaves it; run that pass last")
        for package in self.packages:
            if not os.path.isfile(package.x86_64):
                raise CompileError(f"op package {package.name}: no file '{package.x86_64}'")
        return QnnBinary(self, graphs, self.shares_weights and _have_common_weights(graphs))


def _total(cycles: Mapping[str, Cycles]) -> Estimate | None:
    return Estimate.total(graph.estimate for graph in cycles.values()) if cycles else None


def _have_common_weights(graphs: Sequence[Function]) -> bool:
    uses = Counter(
        weight
        for graph in graphs
        for weight in {op.attrs["value"] for op in graph.ops if op.kind.is_constant}
    )
    return any(count > 1 and weight.size >= LARGE for weight, count in uses.items())


class QnnBinary(Binary):
    def __init__(self, target: QnnTarget, graphs: Sequence[Function], share: bool) -> None:
        self.target, self.graphs, self.is_shared = target, graphs, share
        soc = target.usable_soc
        compiled = compile_context(graphs, target.compiler_spec(soc, share), target.name)
        context, self.traffic, self.cycles, self.sdk = compiled
        self.delegate = delegate_for(context, compile_spec(soc, target.options, target.packages))
        self.context = memoryview(self.delegate.blob)[-len(context) :]
        self.state: dict[str, Array] = {}
        self.methods = [self._method(graph) for graph in graphs]

    def _method(self, graph: Function) -> Method:
        reads = [op.attrs for op in graph.ops if op.kind is qnn.read_state]
        writes = [op for op in graph.ops if op.kind is qnn.write_state]
        for op in writes:  # state that no method reads needs a place, but no value
            value = op.inputs[0]
            self.state.setdefault(op.attrs["name"], np.zeros(value.shape, value.type.storage))
        self.state |= {read["name"]: read["value"].array.copy() for read in reads}
        return Method(
            graph.name,
            self.delegate,
            [value.type for value in graph.inputs],
            [value.type for value in graph.outputs],
            [read["name"] for read in reads],
            [op.attrs["name"] for op in writes],
        )

    def serialize(self, suffix: str) -> bytes | memoryview:
        return self.context if suffix == ".bin" else write_pte(self.methods, self.state)

    def load(self) -> Runner:
        """The emulator cannot load shared weights, so it gets the same graphs with their own."""
        binary = QnnBinary(self.target, self.graphs, False) if self.is_shared else self
        return Emulator(write_pte(binary.methods, binary.state))

    def figures(self) -> Mapping[str, Any]:
        if self.target.options.estimate and not self.cycles:
            self.cycles = self.target.cycles(self.graphs)
        return {
            "qairt_version": self.sdk,
            "context_bytes": len(self.context),
            "ddr_bytes": dict(self.traffic),
            **describe_cycles(self.cycles, self.target.usable_soc),
        }

    def estimate(self) -> Estimate | None:
        return _total(self.cycles)


def make_target(name: str) -> QnnTarget:
    """The target for `qnn`, or for a SoC such as `qnn:SM8750`, with `:unshared` if wanted."""
    chip = name.removesuffix(":unshared")
    _, colon, soc = chip.partition(":")
    soc = soc.upper() if colon else DEFAULT_SOC
    if soc not in SOCS:
        raise unknown_name("target", name, (f"qnn:{known}" for known in (*SOCS, "unshared")))
    return QnnTarget(name, rules_for(SOCS[soc]).legal, soc=SOCS[soc], shares_weights=chip == name)


def load(data: bytes, suffix: str) -> Runner:
    """A runner for a saved `.pte` or `.bin`."""
    return Emulator(program_for(bytes(data)) if suffix == ".bin" else bytes(data))


PASSES = [*tuning.BEFORE_QUANTIZATION, *make_target("qnn").lowering_passes()]
