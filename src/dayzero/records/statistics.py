"""Exact statistics of many values in little memory, without the start-up time of NumPy."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import sub


@dataclass(frozen=True)
class Distribution:
    _values: Sequence[float]
    """In rising order."""
    _ends: Sequence[int]
    """For each value, how many occurrences there are up to and including its own."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Distribution":
        return cls(sorted(values), range(1, len(values) + 1))

    @classmethod
    def counted(cls, counts: Mapping[int, int]) -> "Distribution":
        """Whole microseconds repeat, so millions of them stay small when they are counted."""
        values = sorted(counts)
        return cls(values, list(accumulate(counts[value] for value in values)))

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def percentile(self, percent: float) -> float:
        """Interpolated linearly, as NumPy does by default."""
        rank = (len(self) - 1) * percent / 100
        low, high = (self._values[bisect_right(self._ends, at)] for at in (math.floor(rank), math.ceil(rank)))
        return low + (high - low) * (rank % 1)

    def mean(self) -> float:
        return math.fsum(value * times for value, times in self._pairs()) / len(self)

    def std(self) -> float:
        mean = self.mean()
        return math.sqrt(math.fsum((value - mean) ** 2 * times for value, times in self._pairs()) / len(self))

    def _pairs(self) -> Iterable[tuple[float, int]]:
        return zip(self._values, map(sub, self._ends, chain([0], self._ends)), strict=True)
