"""Exact statistics of many values in little memory, without the start-up time of NumPy."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate


class Distribution:
    """Values, each with how often it occurred. Whole microseconds repeat, so millions of them stay small."""

    def __init__(self, counts: Mapping[int, int] | Mapping[float, int]) -> None:
        pairs = sorted(pair for pair in counts.items() if pair[1])
        self._values = [value for value, _ in pairs]
        self._counts = [times for _, times in pairs]
        self._ends = list(accumulate(self._counts))

    @classmethod
    def of(cls, values: Iterable[float]) -> "Distribution":
        return cls(Counter(values))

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
        return zip(self._values, self._counts, strict=True)
