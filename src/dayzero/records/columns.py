"""Numbers that move to a temporary file as they become many, so that a long round needs no more memory."""

import heapq
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Literal, TypeVar, overload

Number = TypeVar("Number", int, float)

_MOST_IN_MEMORY = 2048
_NUMBERS_PER_READ = 64
_NUMBER_BYTES = 8


class Column(Sequence[Number]):
    """`typecode` is that of an array: q for whole numbers, and d for floats."""

    def __init__(self, typecode: Literal["q", "d"], values: Iterable[Number] = ()) -> None:
        self._typecode: Literal["q", "d"] = typecode
        self._latest: array[Number] = array(typecode)
        self._file: IO[bytes] | None = None
        self._in_file = 0
        self.extend(values)

    def append(self, value: Number) -> None:
        self._latest.append(value)
        if len(self._latest) == _MOST_IN_MEMORY:
            self._move_to_file()

    def extend(self, values: Iterable[Number]) -> None:
        remaining = iter(values)
        while True:
            self._latest.extend(islice(remaining, _MOST_IN_MEMORY - len(self._latest)))
            if len(self._latest) < _MOST_IN_MEMORY:
                return
            self._move_to_file()

    def __len__(self) -> int:
        return self._in_file + len(self._latest)

    @overload
    def __getitem__(self, position: int) -> Number: ...

    @overload
    def __getitem__(self, position: slice) -> list[Number]: ...

    def __getitem__(self, position: int | slice) -> Number | list[Number]:
        if isinstance(position, slice):
            return list(self)[position]
        position = range(len(self))[position]  # handles negative positions, and raises IndexError
        if position >= self._in_file:
            return self._latest[position - self._in_file]
        return self._read(position, position + 1)[0]

    def __iter__(self) -> Iterator[Number]:
        return self.part(0, len(self))

    def part(self, start: int, end: int) -> Iterator[Number]:
        """Yield the numbers that a list would have in `[start:end]`. Neither may be negative."""
        end_in_file = min(end, self._in_file)
        from_file = (
            self._read(first, min(first + _NUMBERS_PER_READ, end_in_file))
            for first in range(start, end_in_file, _NUMBERS_PER_READ)
        )
        from_memory = self._latest[max(0, start - self._in_file) : max(0, end - self._in_file)]
        return chain(chain.from_iterable(from_file), from_memory)

    def sorted(self) -> "Column[Number]":
        """Sort as many numbers at a time as fit in memory, and merge those runs."""
        runs: Column[Number] = Column(self._typecode)
        for bounds in self._run_bounds():
            runs.extend(sorted(self.part(*bounds)))
        if len(self) <= _MOST_IN_MEMORY:
            return runs
        return Column(self._typecode, heapq.merge(*(runs.part(*bounds) for bounds in self._run_bounds())))

    def sorted_by(self, keys: "Column[float]") -> "Column[Number]":
        """Put the numbers in the order of their keys. Those with equal keys keep their order."""
        run_keys: Column[float] = Column("d")
        run_values: Column[Number] = Column(self._typecode)
        for bounds in self._run_bounds():
            pairs = zip(keys.part(*bounds), self.part(*bounds), strict=True)
            in_order = sorted(pairs, key=itemgetter(0))
            run_keys.extend(map(itemgetter(0), in_order))
            run_values.extend(map(itemgetter(1), in_order))
        if len(self) <= _MOST_IN_MEMORY:
            return run_values
        runs = (
            zip(run_keys.part(*bounds), run_values.part(*bounds), strict=True)
            for bounds in self._run_bounds()
        )
        return Column(self._typecode, (value for _, value in heapq.merge(*runs, key=itemgetter(0))))

    def _run_bounds(self) -> list[tuple[int, int]]:
        return [(start, start + _MOST_IN_MEMORY) for start in range(0, len(self), _MOST_IN_MEMORY)]

    def _move_to_file(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._latest.tofile(self._file)
        self._file.flush()
        self._in_file += len(self._latest)
        del self._latest[:]

    def _read(self, start: int, end: int) -> "array[Number]":
        assert self._file
        data = os.pread(self._file.fileno(), (end - start) * _NUMBER_BYTES, start * _NUMBER_BYTES)
        numbers: array[Number] = array(self._typecode)
        numbers.frombytes(data)
        return numbers
