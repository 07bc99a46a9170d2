"""The importer's entries for PyTorch's own ops. Importing this package fills the table."""

from fxdsl.frontend.aten import (  # noqa: F401
    complex,
    creation,
    elementwise,
    fourier,
    functions,
    indexing,
    layers,
    linalg,
    movement,
    ordering,
    patches,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    special,
    suppression,
    windows,
)
