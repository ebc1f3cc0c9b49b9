"""When the requests of an open loop arrive, and at which rates an SLO search looks."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice

from dayzero.records.columns import Column
from dayzero.records.rounds import SloStep
from dayzero.study.cases import Slo


def arrivals(requests: int, rate: float, *, poisson: bool, seed: str) -> Sequence[int]:
    """Return arrival times in microseconds. Poisson gaps are scaled to give exactly the rate."""
    chance = random.Random(seed)
    gaps = (-math.log1p(-chance.random()) if poisson else 1.0 for _ in range(requests - 1))
    times = Column("d", accumulate(gaps, initial=0.0))
    scale = 1e6 * (requests - 1) / rate / (times[-1] or 1)
    return Column("q", (round(moment * scale) for moment in times))


def own_times(due_s: Sequence[float], speed: float) -> Sequence[int]:
    """A workload's own times at a speed, in microseconds from the first."""
    first_s = due_s[0]
    return Column("q", (round((moment - first_s) / speed * 1e6) for moment in due_s))


def mix_order(weights: Mapping[str, float]) -> Iterator[str]:
    """Kinds in an endless order that keeps each as near to its share as can be, all the way through."""
    total = sum(weights.values())
    owed = dict.fromkeys(weights, 0.0)
    while True:
        owed = {kind: debt + weights[kind] for kind, debt in owed.items()}
        most_owed = max(owed, key=owed.__getitem__)
        owed[most_owed] -= total
        yield most_owed


def mix(weights: Mapping[str, float], requests: int) -> list[str]:
    return list(islice(mix_order(weights), requests))


def next_rate(slo: Slo, steps: Sequence[SloStep]) -> float | None:
    """Bisect on a logarithmic scale. A limit of the range is tried last, if every step pointed to it."""
    if len(steps) >= slo.steps:
        return None
    met = [step.rate for step in steps if step.met]
    missed = [step.rate for step in steps if not step.met]
    if steps and len(steps) == slo.steps - 1 and not (met and missed):
        return slo.max_rate if met else slo.min_rate
    return math.sqrt(max(met, default=slo.min_rate) * min(missed, default=slo.max_rate))
