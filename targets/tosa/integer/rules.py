"""All rules for quantized ops."""

from fxdsl.lowering.rules import RuleSet

INTEGER = RuleSet.of("integer")
