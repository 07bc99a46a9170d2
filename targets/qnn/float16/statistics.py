"""What a run on the samples records."""

from typing import NamedTuple


class Seen(NamedTuple):
    """Of one float value."""

    peak: float
    """The largest finite magnitude."""
    least: float
    """The smallest magnitude above zero, where a user has a pole at zero. Elsewhere infinity."""
    first_peak: float
    """The peak on the first sample. That is the user's own, and alone is reason to refuse."""
    has_nan: bool
    has_infinity: bool
    """These too are of the first sample."""
