"""Asks the real rules what to deploy on simulated servers, and holds the answers against the truth.

No engine runs. The rounds come from benchmarks/batching_server.py, and are judged as a study's are.
"""

import argparse
import math
import random
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations, product

import numpy as np
from batching_server import Lengths, Server

from dayzero.judging.goal import figures_of, read_round
from dayzero.judging.search import summarize_steps
from dayzero.metrics.requests import Requests
from dayzero.metrics.round import round_metrics
from dayzero.prediction.batch import Scheduler
from dayzero.prediction.evidence import from_requests
from dayzero.prediction.first_guess import predicted_guess, resampled
from dayzero.prediction.fitting import Measured
from dayzero.prediction.model import NoPrediction, StepModel
from dayzero.records.definitions import CURRENT
from dayzero.records.manifest import PlannedCase, PlannedDeployment
from dayzero.records.rounds import RoundRecord
from dayzero.records.timings import Header, Objective, Request
from dayzero.rules.candidate import Candidate, replicas_for
from dayzero.rules.choice import Choice
from dayzero.rules.goal import Answer, Reading, guess_capacity, read_load
from dayzero.rules.search import EarlyStop, Search
from dayzero.rules.steps import RULES, Assessment, assess_step
from dayzero.study.cases import Case
from dayzero.study.fields import DEFAULT_MARGIN
from dayzero.study.for_goal import capacity_search
from dayzero.study.goal import DEFAULT_STARTS, Goal
from dayzero.study.lengths import Varied

START_NOISE = 0.03
"""The standard deviation of the logarithm of a start's speed."""
LADDER = {8: 64, 32: 256, 128: 512}
WORKLOADS = [
    Lengths(1024, 256),
    Lengths(Varied(median=700, p95=2500), Varied(median=200, p95=800)),
    Lengths(Varied(min=256, max=3072), Varied(min=32, max=256)),
]
GOAL = Goal(case="chat", ttft_ms=500, tpot_ms=40)
TRUTH_REQUESTS = 8000
DEMANDS = (2.5, 7, 20, 60)
"""In multiples of what one replica truly holds."""


def poisson_ms(rate: float, count: int, chance: random.Random) -> list[float]:
    """As dayzero sends them: scaled, so that their mean gap is exactly the rate's."""
    times = list(accumulate((chance.expovariate(1) for _ in range(count - 1)), initial=0.0))
    return [time * (count - 1) / times[-1] / rate * 1000 for time in times]


def true_capacity(server: Server, lengths: Lengths, goal: Goal, seed: str) -> float:
    """The highest Poisson rate at which a start of average speed keeps the limits, with a stable queue."""
    chance = random.Random(seed)
    drawn, unit_ms = (
        [lengths.draw(chance) for _ in range(TRUTH_REQUESTS)],
        poisson_ms(1, TRUTH_REQUESTS, chance),
    )

    def holds(rate: float) -> bool:
        served = list(server.serve(drawn, [time / rate for time in unit_ms]))
        ttft = np.percentile([request.gaps_us[0] for request in served], goal.percentile)
        tpot = np.percentile(
            [request.gaps_us[1] / (request.output_tokens - 1) for request in served], goal.percentile
        )
        return ttft <= goal.ttft_ms * 1000 and tpot <= goal.tpot_ms * 1000

    low, high = 0.05, 400.0
    for _ in range(10):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


