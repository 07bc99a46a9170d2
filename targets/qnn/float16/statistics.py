"""What a run on the samples records."""

from typing import NamedTuple

from fxdsl.dialects.ir import TensorOp, Value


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


class Scores(NamedTuple):
    """Of a softmax or an attention: the root mean square of each row's largest score."""

    plain: float
    centered: float
    """With the mean of the keys taken off them."""


class Observations(NamedTuple):
    values: dict[Value, Seen]
    scores: dict[TensorOp, Scores]
    table_noise: dict[TensorOp, float]
    """The noise that each fused activation should add to the outputs, as a share of their power."""
