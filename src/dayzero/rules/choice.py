"""Chooses what to deploy, by the one verdict. See docs/recommendation.md."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import pandas as pd

from dayzero.rules.candidate import Candidate, Reason, replicas_for
from dayzero.rules.check_gates import unmet
from dayzero.rules.comparison import BRACKET, describe_cells, judge
from dayzero.rules.goal import Load, Reading
from dayzero.rules.luck import START_LUCK
from dayzero.rules.soundness import disputed_references
from dayzero.study.goal import Goal

Standing = Literal["behind", "needs more", "tied", "open"]
TIE = 1.15
"""Two deployments are tied if neither can be this many times the other, or if their brackets overlap."""
_JUST_UNDER = 1 - 1e-5
"""Keeps a range that ends at a missed load from overlapping one that begins at that load."""
_OUTCOMES = {
    **dict.fromkeys(["other_workload", "no_case"], "other workload"),
    **dict.fromkeys(["failed_start", "failed_round"], "failed"),
    "faked": "faked",
    "failed_gate": "failed a gate",
    "diverges": "diverges",
    "broken_output": "broken",
    "pending": "not measured",
    "misses_goal": "misses the goal",
    "dropped": "dropped",
    "untried": "untried",
}
"""By the reason that excludes a deployment. Any other flaw makes it `unsound`."""


class Lead(NamedTuple):
    """The leader's rate over another's, each divided by the size of its replica."""

    other: Candidate
    standing: Standing
    ratio: float
    low: float
    high: float
    """The ends are NaN unless it is `confirmed`, and infinite or 0 where no heavier load was missed."""
    confirmed: bool
    more_starts: int | None
    missed: Load | None
    """A load of the ladder that the leader kept and the other missed. Their rates then differ by a step of
    the ladder, which says nothing of how much faster the leader is."""


class Choice:
    """What to deploy among the candidates, and how each of the others stands against it."""

    def __init__(self, goal: Goal, candidates: Sequence[Candidate], margin: float) -> None:
        self.goal, self._margin = goal, margin
        self.candidates = {candidate.name: candidate for candidate in candidates}
        self._sound = [candidate for candidate in candidates if not candidate.excluded]
        self.contenders = [candidate for candidate in self._sound if candidate.answer.best]
        self.basis = "gpus" if all(candidate.gpus for candidate in self.contenders) else "replicas"
        """What a replica's rate is divided by: its price in `money`, its `gpus`, or nothing."""
        if all(candidate.hourly_price for candidate in self.contenders):
            self.basis = "money"
        self.open_questions = list(self._missing_results())
        """What leaves it undecided."""
        self.leader: Candidate | None = None
        """The contender with the best figures. It is the answer only if it is also `best`."""
        self.leads: dict[str, Lead] = {}
        """By each other contender."""
        if self.contenders:
            leader = self._leader()
            leads = {lead.other.name: lead for lead in self._leads(leader)}
            self.open_questions += self._doubts_about(leader, leads)
            # Among few requests, one slow reply or one gap between arrivals can put the slower server first.
            others = (candidate for candidate in self._sound if candidate is not leader)
            if leader.answer.shows(goal) or all(_is_beaten(other, leads) for other in others):
                self.leader, self.leads = leader, leads
        self.best = None if self.open_questions else self.leader
        """What to deploy. None unless the status is `recommended` or `tied`."""
        self.tied = [name for name, lead in self.leads.items() if self.best and lead.standing == "tied"]

    @property
    def status(self) -> Literal["recommended", "tied", "undecided", "none"]:
        if self.best:
            return "tied" if self.tied else "recommended"
        return "undecided" if self.open_questions else "none"

    def outcome(self, candidate: Candidate) -> str:
        """What became of a deployment, as the frame `candidates` names it."""
        lead = self.leads.get(candidate.name)
        if candidate is self.best:
            return "recommended"
        if candidate.excluded:
            return _OUTCOMES.get(candidate.excluded.code, "unsound")
        if lead and (self.best or _is_beaten(candidate, self.leads)):
            return lead.standing
        if candidate.answer.best:
            return "undecided"
        return "misses the goal" if candidate.answer.nearest else "unanswered"

    def with_outcome(self, *outcomes: str) -> list[Candidate]:
        return [candidate for candidate in self.candidates.values() if self.outcome(candidate) in outcomes]

    def size(self, candidate: Candidate) -> float:
        return {"money": candidate.hourly_price, "gpus": candidate.gpus, "replicas": 1}[self.basis] or 1

    def __repr__(self) -> str:
        return f"Recommendation: {self.status}" + (f", {self.best.name}" if self.best else "")

    def _missing_results(self) -> Iterator[Reason]:
        everyone, sound = list(self.candidates.values()), self._sound
        gated = [one.name for one in everyone if one.is_unproven and unmet(one.plan.gates, one.checks)]
        waiting = [one.name for one in everyone if one.excluded and one.excluded.code == "pending"]
        # Checks run in the last turn, and a later start may lower a capacity.
        waiting += [one.name for one in sound if one.is_unfinished]
        # A closed loop does not rank deployments as arrivals do. One that is alone needs no rank.
        is_alone = len(sound) == len(self.contenders) == 1
        if self.goal.demand and sound and not sound[0].by_capacity and not is_alone:
            yield Reason("no_capacity", {"names": [one.name for one in sound]})
        elif incomplete := [name for name in waiting if name not in gated]:
            yield Reason("incomplete", {"names": incomplete})
        if gated:
            yield Reason("fidelity_unresolved", {"names": gated})
        for reference, diverging in disputed_references(everyone).items():
            if not self.candidates[reference].excluded:
                yield Reason("reference_disputed", {"names": diverging, "reference": reference})
        if unanswered := [one.name for one in sound if not one.answer.best and not one.answer.nearest]:
            yield Reason("unanswered", {"names": unanswered})

    def _fleet(self, candidate: Candidate, rate: float) -> float:
        """The size of the replicas that the demand takes at this rate. 0 where nothing sizes a fleet."""
        is_sized = self.goal.demand and candidate.load.is_search
        return round(self.size(candidate) * replicas_for(self.goal, rate), 9) if is_sized else 0

    def _leader(self) -> Candidate:
        """Take the smallest fleet, then the highest rate for its size, then the lowest latency."""

        def rank(candidate: Candidate) -> tuple[float, float, float]:
            rate = candidate.load.rate
            # Rounded, so that floating-point error does not break a tie.
            score = float(f"{rate / self.size(candidate):.9g}")
            return self._fleet(candidate, rate), -score, candidate.load.worst.excess

        leader = min(self.contenders, key=rank)
        # A lead within the margin that saves no replica is no reason to change.
        for default in (candidate for candidate in self.contenders if candidate.is_default):
            if (
                rank(default)[0] == rank(leader)[0]
                and 1 < rank(leader)[1] / rank(default)[1] <= 1 + self._margin
            ):
                return default
        return leader

    def _leads(self, leader: Candidate) -> Iterator[Lead]:
        if len(self.contenders) == 1:
            return
        rows = []
        for candidate in self.contenders:
            for reading in candidate.load.readings:
                # A server at a `url` cannot be restarted, so all its rounds share one start.
                start = "" if candidate.plan.is_external else reading.record.start
                size = self.size(candidate)
                rows.append((candidate.name, start, reading.rate / size, _upper(candidate, reading) / size))
        values = pd.DataFrame(rows, columns=["deployment", "start", "value", "upper"])
        cells = describe_cells(values.assign(label="", case="", metric="request_throughput"))
        own, others = cells[cells["deployment"] == leader.name], cells[cells["deployment"] != leader.name]
        pairs = own.merge(others, on=["label", "case", "metric"], suffixes=("_a", "_b"))
        for row in judge(pairs, self._margin).to_dict("records"):
            other, confirmed = self.candidates[row["candidate"]], row["confirmed"]
            is_narrow = row["low"] >= 1 / TIE and row["high"] <= TIE
            brackets_overlap = row["obstacle"] == BRACKET and row["low"] > 0 and math.isfinite(row["high"])
            standing: Standing = "open"
            if row["regression"] == "yes":
                standing = "behind"
            elif self._needs_more(other, leader, confirmed=confirmed):
                standing = "needs more"
            elif is_narrow or brackets_overlap or (confirmed and self._missed_by_luck(other, leader)):
                standing = "tied"
            ratio, low, high = (1 / row[end] if row[end] else math.inf for end in ("ratio", "high", "low"))
            more = None if pd.isna(row["more_rounds"]) else int(row["more_rounds"])
            lighter, heavier = other.load.case.load, leader.load.case.load
            missed = (one for one in other.answer.loads if one.missed and lighter < one.case.load <= heavier)
            yield Lead(other, standing, ratio, low, high, confirmed, more, next(missed, None))

    def _needs_more(self, other: Candidate, leader: Candidate, *, confirmed: bool) -> bool:
        """Whether replicas of another size make a larger fleet, even at the most that one may hold."""
        if self.size(other) == self.size(leader):
            return False
        most = _most(other) * (1 if confirmed else START_LUCK)
        return self._fleet(other, most) > self._fleet(leader, leader.load.rate)

    def _missed_by_luck(self, other: Candidate, leader: Candidate) -> bool:
        """Whether it only just missed the load that the leader kept, and served about as much there."""
        return any(
            load.case.name == leader.load.case.name
            and load.missed
            and not load.is_clearly_missed
            and TIE * load.rate / self.size(other) >= leader.load.rate / self.size(leader)
            for load in other.answer.loads
        )

    def _doubts_about(self, leader: Candidate, leads: dict[str, Lead]) -> Iterator[Reason]:
        if not leader.answer.shows(self.goal):
            over, requests = leader.load.sample
            yield Reason("too_few_requests", {"names": [leader.name], "over": over, "requests": requests})
        usable = (one for one in self.contenders if one is leader or leads[one.name].standing == "tied")
        if unproven := [one.name for one in usable if one.is_unproven]:
            yield Reason("fidelity_unresolved", {"names": unproven})
        for lead in leads.values():
            other, price, names = lead.other, leader.plan.price, [leader.name, lead.other.name]
            has_one_price = price and price.hour and price == other.plan.price
            if has_one_price and leader.gpus and other.gpus and leader.gpus != other.gpus:
                yield Reason("one_price_for_two_sizes", {"names": names, "gpus": [leader.gpus, other.gpus]})
            elif lead.standing == "open" and not (leader.is_unfinished or other.is_unfinished):
                code = "more_starts" if lead.confirmed else "measured_once"
                if math.isinf(_most(other)):
                    code = "no_load_missed"
                elif leader.plan.is_external or other.plan.is_external:
                    code = "cannot_restart"
                yield Reason(code, {"names": names, "ratio": lead.ratio, "more_starts": lead.more_starts})


def _is_beaten(other: Candidate, leads: dict[str, Lead]) -> bool:
    if lead := leads.get(other.name):
        return lead.standing in ("behind", "needs more")
    return any(load.is_clearly_missed for load in other.answer.loads)


def _upper(candidate: Candidate, reading: Reading) -> float:
    """The most that a round leaves possible of the rate that its deployment keeps.

    Where the client sets the rate, that is the next load that was missed. On a ladder of concurrencies,
    another start might have kept a load that was only just missed.
    """
    if reading.record.steps:
        # Not the lowest miss of all starts: with so narrow a bracket, one in ten identical servers wins.
        return reading.missed_at or math.inf
    heavier = [load for load in candidate.answer.loads if load.case.load > reading.case.load]
    if not reading.case.traits.open_loop:
        return max([reading.rate, *(load.rate for load in heavier if not load.is_clearly_missed)])
    missed = min((load.case.load for load in heavier if load.is_clearly_missed), default=math.inf)
    # A replay's load is its speed, so convert that to requests a second.
    per_load = (reading.figures.offered or reading.rate) / reading.case.load
    return missed * per_load * _JUST_UNDER


def _most(candidate: Candidate) -> float:
    return max(_upper(candidate, reading) for reading in candidate.load.readings)
