"""The limits of HTP's float16.

It has no true infinity: the largest exponent holds numbers up to 131008. That is low enough for a
mask, but no result to hand back.
"""

from fxdsl.dialects.types import F16, finite_range

LARGEST = finite_range(F16)[1]
SMALLEST_NORMAL, SMALLEST = 2.0**-14, 2.0**-24
FIRST_WHOLE = 1024
"""From here on, every float16 is a whole number."""
