"""Exact statistics of many values in little memory, without the start-up time of NumPy."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, compress, count
from operator import sub

from dayzero.records.columns import Column


@dataclass(frozen=True)
class Distribution:
    _values: Sequence[float]
    """In rising order."""
    _ends: Sequence[int]
    """For each value, how many occurrences there are up to and including its own."""

    @classmethod
    def of(cls, values: Iterable[float]) -> "Distribution":
        in_order = Column[float]("d", values).sorted()
        return cls(in_order, range(1, len(in_order) + 1))

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def percentile(self, percent: float) -> float:
        """Compute a percentile by linear interpolation, as NumPy does by default."""
        rank = (len(self) - 1) * percent / 100
        low = self._values[bisect_right(self._ends, math.floor(rank))]
        high = self._values[bisect_right(self._ends, math.ceil(rank))]
        return low + (high - low) * (rank % 1)

    def mean(self) -> float:
        return math.fsum(value * times for value, times in self._values_with_counts()) / len(self)

    def std(self) -> float:
        mean = self.mean()
        return math.sqrt(
            math.fsum((value - mean) ** 2 * times for value, times in self._values_with_counts()) / len(self)
        )

    def _values_with_counts(self) -> Iterable[tuple[float, int]]:
        counts = map(sub, self._ends, chain([0], self._ends))  # each end minus the one before it
        return zip(self._values, counts, strict=True)


class Histogram:
    """Counts each whole microsecond, so its size depends on the values' range and not on their number."""

    _COUNTED_BELOW_US = 1_000_000  # a value of a second or more is rare, so it goes in a list instead

    def __init__(self) -> None:
        self._counts = array("I", [0])
        self._long: list[int] = []

    def add(self, values: Collection[int], zeros: int = 0) -> None:
        counts, largest = self._counts, max(values, default=0)
        if largest >= self._COUNTED_BELOW_US:
            self._long += (value for value in values if value >= self._COUNTED_BELOW_US)
            self.add([value for value in values if value < self._COUNTED_BELOW_US], zeros)
            return
        missing = max(0, largest + 1 - len(counts))
        counts.frombytes(bytes(counts.itemsize * missing))  # extends the array with zeros
        counts[0] += zeros
        for value in values:
            counts[value] += 1

    def distribution(self) -> Distribution:
        values = chain(compress(count(), self._counts), sorted(self._long))
        times = chain(filter(None, self._counts), (1 for _ in self._long))
        return Distribution(array("q", values), array("q", accumulate(times)))


def most_at_once(starts: Iterable[int], ends: Iterable[int]) -> int:
    """Count the largest number of these time spans that overlap."""
    sorted_ends = iter(Column("q", ends).sorted())
    next_end = next(sorted_ends, math.inf)
    running = most = 0
    for start in Column("q", starts).sorted():
        running += 1
        while next_end <= start:
            running -= 1
            next_end = next(sorted_ends, math.inf)
        most = max(most, running)
    return most


def median(values: Iterable[float]) -> float:
    in_order = Column[float]("d", values).sorted()
    return (in_order[(len(in_order) - 1) // 2] + in_order[len(in_order) // 2]) / 2
