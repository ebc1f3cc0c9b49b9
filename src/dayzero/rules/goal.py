"""Decides whether a round kept the goal, and at what rate. Screening and the choice both judge by this.

docs/recommendation.md explains the rules.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter, itemgetter
from statistics import median
from typing import Literal

from dayzero.records.manifest import PlannedCase
from dayzero.records.notes import Note
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.records.timings import Guess
from dayzero.rules.luck import NOISE
from dayzero.rules.steps import shows_percentile
from dayzero.study.goal import Goal
from dayzero.wording import grouped

Outcome = Literal["kept", "over_limit", "overloaded", "failures", "doubted", "unmeasured", "unresolved"]
"""The last three are neither kept nor missed: a doubt covers the figures, a latency that the goal limits was
not measured, or the round was too short to tell."""
MISSES = ("over_limit", "overloaded", "failures")
_SHARE_UNDER_ARRIVALS = 0.8
_KEPT_PACE = 0.95
"""An open loop counts at its offered rate if it completed this share of it."""


@dataclass(frozen=True)
class Figures:
    """What a round showed in its steady window, or else as a whole. Of a search, what one step showed."""

    rate: float
    """The requests a second that it completed."""
    latencies_ms: dict[str, float]
    """At the goal's percentile, for each limit that was measured."""
    metrics: Metrics = field(repr=False)
    requests: int = 0
    over: int = 0
    """How many of those requests were over the limit that most broke. 0 if that is not known."""
    is_steady: bool = False
    offered: float | None = None
    """The requests a second that an open loop was offered, if that is known."""

    @classmethod
    def stored(cls, goal: Goal, metrics: Metrics) -> "Figures":
        """Take the figures from a record's metrics, where there are no raw times."""
        steady = metrics.get("steady_request_throughput")
        stored = {latency: metrics.get(goal.metric_of(latency)) for latency in goal.limits}
        return cls(
            steady or metrics.get("request_throughput") or 0,
            {latency: value for latency, value in stored.items() if value is not None},
            metrics,
            requests=round(metrics.get("completed") or 0),
            is_steady=bool(steady),
        )


@dataclass(frozen=True)
class Reading:
    """One round, judged by a goal. For a search, it describes the best step, or else the nearest."""

    case: PlannedCase
    record: RoundRecord = field(repr=False)
    figures: Figures
    outcome: Outcome
    rate: float
    """The requests a second that it counts with. They are within the goal only if it is `kept`."""
    excess: float
    """The highest ratio of a latency to its limit, so 1.2 is 20% over. 0 with no limit."""
    missed_at: float | None = None
    """Of a search: the lowest rate above its own that missed the goal, or broke a limit as measured."""

    @property
    def metrics(self) -> Metrics:
        return self.figures.metrics

    @property
    def kept(self) -> bool:
        return self.outcome == "kept"

    @property
    def missed(self) -> bool:
        return self.outcome in MISSES


class Load:
    """The rounds of one case on one deployment."""

    def __init__(self, readings: list[Reading]) -> None:
        self.readings, self.case = readings, readings[0].case
        self.is_search = self.case.kind == "slo"
        self.kept = all(reading.kept for reading in readings)
        """Whether every round kept the goal. A replica in service gets no second try either."""
        self.missed = any(reading.missed for reading in readings)
        rates = [reading.rate for reading in readings]
        self.rate = min(rates) if self.is_search else median(rates)
        """The median of its rounds. A search has the rate that every one of its rounds confirmed."""
        self.worst = max(readings, key=lambda reading: (reading.missed, not reading.kept, reading.excess))
        self.distance = self.worst.outcome != "over_limit", self.worst.excess
        """Sorts missed loads from the nearest. An overload or a failure is further than any latency."""

    @property
    def is_clearly_missed(self) -> bool:
        """Whether other starts would miss it too. One that is only just missed is a matter of luck."""
        if any(reading.outcome in ("overloaded", "failures") for reading in self.readings):
            return True
        excess = median(reading.excess for reading in self.readings)
        return all(reading.missed for reading in self.readings) and excess > 1 + NOISE

    @property
    def sample(self) -> tuple[int, int]:
        """How many distinct requests were over a limit, and how many there were."""
        counts = [(reading.figures.over, reading.figures.requests) for reading in self.readings]
        if self.case.settings.dataset or self.case.settings.trace:  # every round sends the same rows
            return max(counts)
        return sum(over for over, _ in counts), sum(requests for _, requests in counts)

    def shows(self, goal: Goal) -> bool:
        """Whether its requests show, at 95% confidence, that the percentile is within the limits."""
        needs_sample = goal.limits and not self.is_search
        return self.kept and (not needs_sample or shows_percentile(*self.sample, goal.percentile))

    @cached_property
    def medians(self) -> dict[str, float]:
        return medians(reading.metrics for reading in self.readings)

    @property
    def latencies_ms(self) -> dict[str, float]:
        """For each latency that the goal limits, the median over its rounds, at the goal's percentile."""
        typical = medians(reading.figures.latencies_ms for reading in self.readings)
        return {latency: typical[latency] for latency in self.readings[0].figures.latencies_ms}


