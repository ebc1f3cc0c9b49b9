"""Distributes a case's rounds over several starts of its server, and decides which stored rounds fit.

A turn is one start's share of the rounds. The rule for stored rounds reads only the start that served each,
so it holds however the rounds came about: in one run, a resumed one, a rerun, or with other `starts`.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Planned:
    """A round or a group of checks, and the start that is to serve it."""

    deployment: str
    subject: str
    """A case, or a group of checks."""
    round: int | None
    turn: int = 1
    shares_with: str = ""
    """The first deployment that uses the same starts."""

    @property
    def start(self) -> tuple[str, int]:
        return self.shares_with or self.deployment, self.turn


def turn_of(number: int, starts: int) -> int:
    """The turn of a round when nothing is measured yet: 1, 2, ..., starts, 1, 2, ..."""
    return (number - 1) % starts + 1


def rounds_that_fit(served_by: Mapping[int, str], rounds: int, starts: int) -> set[int]:
    """The stored rounds that may stay. `served_by` gives the start of each, by the round's number.

    No start may keep more than its share, rounded up, and enough rounds must be left to reach `starts`
    different starts. A start keeps first the rounds of the same turn as its earliest one.
    """
    first_turn: dict[str, int] = {}
    for number in sorted(served_by):
        first_turn.setdefault(served_by[number], turn_of(number, starts))

    def preference(number: int) -> tuple[bool, int]:
        return turn_of(number, starts) != first_turn[served_by[number]], number

    share = math.ceil(rounds / starts)
    repeats_left = rounds - starts  # how many rounds may come from a start that already has one
    kept: set[int] = set()
    kept_by_start: Counter[str] = Counter()
    for number in sorted(served_by, key=preference):
        start = served_by[number]
        if kept_by_start[start]:
            if kept_by_start[start] == share or not repeats_left:
                continue
            repeats_left -= 1
        kept_by_start[start] += 1
        kept.add(number)
    return kept


def deal(kept: Mapping[int, str], rounds: int, starts: int) -> dict[int, int]:
    """Assign a turn to every round. Measuring the missing rounds in these turns makes all of them fit."""
    turns = {number: turn_of(number, starts) for number in range(1, rounds + 1)}
    missing = [number for number in turns if number not in kept]
    needed = starts - len(set(kept.values()))
    for number in reversed(missing):
        taken = Counter(turns[other] for other in missing)
        if len(taken) < needed and taken[turns[number]] > 1:
            # Too few new starts would be used, and this round shares its turn, so give it an unused one.
            turns[number] = min(set(range(1, starts + 1)) - set(taken))
    return turns
