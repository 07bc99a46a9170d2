"""What a vendor's cost model says of a binary."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class Estimate(NamedTuple):
    cycles: float
    uncosted_ops: int = 0
    """How many of the vendor's own ops its model has no cost for. `cycles` leaves them out."""

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*parts)))
