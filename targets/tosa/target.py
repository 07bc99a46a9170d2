"""The `tosa` target: TOSA 1.0 at level 8K, in floats, integers or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, Refusal, Unsupported
from fxdsl.dialects.function import all_ops
from fxdsl.lowering.conversion import lower
from fxdsl.lowering.decompose.narrowing import NARROW_SIGNATURES
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.signatures import QUANTIZE_SIGNATURES
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.targets.base import Binary, Runner, Target
from fxdsl.targets.dim_orders import APPLY_DIM_ORDERS
from fxdsl.targets.pte import Delegate, Method, write_pte
from fxdsl.targets.tosa.boundary import flatten_high_ranks, settle_boundaries
from fxdsl.targets.tosa.control import VARIABLE_TYPES
from fxdsl.targets.tosa.integer.tables import FUSE_TABLES
from fxdsl.targets.tosa.methods import graphs, initial_state
from fxdsl.targets.tosa.rules import RULES
from fxdsl.targets.tosa.runner import ReferenceModel
from fxdsl.targets.tosa.upstream.raising import RAISE_TOSA
from fxdsl.targets.tosa.writer import write


@define_pass("flatten-high-ranks")
def FLATTEN_HIGH_RANKS(module: ModuleOp) -> None:
    """Makes methods take and give a tensor above TOSA's highest rank as a vector."""
    flatten_high_ranks(module)


@define_pass("settle-boundaries")
def SETTLE_BOUNDARIES(module: ModuleOp) -> None:
    """Gives each output an operator of its own, as a file needs, and drops other identities."""
    settle_boundaries(module)


def lowering_pass(rules: RuleSet, target: str) -> Pass:
    @define_pass("convert-to-tosa", rules)
    def convert(module: ModuleOp) -> None:
        """Rewrites each `nn` op to `tosa` ops, or lists all that TOSA cannot express."""
        lower(module, rules, target)

    steps = FLATTEN_HIGH_RANKS, convert, SETTLE_BOUNDARIES
    doc = "Lowers to the `tosa` dialect, and decomposes what TOSA lacks."
    return Pass.sequence("lower-to-tosa", steps, doc, rules=rules)


@dataclass
class TosaBinary(Binary):
    """A TOSA file, and what a vendor's compiler made of it. `load` runs the TOSA."""

    module: ModuleOp
    data: memoryview
    compiled: Sequence[Method] = ()
    costs: Mapping[str, Any] = field(default_factory=dict)

    def methods(self) -> Sequence[Method]:
        """What a `.pte` file holds."""
        return self.compiled or [
            graph.method(Delegate(TosaTarget.backend, graph.file))
            for graph in graphs(self.module, self.data)
        ]

    @property
    def delegate(self) -> Delegate:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.methods()[0].delegate

    def serialize(self, suffix: str) -> bytes | bytearray | memoryview:
        if suffix == ".pte":
            return write_pte(self.methods(), initial_state(self.module))
        return self.data

    def load(self) -> Runner:
        return ReferenceModel(self.data)

    def figures(self) -> Mapping[str, Any]:
        return self.costs


@define_pass("refuse-floats")
def REFUSE_FLOATS(module: ModuleOp) -> None:
    """Lists the ops that TOSA's integer profile lacks, for a consumer that has only that."""
    refusals = [
        Refusal(op.signature, "TOSA's integer profile has no floats", op.source)
        for op in all_ops(module)
        if not op.kind.is_constant
        and any(v.is_float and not (v.quant or v.constant) for v in (*op.inputs, *op.outputs))
    ]
    if refusals:
        raise Unsupported("tosa", refusals, "Quantize the model, or add the FP profile.")


@dataclass(frozen=True)
class TosaTarget(Target):
    has_float_profile: bool = field(default=True, kw_only=True)

    dialect = "tosa"
    suffixes = (".tosa", ".pte")
    backend = "TOSABackend"
    is_exact_in_float = True

    @property
    def integers(self) -> IntegerFormats:  # pyright: ignore[reportIncompatibleVariableOverride]
        return IntegerFormats(has_float=self.has_float_profile, mixes_widths=True, has_tables=True)

    @property
    def narrows_delegate_integers(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        """No runtime has this backend, so its delegates are read as `.tosa` files are."""
        return self.backend == TosaTarget.backend

    def lowering_passes(self) -> Sequence[Pass]:
        lowering = lowering_pass(self.rules, self.name)
        signatures = APPLY_DIM_ORDERS, NARROW_SIGNATURES, QUANTIZE_SIGNATURES
        return [*signatures, FUSE_TABLES, *[REFUSE_FLOATS] * (not self.has_float_profile), lowering]

    def load(self, data: bytes, suffix: str) -> Runner | None:
        return load(data, suffix) if suffix == ".tosa" else None

    def emit(self, module: ModuleOp) -> Binary:
        return TosaBinary(module, write(module))


def make_target(name: str) -> Target:
    if name != "tosa":
        raise CompileError(f"unknown target '{name}'; tosa has no variants")
    return TosaTarget(name, RuleSet.of(RULES.name, VARIABLE_TYPES, RULES))


def load(data: bytes, suffix: str) -> Runner:
    return ReferenceModel(data)


PASSES = [*make_target("tosa").lowering_passes(), REFUSE_FLOATS, RAISE_TOSA]
