"""Every erratum, by name."""

from fxdsl.targets.qnn.errata import (
    arithmetic,
    conversions,
    convolutions,
    functions,
    indexing,
    layers,
    movement,
    pools,
    quantized,
)

ALL = (
    arithmetic.ERRATA
    + functions.ERRATA
    + conversions.ERRATA
    + quantized.ERRATA
    + layers.ERRATA
    + convolutions.ERRATA
    + pools.ERRATA
    + movement.ERRATA
    + indexing.ERRATA
)
ERRATA = {erratum.name: erratum for erratum in ALL.listed}
