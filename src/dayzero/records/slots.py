"""A slot holds the accepted result of one round or one group of checks, and every attempt at it.

    round1.json                       a copy of the accepted attempt, as the present limits judge it
    attempts/round1-2/attempt.json    the second attempt, beside its raw data; never changed once ended
    attempts/round1-2/opened.json     that record when it began; an audit compares the result with it
    attempts/round1.last              the slot when it was last asked for or filled, and what was discarded

Snakemake deletes a job's output before it runs the job, so only the attempts are permanent.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, Literal, Self, TypeVar

from dayzero.records.base import Attempt, Record
from dayzero.records.notes import note
from dayzero.records.privacy import Id, Pins

R = TypeVar("R", bound=Attempt)
State = Literal["done", "restorable", "stale", "failed", "pending"]
RECORD = "attempt.json"
OPENED = "opened.json"
STAMPS = ("attempt", "key", "pins", "run", "start")
"""The fields of an attempt that are set when it begins."""


class LastRequest(Record):
    key: Id
    pins: Pins
    attempts: int
    """The number of the newest attempt."""
    accepted: int = 0
    """The measurement that the copy holds. 0 while a new one is asked for."""
    kept: int = 0
    """A measurement that can still be restored, because the workflow removes its copy, not the user."""
    discarded: list[int] = []
    """The measurements that the user has deleted or asked for again. No later edit brings them back."""


@dataclass(frozen=True)
class Slot(Generic[R]):
    path: Path
    kind: type[R]
    key: str
    pins: dict[str, str]
    changed_starts: frozenset[str] = frozenset()
    """Starts that ran another server than the deployment has now."""
    moved_after: int = 0
    """Attempts up to this number do not count, because the round must move to another start."""
    earlier_keys: frozenset[str] = frozenset()
    """The keys of the same measurement under other limits."""
    judge: Callable[[R, Path], R | None] = field(default=lambda _record, _folder: None, compare=False)
    """Judges an attempt with an earlier key, from its folder, by the present limits. None if it cannot."""

    def is_current(self, record: Attempt) -> bool:
        """Whether a record, as `attempts` gives it, fits the study and the pins that the lock names."""
        return record.key == self.key and self._is_same_measurement(record)

    def _is_same_measurement(self, record: Attempt | LastRequest) -> bool:
        if isinstance(record, Attempt):
            has_moved = self.moved_after > 0 and record.attempt <= self.moved_after
            if has_moved or record.start in self.changed_starts:
                return False
        has_pins = all(record.pins.get(name) == pin for name, pin in self.pins.items())
        return has_pins and (record.key == self.key or record.key in self.earlier_keys)

    def folder(self, attempt: int) -> Path:
        return self.path.parent / "attempts" / f"{self.path.stem}-{attempt}"

    def numbers(self) -> list[int]:
        """List the numbers of the attempts that have a folder, in rising order."""
        attempts = self.path.parent / "attempts"
        if not attempts.is_dir():
            return []
        parts = (name.rpartition("-") for name in os.listdir(attempts))  # noqa: PTH208
        return sorted(int(number) for stem, _, number in parts if stem == self.path.stem and number.isdigit())

    def stored(self, number: int) -> R:
        """An attempt as its file has it."""
        if record := self.kind.read_if_whole(self.folder(number) / RECORD):
            return record
        return self.kind(attempt=number, key=self.key, pins=self.pins, notes=[note("damaged_record")])

    def attempts(self) -> list[R]:
        """Every measurement, oldest first, whatever it was made for, as the present limits judge it."""
        # 0.2 stored a copy for each set of limits. Take the one for the present limits, or the last.
        stored = sorted(map(self.stored, self.numbers()), key=lambda record: record.key == self.key)
        measurements = {record.measured_in: record for record in stored}
        return [self._judged(measurements[number]) for number in sorted(measurements)]

    def _judged(self, stored: R) -> R:
        if stored.key == self.key or not self._is_same_measurement(stored):
            return stored
        judged = self.judge(stored, self.folder(stored.attempt))
        return judged.model_copy(update={"key": self.key}) if judged else stored

    def accepted(self) -> R | None:
        """The result that may enter a table: valid, current, and the same as the attempt that it copies."""
        copy = self.kind.read_if_whole(self.path)
        if copy is None or not copy.valid or not self.is_current(copy):
            return None
        original = self.kind.read_if_whole(self.folder(copy.attempt) / RECORD)
        if original in (None, copy):
            return copy
        judged = self._judged(original) if original and original.key != copy.key else None
        return judged if judged and judged.valid and self.is_current(judged) else None

    def restorable(self) -> R | None:
        """An earlier attempt to accept without measuring, when there is no accepted one.

        That is so after a limit is changed, an edit is undone, a copy is damaged, or a crash comes before the
        copy. It is not so when the user deleted the copy, which asks for a new measurement.
        """
        discarded = self._deleted() | self._replaced()
        usable = [record for record in self.current() if record.valid and record.measured_in not in discarded]
        return usable[-1] if usable else None

    def restore(self) -> None:
        if not self.accepted() and (earlier := self.restorable()):
            self.accept(earlier.attempt)

    def current(self) -> list[R]:
        return list(filter(self.is_current, self.attempts()))

    def _stored_alike(self) -> list[R]:
        """The attempts at this measurement, under any limits, as their files have them."""
        return [record for record in map(self.stored, self.numbers()) if self._is_same_measurement(record)]

    def _up_to(self, measurement: int) -> set[int]:
        return {record.measured_in for record in self._stored_alike() if record.measured_in <= measurement}

    def _deleted(self) -> set[int]:
        """The measurements that the user has discarded. With a copy go the attempts that came before it."""
        last = self._last()
        if self.path.exists() or last.kept:
            return set(last.discarded)
        if not self._is_same_measurement(last):
            return {*last.discarded, last.accepted} - {0}
        # 0.2 did not store `accepted`.
        earlier = (record for record in self._stored_alike() if record.attempt <= last.attempts)
        valid_then = [record.measured_in for record in earlier if record.valid and record.key == last.key]
        return self._up_to(max([last.accepted, *valid_then])).union(last.discarded)

    def _replaced(self) -> set[int]:
        """The measurements that were valid, and were followed by another under the same limits."""
        valid = [record for record in self._stored_alike() if record.valid]
        return {
            record.measured_in
            for record in valid
            if any(other.key == record.key and other.measured_in > record.measured_in for other in valid)
        }

    def state(self) -> State:
        if self.accepted():
            return "done"
        if self.restorable():
            return "restorable"
        if self.path.exists():
            return "stale"
        current = self.current()
        return "failed" if current and not current[-1].valid else "pending"

    def moved(self) -> Self:
        """This slot, with none of its attempts so far counting."""
        copy = self.accepted()
        return replace(self, moved_after=max([*self.numbers(), copy.attempt if copy else 0]))

    def ask(self) -> None:
        """Record that a new measurement is wanted, in place of any that is valid now."""
        kept = self._last().kept
        unwanted = [
            record.measured_in for record in self.current() if record.valid and record.measured_in != kept
        ]
        self._write_last((self._deleted() | self._up_to(max(unwanted, default=0))) - {kept}, kept=kept)

    def keep_copy(self) -> None:
        """Record that the workflow is about to remove the copy, so that its attempt can still be restored."""
        if copy := self.kind.read_if_whole(self.path):
            self._write_last(self._deleted(), kept=copy.measured_in)

    def _last(self) -> LastRequest:
        return LastRequest.read_if_whole(self.last_file) or LastRequest(key="", pins={}, attempts=0)

    def _write_last(self, discarded: set[int], *, accepted: int = 0, kept: int = 0) -> None:
        LastRequest(
            key=self.key,
            pins=self.pins,
            attempts=max(self.numbers(), default=0),
            accepted=accepted,
            kept=kept,
            discarded=sorted(discarded),
        ).write(self.last_file)

    def begin(self, run: str = "", start: str = "") -> R:
        """Open the next attempt. Until `end` it reads as interrupted, so even kill -9 leaves it on record."""
        number = max(self.numbers(), default=0) + 1
        self.folder(number).mkdir(parents=True)
        opened = self.kind(
            attempt=number, key=self.key, pins=self.pins, run=run, start=start, notes=[note("interrupted")]
        )
        opened.write(self.folder(number) / RECORD)
        Attempt(**opened.model_dump(include=set(STAMPS))).write(self.folder(number) / OPENED)
        return opened

    def end(self, opened: R, result: R) -> R:
        """Store an attempt's result, and accept it if it is valid."""
        stamps = {name: getattr(opened, name) for name in STAMPS}
        record = result.model_copy(update=stamps | {"valid": result.valid and not result.problems})
        record.write(self.folder(record.attempt) / RECORD)
        if record.valid:
            self.accept(record.attempt)
        return record

    def accept(self, attempt: int) -> None:
        record, discarded = self._judged(self.stored(attempt)), self._deleted()
        record.write(self.path)
        self._write_last(discarded - {record.measured_in}, accepted=record.measured_in)

    @property
    def last_file(self) -> Path:
        return self.path.parent / "attempts" / f"{self.path.stem}.last"


def starts_of(slots: Mapping[int, Slot[R]]) -> dict[int, str]:
    """The start that served each round, for the rounds that need no measuring."""
    records = {number: slot.accepted() or slot.restorable() for number, slot in slots.items()}
    return {number: record.start for number, record in records.items() if record}
