"""Interchange with upstream MLIR's `tosa` dialect (mlir/Dialect/Tosa/IR/TosaOps.td)."""

from fxdsl.dialects.text.generic import GenericForm
from fxdsl.targets.tosa.upstream.printer import UpstreamPrinter
from fxdsl.targets.tosa.upstream.reader import UpstreamReader
from fxdsl.targets.tosa.upstream.tosa_opt import from_custom_syntax

GENERIC_FORM = GenericForm(UpstreamPrinter, UpstreamReader, from_custom_syntax)