class Study:
    """One deployment's part of a study: on each start a round of each load, and then the search."""

    def __init__(
        self, server: Server, lengths: Lengths, goal: Goal, seed: str, *, predicts: bool = True
    ) -> None:
        self._predicts = predicts
        self._chance, self._lengths, self._goal = random.Random(seed), lengths, goal
        self.ladder: list[Reading] = []
        self.searches: list[Reading] = []
        self.search_s = 0.0
        self._measured: list[Measured] = []
        for start in range(DEFAULT_STARTS):
            self._server = server.slowed(self._chance.lognormvariate(0, START_NOISE))
            # With a demand the ladder only gives the first guess, so its later rounds need not be simulated.
            if not (goal.demand and start):
                self.ladder += [self._round(users, count, str(start)) for users, count in LADDER.items()]
            if goal.demand:
                self.searches.append(self._search(str(start)))

    def candidate(self, name: str, goal: Goal) -> Candidate:
        plan = PlannedDeployment(name=name)
        return Candidate(goal, plan, Answer(self.searches or self.ladder), by_capacity=bool(self.searches))

    @cached_property
    def _model(self) -> StepModel:
        return StepModel.of(self._measured, Scheduler(self._server.decodes_during_prefill))

    def _draw(self, count: int) -> list[tuple[int, int]]:
        return [self._lengths.draw(self._chance) for _ in range(count)]

    def _round(self, users: int, count: int, start: str) -> Reading:
        due_ms, served = [0.0] * users, []
        for request in self._server.serve(self._draw(count), due_ms):
            served.append(request)
            if len(due_ms) < count:
                due_ms.append(request.end_us / 1000 + 0.001)
        header, requests = Header(concurrency=users), Requests(served)
        record = RoundRecord(
            valid=True, definitions=CURRENT, start=start, metrics=round_metrics(header, requests)
        )
        case = PlannedCase(name=f"chat-c{users}", family="chat", rounds=DEFAULT_STARTS, concurrency=users)
        if self._goal.demand:
            self._measured.append(from_requests(case.name, served, users, [record.metrics]))
        figures = figures_of(self._goal, header, requests.rows())
        return read_load(self._goal, case, record, replace(figures, metrics=record.metrics))

    def _search(self, start: str) -> Reading:
        goal, steps = self._goal, []
        case = capacity_search(goal, Case(name="chat", family="chat"), DEFAULT_STARTS)
        objective = Objective(goal.percentile, goal.ttft_ms, goal.tpot_ms, RULES)

        def run_step(rate: float, count: int) -> Assessment:
            due_ms = poisson_ms(rate, count, self._chance)
            stop = EarlyStop(rate, objective, count)
            served: list[Request] = []
            is_stopped = False
            for request in self._server.serve(self._draw(count), due_ms):
                served.append(request)
                if not is_stopped and stop(request):
                    unsent = sum(due > request.end_us / 1000 for due in due_ms)
                    is_stopped = unsent > 0
                    del due_ms[len(due_ms) - unsent :]
            self.search_s += served[-1].end_us / 1e6
            ended = Requests(served)
            metrics = round_metrics(Header(rate=rate, objective=objective), ended)
            steps.append((assess_step(rate, objective, ended, cut_short=is_stopped), metrics))
            return steps[-1][0]

        guess = guess_capacity(goal, [*self.ladder, *self.searches])
        if self._predicts:
            with suppress(NoPrediction):
                requests = resampled(self._measured, self._model.long_run)
                guess = predicted_guess(self._model, requests, case.slo, guess)
        Search(case.slo, case.request_count, run_step, guess).run()
        record = RoundRecord(
            valid=True, definitions=CURRENT, start=start, **vars(summarize_steps(steps, guess))
        )
        planned = PlannedCase(
            name=case.name, family=case.family, kind="slo", rounds=1, settings=case.stated()
        )
        return read_round(goal, planned, record)


@dataclass(frozen=True)
class Trial:
    """One server: its truth, and two independent studies of it, with a demand and without."""

    lengths: Lengths
    capacity: float
    sized: list[Study]
    near_rung: Choice


def trial(number: int, *, predicts: bool = True) -> Trial:
    chance = random.Random(f"server {number}")
    lengths = WORKLOADS[number % len(WORKLOADS)]
    capacity = 0.0
    while capacity < 0.5:  # a server that keeps the goal at no useful rate tests no sizing
        server = Server.random(chance, decodes_during_prefill=number % 2 == 0)
        capacity = true_capacity(server, lengths, GOAL, f"truth {number}")
    goal = GOAL.model_copy(update={"demand": 1})
    sized = [Study(server, lengths, goal, f"{number}/{twin}", predicts=predicts) for twin in "ab"]
    # The TPOT that the middle rung has, so that luck decides whether a start keeps it.
    tpot_ms = sized[0].ladder[1].figures.latencies_ms["tpot"]
    at_rung = Goal(case="chat", tpot_ms=tpot_ms * chance.uniform(0.98, 1.05))
    twins = [
        Study(server, lengths, at_rung, f"{number}/rung/{twin}").candidate(twin, at_rung) for twin in "ab"
    ]
    return Trial(lengths, capacity, sized, Choice(at_rung, twins, DEFAULT_MARGIN))