class Answer:
    """All rounds of one deployment, judged by a goal."""

    def __init__(self, readings: Iterable[Reading] = ()) -> None:
        by_case = grouped(readings, lambda reading: reading.case.name)
        self.loads = sorted(map(Load, by_case.values()), key=lambda load: load.case.load)
        """From the lightest to the heaviest."""
        self.best = max((load for load in self.loads if load.kept), key=attrgetter("rate"), default=None)
        """The load with the highest rate among those that kept the goal."""
        self.rate = self.best.rate if self.best else 0
        """The requests a second that one replica was shown to keep within the goal, or 0."""
        self.nearest = min(
            (one for one in self.loads if one.missed), key=attrgetter("distance"), default=None
        )
        """Of the loads that missed, the one that came nearest to the limits."""

    def shows(self, goal: Goal) -> bool:
        return any(load.shows(goal) for load in self.loads)


def medians(rounds: Iterable[Mapping[str, float | None]]) -> dict[str, float]:
    """The median of each figure, over the rounds that have it."""
    known = ((key, value) for figures in rounds for key, value in figures.items() if value is not None)
    return {key: median(value for _, value in same) for key, same in grouped(known, itemgetter(0)).items()}


def goal_cases(goal: Goal, cases: Iterable[PlannedCase]) -> list[PlannedCase]:
    """The cases that the goal is about, from the lightest load to the heaviest."""
    return sorted((case for case in cases if goal.covers(case.family, case.name)), key=lambda case: case.load)


def bears_on(goal: Goal, case: PlannedCase) -> bool:
    """Whether it is one of those cases, or the search that a demand adds."""
    return case.name == goal.capacity_case or goal.covers(case.family, case.name)


def guess_capacity(goal: Goal, readings: Sequence[Reading]) -> Guess:
    """Take the rate that earlier starts confirmed, or else a little under what the ladder kept."""
    if confirmed := [one.rate for one in readings if one.kept and one.case.name == goal.capacity_case]:
        return Guess(min(confirmed), was_confirmed=True)
    ladder = [one for one in readings if one.case.name != goal.capacity_case and one.rate]
    rate = Answer(ladder).rate or min((one.rate for one in ladder), default=1)
    return Guess(float(f"{_SHARE_UNDER_ARRIVALS * rate:.3g}"))


def read_load(goal: Goal, case: PlannedCase, record: RoundRecord, figures: Figures) -> Reading:
    """Judge a round that is no search."""
    reading = by_limits(goal, case, record, figures)
    if record.has("overloaded"):
        return replace(reading, outcome="overloaded")
    if reading.kept and case.traits.open_loop:
        if figures.offered and reading.rate >= _KEPT_PACE * figures.offered:
            reading = replace(reading, rate=figures.offered)
        # A short round may absorb a burst that the server could not sustain. So only what it completed
        # counts, and only if the gate has looked for a growing queue.
        elif record.imported_from or record.definitions < 2:
            reading = replace(reading, outcome="unresolved")
    return _unless_doubted(goal, reading)


def read_step(reading: Reading, rate: float, *, met: bool, missed: bool) -> Reading:
    """Add what a search found of a step to what the limits alone say of it."""
    if missed and not reading.missed:
        return replace(reading, rate=rate, outcome="overloaded")
    return replace(reading, rate=rate, outcome=reading.outcome if met or missed else "unresolved")


def read_search(goal: Goal, case: PlannedCase, record: RoundRecord, readings: Sequence[Reading]) -> Reading:
    """Judge a search, from the readings of its steps."""
    missed_at = min((reading.rate for reading in readings if reading.missed), default=None)
    kept = [reading for reading in readings if reading.kept and reading.rate < (missed_at or math.inf)]
    if is_own_search(goal, case, record):  # it confirms a rate on fresh prompts, and only that rate counts
        kept = [reading for reading in kept if reading.rate == record.metrics.get("slo_max_rate")]
    if kept:
        shown = max(reversed(kept), key=lambda reading: reading.rate)
    else:
        shown = min(readings, key=lambda reading: (reading.rate, not reading.missed))
        if shown.kept:
            shown = replace(shown, outcome="unresolved")
    too_high = (one.rate for one in readings if one.missed or (one.excess > 1 and one.rate > shown.rate))
    return _unless_doubted(goal, replace(shown, missed_at=min(too_high, default=None)))


def is_own_search(goal: Goal, case: PlannedCase, record: RoundRecord) -> bool:
    """Whether the search had the goal's limits, and today's rules, so that its own verdicts hold."""
    return record.definitions > 1 and goal.has_limits_of(case.settings.slo)


def by_limits(goal: Goal, case: PlannedCase, record: RoundRecord, figures: Figures) -> Reading:
    latencies = figures.latencies_ms
    excess = max((value / goal.limits[latency] for latency, value in latencies.items()), default=0)
    outcome: Outcome = "kept"
    if figures.metrics.get("failed"):
        outcome = "failures"
    elif excess > 1:
        outcome = "over_limit"
    elif not figures.rate or len(latencies) < len(goal.limits):
        outcome = "unmeasured"
    return Reading(case, record, figures, outcome, figures.rate, excess)


def _unless_doubted(goal: Goal, reading: Reading) -> Reading:
    is_doubted = reading.kept and doubts_on_goal(goal, reading.record)
    return replace(reading, outcome="doubted") if is_doubted else reading


def doubts_on_goal(goal: Goal, record: RoundRecord) -> list[Note]:
    """Those of a round's doubts that cover a figure which the goal is judged by."""
    judged_by = ["request_throughput", *map(goal.metric_of, goal.limits)]
    return [doubt for doubt in record.doubts if any(map(doubt.covers, judged_by))]
