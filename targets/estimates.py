"""What a vendor's cost model says of a binary."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class Estimate(NamedTuple):
    cycles: float
    uncosted_ops: int = 0
    """How many of the vendor's own ops its model has no cost for. `cycles` leaves them out."""
    memory_bytes: int = 0
    """The scarce memory that an application must reserve, such as SRAM. Tuning never raises it."""

    @classmethod
    def total(cls, methods: Iterable[Self]) -> Self:
        """For one call of each method, in turn."""
        cycles, uncosted_ops, memory_bytes = zip(*methods)
        return cls(sum(cycles), sum(uncosted_ops), max(memory_bytes))
