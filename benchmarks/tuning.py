"""Sweeps simulated engines with the real screening rules, and compares that with measuring the full grid.

    tuning.py [RUNS]      RUNS seeded sweeps of each shape; 200 by default

Each sweep has 16 candidates, of which one is the recipe, a ladder of eight concurrencies, and three rounds on
three starts. No engine runs: benchmarks/simulated_engines.py gives each round's metrics and duration.
"""

import math
import random
import sys
from dataclasses import dataclass, replace
from statistics import mean

from simulated_engines import LADDER, SHAPES, Engine, Noise, Start

from dayzero.judging.goal import read_round
from dayzero.rules.goal import Answer, Reading
from dayzero.rules.screening import Decision, Evidence, Step, decide
from dayzero.study.goal import Goal

NEAR_BEST = 0.97
LEAST_HITS = 0.95
MOST_TIME = 0.40
STARTS = 3
GATE_S = 60
START_MINUTES = (2, 33)
"""From a small model to a very large one. Each sweep draws one time, evenly in the logarithm."""
USUAL = Noise(start=0.02, round=0.01, latency=0.02)
NOISY = Noise(start=0.03, round=0.03, latency=0.05)


@dataclass(frozen=True)
class Outcome:
    shape: str
    start_s: float
    is_hit: bool
    is_hit_by_full_grid: bool
    time_share: float
    finalists: int


class Sweep:
    """One seeded sweep. It counts the server time that each way of measuring takes."""

    def __init__(self, shape: str, seed: int, noise: Noise) -> None:
        self.chance, self.noise = random.Random(f"{shape}/{seed}"), noise
        self.engines = {f"c{number}": engine for number, engine in enumerate(SHAPES[shape](self.chance))}
        self.start_s = 60 * math.exp(self.chance.uniform(*map(math.log, START_MINUTES)))
        ttft_ms, tpot_ms = self.chance.uniform(1000, 4000), self.chance.uniform(30, 60)
        self.goal = Goal(case="chat", ttft_ms=ttft_ms, tpot_ms=tpot_ms)
        self.seconds = 0.0

    def start(self, engine: Engine) -> Start:
        self.seconds += self.start_s
        return Start(engine, self.noise, self.chance)

    def measure(self, start: Start, step: int) -> Reading:
        record, seconds = start.round(LADDER[step])
        self.seconds += seconds
        return read_round(self.goal, LADDER[step], record)

    def screen(self) -> dict[str, Decision]:
        """As the `screen` jobs do: one candidate after the other, each until `decide` asks for no more."""
        steps = [Step(case) for case in LADDER]
        evidence = {
            name: Evidence(name, steps, is_recipe=name == "c0", gates_to_run=["fidelity"])
            for name in self.engines
        }
        for name, engine in self.engines.items():
            start = self.start(engine)
            while (decision := decide(self.goal, list(evidence.values()))[name]).while_up:
                evidence[name] = self._perform(decision, evidence[name], start)
        return decide(self.goal, list(evidence.values()))

    def _perform(self, decision: Decision, evidence: Evidence, start: Start) -> Evidence:
        if not start.engine.starts:
            return replace(evidence, failed_start="out of memory")
        if decision.while_up in evidence.gates_to_run:
            self.seconds += GATE_S
            return replace(
                evidence, gates_to_run=[], failed_gates=["fidelity"] if start.engine.broken else []
            )
        steps = list(evidence.steps)
        position = [case.name for case in LADDER].index(decision.while_up)
        steps[position] = Step(LADDER[position], self.measure(start, position))
        return replace(evidence, steps=steps)

    def rate_in_full(self, name: str, skipped: list[str]) -> float:
        starts = [self.start(self.engines[name]) for _ in range(STARTS)]
        steps = [step for step, case in enumerate(LADDER) if case.name not in skipped]
        return Answer(self.measure(start, step) for start in starts for step in steps).rate

    def full_grid(self) -> dict[str, float]:
        """A study without a goal also stops a deployment at a failed start or gate."""
        rates = {}
        for name, engine in self.engines.items():
            self.seconds += GATE_S if engine.starts else 0
            if engine.starts and not engine.broken:
                rates[name] = self.rate_in_full(name, [])
            else:
                self.start(engine)
        return rates

    def true_rate(self, name: str) -> float:
        engine = self.engines[name]
        if engine.broken or not engine.starts:
            return 0
        exact = Start(engine, Noise(0, 0, 0), random.Random(0))
        return Answer(read_round(self.goal, case, exact.round(case)[0]) for case in LADDER).rate

    def picks_well(self, rates: dict[str, float]) -> bool:
        pick = max(rates, key=rates.__getitem__)
        return self.true_rate(pick) >= NEAR_BEST * max(map(self.true_rate, self.engines))


def run(shape: str, seed: int, noise: Noise) -> Outcome:
    sweep = Sweep(shape, seed, noise)
    finalists = [decision for decision in sweep.screen().values() if decision.status == "finalist"]
    rates = {
        finalist.deployment: sweep.rate_in_full(finalist.deployment, finalist.skipped)
        for finalist in finalists
    }
    screened_s, sweep.seconds = sweep.seconds, 0
    grid = sweep.full_grid()
    hits = sweep.picks_well(rates), sweep.picks_well(grid)
    return Outcome(shape, sweep.start_s, *hits, screened_s / sweep.seconds, len(finalists))


def row(label: str, outcomes: list[Outcome]) -> str:
    hits, grid_hits = (
        mean(outcome.is_hit for outcome in outcomes),
        mean(outcome.is_hit_by_full_grid for outcome in outcomes),
    )
    share, finalists = (
        mean(outcome.time_share for outcome in outcomes),
        mean(outcome.finalists for outcome in outcomes),
    )
    return f"{label:28}{len(outcomes):6}{hits:10.1%}{grid_hits:12.1%}{share:8.1%}{finalists:10.1f}"


def main() -> int:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    outcomes = [run(shape, seed, USUAL) for shape in SHAPES for seed in range(runs)]
    print(f"{'':28}{'sweeps':>6}{'within 3%':>10}{'full grid':>12}{'time':>8}{'in full':>10}")
    for shape in SHAPES:
        print(row(shape, [outcome for outcome in outcomes if outcome.shape == shape]))
    for low, high in (2, 8), (8, 16), (16, 33):
        if chosen := [outcome for outcome in outcomes if low <= outcome.start_s / 60 < high]:
            print(row(f"starts of {low} to {high} min", chosen))
    print(row("all", outcomes))
    print(row("all, on a noisy host", [run(shape, seed, NOISY) for shape in SHAPES for seed in range(runs)]))
    hits, share = (
        mean(outcome.is_hit for outcome in outcomes),
        mean(outcome.time_share for outcome in outcomes),
    )
    verdicts = {
        f"within 3% of the best in {hits:.1%} of the sweeps, against {LEAST_HITS:.0%}": hits >= LEAST_HITS,
        f"{share:.1%} of the full grid's server time, against {MOST_TIME:.0%}": share <= MOST_TIME,
    }
    for text, is_met in verdicts.items():
        print(f"{'met' if is_met else 'MISSED'}: {text}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
