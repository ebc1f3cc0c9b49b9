"""Decides which candidates of a sweep are worth a full measurement, and what to screen next.

`decide` is a pure function of `Evidence`, which judging/screening_evidence.py reads from the records. The
jobs, the report, the audit and benchmarks/tuning.py all call it. docs/sweeps.md explains the rules.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import mean
from typing import Literal, get_args

from dayzero.records.manifest import PlannedCase
from dayzero.rules.goal import Reading
from dayzero.rules.luck import NOISE, START_LUCK
from dayzero.study.goal import Goal

_STOP_EXCESS = 1.25
"""No heavier load is screened once a latency is this many times its limit."""

ReferenceState = Literal["ready", "awaited", "failed"]
Status = Literal["finalist", "dropped", "untried", "pending"]
_Finalist = Literal["recipe", "contender", "measured"]
_Dropped = Literal["failed_start", "failed_gate", "failed_round", "misses_goal", "cannot_win", "outranked"]
_Untried = Literal["budget", "no_reference"]
_Pending = Literal["unscreened", "awaits_reference", "waiting"]
Reason = Literal[_Finalist, _Dropped, _Untried, _Pending]
_REASONS: dict[Status, object] = dict(
    zip(get_args(Status), (_Finalist, _Dropped, _Untried, _Pending), strict=True)
)
UNSCREENED = ("unscreened", "awaits_reference")
"""While one deployment has such a reason, no finalist is chosen."""


@dataclass(frozen=True)
class Step:
    """One load of the goal's ladder, on one deployment."""

    case: PlannedCase
    reading: Reading | None = None
    failure: str = ""
    """Why it has no reading, if it was tried and will not be tried again."""
    crashed: bool = False
    is_measured: bool = False
    """Whether it has all the rounds of a full measurement."""


@dataclass(frozen=True)
class Evidence:
    """What the records show of a recipe or a candidate."""

    name: str
    steps: list[Step]
    """From the lightest load to the heaviest."""
    is_recipe: bool = False
    failed_start: str = ""
    """The error of its last start."""
    failed_gates: list[str] = field(default_factory=list)
    gates_done: list[str] = field(default_factory=list)
    gates_to_run: list[str] = field(default_factory=list)
    reference: ReferenceState = "ready"
    """The state of the deployment whose scores its fidelity gate needs, if any."""
    size: float = 1
    """What a replica takes, in GPUs or in money. Candidates are ranked by their rate over this."""
    spent_s: float = 0
    """The server time of its screening so far."""
    full_s: float = 0
    """An estimate of the server time of its full measurement, or 0 if there is none."""


