"""Fitting the values that a model computes on its samples into float16's range."""

from fxdsl.lowering.passes import Pass
from fxdsl.proof.inputs import Samples


def range_passes(samples: Samples, target: str) -> list[Pass]:
    return []
