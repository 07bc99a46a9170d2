"""The example of fusions with several roots, less the decomposition that it adds for all."""

from examples.two_roots import (
    add_rms_norm,
    decompose_add_rms_norm,
    fuse_add_norm,
    merge_all_linears,
    merge_linears,
)
from fxdsl.lowering.decompose import DECOMPOSITIONS

__all__ = ["add_rms_norm", "fuse_add_norm", "merge_all_linears", "merge_linears"]

DECOMPOSITIONS.rules.remove(decompose_add_rms_norm)
