"""The importer's entries for PyTorch's own ops. Importing this package fills the table."""

from fxdsl.frontend.aten import (  # noqa: F401
    creation,
    elementwise,
    functions,
    indexing,
    layers,
    movement,
    ordering,
    quantized,
    recurrent,
    reductions,
    resize,
    windows,
)
