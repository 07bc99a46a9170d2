"""The importer's entries for PyTorch's own ops. Importing this package fills the table."""

from fxdsl.frontend.aten import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    reductions,
    windows,
)