def between(one: Study, other: Study, demand: float) -> Choice:
    goal = GOAL.model_copy(update={"demand": demand})
    return Choice(goal, [one.candidate("one", goal), other.candidate("other", goal)], DEFAULT_MARGIN)


def _fleets(trials: list[Trial], starts: int) -> list[tuple[int, int]]:
    """The recommended replicas and the fewest that suffice. No confirmed rate gives 0, which fails both."""
    fleets = []
    for own in trials:
        for study, multiple in product(own.sized, DEMANDS):
            goal = GOAL.model_copy(update={"demand": multiple * own.capacity})
            rate = Answer(study.searches[:starts]).rate
            fleets.append((replicas_for(goal, rate) if rate else 0, math.ceil(multiple)))
    return fleets


def shares(trials: list[Trial]) -> dict[str, tuple[int, int]]:
    """For each target, how many of its trials count, and how many there were."""
    fleets, on_one_start = _fleets(trials, DEFAULT_STARTS), _fleets(trials, 1)
    unequal = [
        between(*(side.sized[0] for side in pair), 20 * pair[1].capacity)
        for pair in combinations(sorted(trials, key=lambda own: own.capacity), 2)
        if pair[0].lengths == pair[1].lengths and pair[1].capacity > 1.2 * pair[0].capacity
    ]
    twins = [between(*own.sized, 20 * own.capacity) for own in trials]
    near_rung = [own.near_rung for own in trials]
    for name, choices in {
        "unequal": unequal,
        "identical": twins,
        "identical, near a rung": near_rung,
    }.items():
        print(f"{name}: {dict(Counter(choice.status for choice in choices))}")
    counted = {
        "enough": [replicas >= least for replicas, least in fleets],
        "enough on one start": [replicas >= least for replicas, least in on_one_start],
        "lean": [0 < replicas <= 1.3 * least + 1 for replicas, least in fleets],
        "worse": [bool(choice.best and choice.best.name == "one") for choice in unequal],
        "twin": [choice.status == "recommended" for choice in twins],
        "twin near a rung": [choice.status == "recommended" for choice in near_rung],
    }
    return {name: (sum(flags), len(flags)) for name, flags in counted.items()}


TARGETS = {
    "enough": ("the fleet meets its limits", 0.95, 1),
    "enough on one start": ("the same on one start, which a lone deployment gets", 0.95, 1),
    "lean": ("the fleet is at most 1.3 times the least, plus one", 0.90, 1),
    "worse": ("a server over 20% worse is named", 0, 0.01),
    "twin": ("one of two identical servers is recommended", 0, 0.05),
    "twin near a rung": ("the same, without a demand and with a limit near a rung", 0, 0.05),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", type=int, nargs="?", default=60, help="half of each scheduler")
    parser.add_argument("--unpredicted", action="store_true", help="search as if no step model fitted")
    asked = parser.parse_args()
    trials = [trial(number, predicts=not asked.unpredicted) for number in range(asked.servers)]
    studies = [(study, own.capacity) for own in trials for study in own.sized]
    found = np.percentile(
        [Answer(study.searches).rate / truth for study, truth in studies], [0, 5, 50, 95, 100]
    )
    print(f"confirmed over true capacity (least, P5, median, P95, most): {np.round(found, 2)}")
    print(
        f"median server time of a study's searches: {np.median([one.search_s for one, _ in studies]):,.0f} s"
    )
    is_missed = False
    for name, (count, total) in shares(trials).items():
        text, least, most = TARGETS[name]
        is_met = least <= count / total <= most
        is_missed |= not is_met
        print(f"{'met' if is_met else 'MISSED'}: {text} in {count} of {total}, against {least or most:.0%}")
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
