"""The ways in which a binary can fail its proof."""

from fxdsl.dialects.errors import CompileError, Location


class VendorError(CompileError):
    """A vendor's tool crashed, failed or gave wrong numbers. Another lowering may avoid that."""


class WrongNumbers(VendorError):
    """The binary does not compute its IR, by more than rounding can explain."""

    def __init__(self, message: str, sqnr: float) -> None:
        super().__init__(message)
        self.sqnr = sqnr


class NotRunnable(CompileError):
    """No tool on this machine can run the binary, so it stays unproven."""


class Imprecise(CompileError):
    """The binary computes its IR, but that is `shortfall` dB too far from the original model."""

    def __init__(self, message: str, location: Location | None, shortfall: float) -> None:
        super().__init__(message, location)
        self.shortfall = shortfall
