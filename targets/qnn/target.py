"""The `qnn` targets."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.function import Function, all_ops, methods
from fxdsl.dialects.types import F16, U16, Array
from fxdsl.lowering.conversion import lower
from fxdsl.lowering.decompose.narrowing import NARROW_INTEGERS
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.targets.base import Binary, Runner, Target
from fxdsl.targets.pte import Method, write_pte
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn import htp
from fxdsl.targets.qnn.conversions import CONVERSIONS
from fxdsl.targets.qnn.detours import DETOURS
from fxdsl.targets.qnn.elementwise import ELEMENTWISE
from fxdsl.targets.qnn.emitter import compile_context
from fxdsl.targets.qnn.encodings import ENCODINGS
from fxdsl.targets.qnn.float16 import FLOAT16, widen_bfloat16
from fxdsl.targets.qnn.layers import LAYERS, stay_on_rows
from fxdsl.targets.qnn.movement import MOVEMENT
from fxdsl.targets.qnn.runner import Emulator, delegate_for, program_for
from fxdsl.targets.qnn.signature import fit_runtime, fits_runtime, quantize_ports
from fxdsl.targets.qnn.windows import WINDOWS

RULES = RuleSet.of("lower-to-qnn", DETOURS, ELEMENTWISE, CONVERSIONS, LAYERS, WINDOWS, MOVEMENT)
_PREPARATIONS = RuleSet.of("prepare-for-qnn", FLOAT16, ENCODINGS)


@dataclass(frozen=True)
class QnnTarget(Target):
    soc: htp.Soc = htp.SOCS[htp.DEFAULT_SOC]
    packages: tuple[htp.OpPackage, ...] = ()
    shares_weights: bool = True
    """Whether methods have one copy of their weights, which only a device can load."""

    suffixes = (".pte", ".bin")
    backend = htp.BACKEND
    precision = F16
    integers = IntegerFormats(wide=U16, block_size=32)

    def lowering_passes(self) -> Sequence[Pass]:
        everything = RuleSet.of(RULES.name, _PREPARATIONS, stay_on_rows, self.rules)

        def lower_to_qnn(module: ModuleOp) -> None:
            NARROW_INTEGERS(module)
            for function in methods(module):
                widen_bfloat16(function)
                quantize_ports(function)
            apply_rules(module, _PREPARATIONS, merge=False)
            lower(module, everything, self.name)
            for function in methods(module):
                fit_runtime(function)

        doc = "Rewrites `nn` to the `qnn` dialect, or lists every op that HTP cannot run."
        return [Pass(RULES.name, lower_to_qnn, doc, rules=everything)]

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
        options = htp.options(target.soc, target.packages, htp.INFORMATION, share)
        context, self.traffic = compile_context(graphs, options, target.name)
        self.delegate = delegate_for(context, htp.options(target.soc, target.packages))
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
        return {"context_bytes": len(self.context), "ddr_bytes": dict(self.traffic)}


def make_target(name: str) -> QnnTarget:
    """The target for `qnn`, or for a SoC such as `qnn:SM8750`, with `:unshared` if wanted."""
    chip = name.removesuffix(":unshared")
    _, colon, soc = chip.partition(":")
    soc = soc.upper() if colon else htp.DEFAULT_SOC
    if soc not in htp.SOCS:
        raise unknown_name("target", name, (f"qnn:{known}" for known in (*htp.SOCS, "unshared")))
    return QnnTarget(name, RULES, soc=htp.SOCS[soc], shares_weights=chip == name)


def load(data: bytes, suffix: str) -> Runner:
    """A runner for a saved `.pte` or `.bin`."""
    return Emulator(program_for(bytes(data)) if suffix == ".bin" else bytes(data))


PASSES = list(make_target("qnn").lowering_passes())
