"""Recomposition: finding composite ops by the structure of their steps."""

from fxdsl.lowering.recompose.activations import ACTIVATIONS
from fxdsl.lowering.recompose.attention import ATTENTION
from fxdsl.lowering.recompose.canonical_forms import FORMS
from fxdsl.lowering.recompose.linear import LINEAR
from fxdsl.lowering.recompose.norms import NORMS
from fxdsl.lowering.recompose.quantized import QUANTIZED

RECOMPOSITIONS = (FORMS, NORMS, ACTIVATIONS, LINEAR, ATTENTION, QUANTIZED)
