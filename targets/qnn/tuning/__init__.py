"""Forms that HTP runs faster: rules that always pay, and alternatives that its estimate picks."""

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import all_ops
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.targets.qnn.estimates import has_estimates, is_modelled
from fxdsl.targets.qnn.socs import Soc
from fxdsl.targets.qnn.tuning import heads, windows
from fxdsl.targets.qnn.tuning.converts import multiply_by_raw_gate
from fxdsl.targets.qnn.tuning.factors import fold_query_scale
from fxdsl.targets.qnn.tuning.rows import PAD_ROWS

SHAPES = RuleSet.of(
    "reshape-for-htp",
    windows.PLAIN,
    fold_query_scale,
    multiply_by_raw_gate,
    heads.PLAIN,
    doc="Gives convolutions and attention the shapes that fill HTP's tiles.",
)
ALTERNATIVES = RuleSet.of("htp-alternatives", windows.ALTERNATIVES, heads.ALTERNATIVES)
BEFORE_LOWERING = [Pass.of_rules(SHAPES), PAD_ROWS]


def tunes_by_default(module: ModuleOp, soc: Soc) -> bool:
    """A float compile is too quick to pay for trials, and a phone's would need a stand-in's too."""
    return has_estimates() and is_modelled(soc) and any(op.is_quantized for op in all_ops(module))