class Decision:
    """The screened loads of one deployment, and what becomes of it. `decide` gives it its `reason`.

    Every score is a rate divided by the size of a replica.
    """

    def __init__(self, goal: Goal, evidence: Evidence) -> None:
        self.deployment, self.evidence, self._demand = evidence.name, evidence, goal.demand
        self.reason: Reason = "unscreened"
        self.detail = ""
        """The error, or the failed checks."""
        self.next_subject = self.next_case = ""
        """The group of checks or the round that its screening would do next; and that, if it is a round."""
        self.while_up = ""
        """The gate or case to run next while its server is up. An empty string ends the screening."""
        self.readings, stop = _climb(goal, evidence.steps)
        """They choose the finalists, and no recommendation is based on them."""
        self.rate = max((reading.rate for reading in self.readings if reading.kept), default=0)
        """The highest rate that its screening kept within the goal, in requests a second, or 0."""
        self.stop = stop
        """The first step without a reading. None if the ladder ended at its top, or far past the limits."""
        self.has_failed = bool(stop and stop.failure and (stop.crashed or not self.readings))
        """Whether the first load failed or the server crashed. Any other failure only ends the ladder."""
        is_clear_miss = bool(self.readings) and not _chance_to_keep(self.readings[-1])
        self.is_climbed = not stop or bool(stop.failure) or is_clear_miss
        """Whether enough loads are screened. A clear miss is enough, though a running server goes on."""
        gated = evidence.failed_gates or evidence.gates_to_run or evidence.reference != "ready"
        self.is_sound = self.is_climbed and not self.has_failed and not gated
        self.is_measured = all(step.is_measured for step in evidence.steps[: len(self.readings)])
        above = evidence.steps[len(self.readings) :] if self.is_climbed and self.readings else []
        self.skipped = [step.case.name for step in above if not step.is_measured]
        """Of a finalist: the loads that are not measured, because a lighter one ended its ladder."""

    @property
    def status(self) -> Status:
        return next(status for status, reasons in _REASONS.items() if self.reason in get_args(reasons))

    @property
    def sure_score(self) -> float:
        """The score at the best load that was under the limits by more than the noise."""
        sure = (reading.rate for reading in self.readings if reading.kept and reading.excess <= 1 - NOISE)
        return max(sure, default=0) / self.evidence.size

    @property
    def likely_score(self) -> float:
        """The score to expect of a full measurement, in which a load near its limit may fall either way."""
        expected = 0.0
        for reading in sorted(self.readings, key=lambda reading: reading.rate):
            chance = _chance_to_keep(reading)
            expected = chance * reading.rate + (1 - chance) * expected
        return expected / self.evidence.size

    @property
    def hoped_score(self) -> float:
        """The most that it may reach, the loads that are not screened yet included."""
        rates = [reading.rate for reading in self.readings if _chance_to_keep(reading)]
        if not self.is_climbed:
            if not self.readings or not (load := self.readings[-1].case.load):
                return math.inf
            # The last rate, scaled to the heaviest load, is an upper bound: load makes no request faster.
            rates.append(self.readings[-1].rate * self.evidence.steps[-1].case.load / load)
        return max(rates, default=0) / self.evidence.size

    @property
    def fleet(self) -> float:
        """The size of the fleet that its screening suggests. 0 without a demand."""
        if not self._demand:
            return 0
        rate = self.likely_score * self.evidence.size
        return self.evidence.size * math.ceil(self._demand / rate) if rate else math.inf


def _climb(goal: Goal, steps: Sequence[Step]) -> tuple[list[Reading], Step | None]:
    readings: list[Reading] = []
    for step in steps:
        if not (reading := step.reading):
            return readings, step
        if _may_be_only_a_burst(goal, reading):
            reading = replace(reading, outcome="unresolved")
        readings.append(reading)
        if reading.outcome == "overloaded" or (reading.missed and reading.excess >= _STOP_EXCESS):
            break
    return readings, None


def _may_be_only_a_burst(goal: Goal, reading: Reading) -> bool:
    """Whether a closed loop broke only the limit on TTFT, which arrivals at the same rate may keep.

    Its requests are prefilled together, so each may wait for all the others.
    """
    if not (goal.demand and _is_of_this_release(reading) and reading.outcome == "over_limit"):
        return False
    together = 1 if reading.case.traits.open_loop else reading.case.concurrency or 1
    return all(
        value <= goal.limits.get(latency, 0) * (together if latency == "ttft" else 1)
        for latency, value in reading.figures.latencies_ms.items()
    )


def _is_of_this_release(reading: Reading) -> bool:
    """The finalists that an earlier release chose stand."""
    return reading.record.definitions > 2


def _chance_to_keep(reading: Reading) -> float:
    """A rough chance that every round of a full measurement keeps the goal at this load."""
    if reading.kept or reading.outcome == "over_limit":
        return min(max((1 + NOISE / 2 - reading.excess) / (1.5 * NOISE), 0), 1)
    return 0 if reading.missed else 0.5


def decide(goal: Goal, candidates: Sequence[Evidence]) -> dict[str, Decision]:
    """Decide on each recipe and candidate, by name. No order of screening is assumed."""
    ladders = [Decision(goal, evidence) for evidence in candidates]
    best = max((ladder.sure_score for ladder in ladders if ladder.is_sound), default=0)
    has_time = _has_time_to_screen(goal, candidates)
    for ladder in ladders:
        ladder.reason, ladder.detail = _verdict(ladder, best, has_time=has_time)
        _plan_next(ladder)
        if ladder.evidence.is_recipe and ladder.reason not in UNSCREENED:
            ladder.reason = "recipe"
    if not any(ladder.reason in UNSCREENED for ladder in ladders):
        _choose(goal, ladders, best)
    for ladder in ladders:
        if ladder.status != "finalist" and ladder.is_sound and ladder.is_measured:
            ladder.reason = "measured"
    return {ladder.deployment: ladder for ladder in ladders}


