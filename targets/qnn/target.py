"""The `qnn` targets."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.function import Function, all_ops, methods
from fxdsl.dialects.types import F16
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.targets.base import Runner, Target
from fxdsl.targets.estimates import Estimate
from fxdsl.targets.qnn import htp, tuning
from fxdsl.targets.qnn.binary import QnnBinary
from fxdsl.targets.qnn.contexts import have_common_weights
from fxdsl.targets.qnn.emitter import MAX_CONTEXT_BYTES
from fxdsl.targets.qnn.errata.catalog import ERRATA
from fxdsl.targets.qnn.estimates import has_estimates, nearest_modelled
from fxdsl.targets.qnn.float16.ranges import range_passes
from fxdsl.targets.qnn.options import QnnOptions
from fxdsl.targets.qnn.passes import FLOAT16_SIGNATURES, lowering_steps
from fxdsl.targets.qnn.rules import rules_for
from fxdsl.targets.qnn.runner import Emulator, program_for
from fxdsl.targets.qnn.signature import fits_runtime
from fxdsl.targets.qnn.socs import DEFAULT_SOC, SOCS, Soc


@dataclass(frozen=True)
class QnnTarget(Target):
    soc: Soc = SOCS[DEFAULT_SOC]
    packages: tuple[htp.OpPackage, ...] = ()
    shares_weights: bool = True
    """Whether methods have one copy of their weights, which only a device can load."""
    options: QnnOptions = field(default=QnnOptions(), kw_only=True)  # pyright: ignore

    dialect = "qnn"
    suffixes = (".pte", ".bin")
    backend = htp.BACKEND
    precision = F16

    def __post_init__(self) -> None:
        most = self.soc.vtcm_megabytes
        if not 0 < self.usable_soc.vtcm_megabytes <= most:
            raise CompileError(f"option 'vtcm_mb' takes 1 to {most}, which is all of {self.name}'s")
        if self.options.io == "float16" and not self.soc.has_float16:
            raise CompileError(f"option 'io' takes model or quantized: {self.name} has no float16")
        if self.options.estimate and not has_estimates():
            raise CompileError("option 'estimate' needs ExecuTorch 1.4.1: install 'fxdsl[qnn]'")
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

    def in_one_delegate(self) -> Self:
        return self.with_options({"context_mb": MAX_CONTEXT_BYTES >> 20})

    def workarounds(self) -> Collection[str]:
        return ERRATA

    def alternatives(self) -> RuleSet:
        return tuning.ALTERNATIVES

    def tunes_by_default(self, module: ModuleOp) -> bool:
        return tuning.tunes_by_default(module, self.soc)

    def estimate(self, module: ModuleOp) -> Estimate | None:
        """On this SoC, or on the nearest that HTP has a cost model for."""
        return self._compiled(methods(module), nearest_modelled(self.usable_soc)).estimate()

    def fit_to_samples(self, samples: Samples) -> Sequence[Pass]:
        return range_passes(samples, self.name)

    def lowering_passes(self) -> Sequence[Pass]:
        own = rules_for(self.soc)
        # `self.rules` may put a user's rule before a built-in one, or leave that one out.
        first = [rule for rule in own.lowering.rules if rule not in own.legal.rules]
        everything = RuleSet.of(own.lowering.name, *first, self.rules)
        steps = lowering_steps(own.preparations, everything, self.name, self.soc, self.options.io)
        doc = "Rewrites `nn` to the `qnn` dialect, or lists every op that HTP cannot run."
        whole = Pass.sequence(everything.name, steps, doc, rules=everything)
        return [*tuning.BEFORE_LOWERING, whole]

    def load(self, data: bytes, suffix: str) -> Runner | None:
        return load(data, suffix) if suffix in self.suffixes else None

    def load_program(self, pte: bytes) -> Runner:
        return Emulator(pte)

    def emit(self, module: ModuleOp) -> QnnBinary:
        graphs = methods(module)
        is_lowered = all(op.kind.dialect == "qnn" for op in all_ops(module))
        if not is_lowered or not all(map(fits_runtime, graphs)):
            raise CompileError("the module is not as lower-to-qnn leaves it; run that pass last")
        for package in self.packages:
            if not os.path.isfile(package.x86_64):
                raise CompileError(f"op package {package.name}: no file '{package.x86_64}'")
        return self._compiled(graphs, self.usable_soc)

    def _compiled(self, graphs: Sequence[Function], soc: Soc) -> QnnBinary:
        share = self.shares_weights and have_common_weights(graphs)
        return QnnBinary(graphs, self.name, soc, self.options, self.packages, share)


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


PASSES = [*range_passes({}, "qnn"), *make_target("qnn").lowering_passes(), FLOAT16_SIGNATURES]
