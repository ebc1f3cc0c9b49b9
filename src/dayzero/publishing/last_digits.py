"""Compares numbers that another machine computed. Processors round `log` and `exp` differently."""

import math
import re

_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)")
_UNROUNDED = re.compile(r"\.\d{6}")
"""Only a number with many decimals was written at full precision. Counts and names must be equal."""
_TOLERANCE = 1e-10
"""An interval from few rounds magnifies a difference in the last bit about a thousand times."""


def same_but_for_last_digits(one: str, other: str) -> bool:
    """Whether two texts are equal, apart from the last digits of their unrounded numbers."""
    if one == other:
        return True
    parts, other_parts = _NUMBER.split(one), _NUMBER.split(other)
    if parts[::2] != other_parts[::2]:
        return False
    return all(map(_same_number, parts[1::2], other_parts[1::2]))


def _same_number(one: str, other: str) -> bool:
    if one == other:
        return True
    is_unrounded = bool(_UNROUNDED.search(one) or _UNROUNDED.search(other))
    return is_unrounded and math.isclose(float(one), float(other), rel_tol=_TOLERANCE, abs_tol=1e-12)