def _plan_next(ladder: Decision) -> None:
    gates, stop = ladder.evidence.gates_to_run, ladder.stop
    if ladder.reason in ("unscreened", "failed_start"):
        ladder.next_case = stop.case.name if stop and not gates else ""
        ladder.next_subject = gates[0] if gates else ladder.next_case
        ladder.while_up = ladder.next_subject if ladder.reason == "unscreened" else ""
    elif ladder.reason == "waiting" and stop and not stop.failure:
        ladder.while_up = stop.case.name  # worth measuring, but not worth starting the server for


def _verdict(ladder: Decision, best: float, *, has_time: bool) -> tuple[Reason, str]:
    """Decide from its own evidence and the best score. A sound candidate near the best is `waiting`."""
    evidence, stop = ladder.evidence, ladder.stop
    failure = f"{stop.case.name}: {stop.failure}" if stop and stop.failure else ""
    if evidence.failed_gates:
        return "failed_gate", "; ".join(evidence.failed_gates)
    if ladder.has_failed:
        return "failed_round", failure
    if not evidence.is_recipe and not ladder.hoped_score:
        return "misses_goal", failure
    if not evidence.is_recipe and ladder.hoped_score < best * (1 - NOISE):
        return "cannot_win", failure
    if evidence.reference != "ready":
        return ("no_reference" if evidence.reference == "failed" else "awaits_reference"), ""
    if ladder.is_sound:
        return "waiting", failure
    if evidence.failed_start:
        return "failed_start", evidence.failed_start
    return ("unscreened" if has_time or evidence.is_recipe or evidence.spent_s else "budget"), ""


def _seconds_left(goal: Goal, candidates: Sequence[Evidence]) -> float:
    """The budget that is left after the screening so far and the full measurement of each recipe."""
    spent = sum(candidate.spent_s for candidate in candidates)
    recipes = sum(candidate.full_s for candidate in candidates if candidate.is_recipe)
    return (goal.budget or math.inf) - spent - recipes


def _has_time_to_screen(goal: Goal, candidates: Sequence[Evidence]) -> bool:
    """Whether one more candidate can be screened, and one finalist still be measured in full."""
    screening = [candidate.spent_s for candidate in candidates if candidate.spent_s and candidate.full_s]
    full = max(candidate.full_s for candidate in candidates)
    return mean(screening or [0]) + full <= _seconds_left(goal, candidates)


def _choose(goal: Goal, ladders: list[Decision], best: float) -> None:
    """Choose the likeliest winners, as many as the goal and its budget allow.

    Places that those near the best leave free go to those that one unlucky start may have put behind, and
    to replicas of a size that suits a low demand.
    """
    least_fleet = min((one.fleet for one in ladders if one.is_sound and one.likely_score), default=math.inf)
    near = [ladder for ladder in ladders if ladder.reason == "waiting"]
    reserves = [
        ladder
        for ladder in ladders
        if (ladder.reason, ladder.evidence.reference) == ("cannot_win", "ready")
        and not ladder.evidence.gates_to_run
        and all(map(_is_of_this_release, ladder.readings))
        and (ladder.hoped_score * START_LUCK >= best or (goal.demand and ladder.fleet <= least_fleet))
    ]
    places, seconds_left = goal.finalists, _seconds_left(goal, [ladder.evidence for ladder in ladders])
    for ladder in sorted([*near, *reserves], key=lambda ladder: (ladder.fleet, -ladder.likely_score)):
        if places and ladder.evidence.full_s <= seconds_left:
            ladder.reason = "contender"
            places -= 1
            seconds_left -= ladder.evidence.full_s
        elif ladder in near:
            ladder.reason = "budget" if places else "outranked"
