"""The step model of one deployment: what it predicts, how far off that may be, and what it refuses."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mode
from typing import Self

import numpy as np

from dayzero.errors import DayzeroError
from dayzero.metrics.requests import Floats
from dayzero.prediction.batch import Costs, Lengths, Load, Run, Scheduler, simulate
from dayzero.prediction.fitting import Fit, Measured, fit
from dayzero.records.catalogue import metric
from dayzero.records.timings import Objective
from dayzero.study.lengths import Varied
from dayzero.wording import count, percent

FEWEST_CASES = 3
LONG_RUN = 3000
MOST_REQUESTS = 20_000
_OTHER_BUDGETS = (2048, 32768, 512)
_CLEARLY_BETTER = 0.9
_NEARLY_ALL = 0.9
_MOST_LEFT_OUT = 24
_COVERED = 0.8
"""The share of the left-out cases that are within the stated error."""
_MOST_MISFIT = 0.15
"""By how much the model may miss the throughput of a case that it was given."""
_MOST_MEDIAN_ERROR = 0.25
_MOST_ERROR = 0.5
_LEAST_STALL = 0.7
"""Of the fitted one. On an H100, stalls under arrivals have been 0.75 of it."""
LENGTH_REACH, _LENGTH_REACH_FROM_ONE = 2.0, 1.25


class NoPrediction(DayzeroError):
    """The model does not fit, or the question is far from what was measured."""


@dataclass(frozen=True)
class Prediction:
    metrics: dict[str, float]
    errors: dict[str, float]
    """For each metric, the share by which it may be off in either direction."""


@dataclass(frozen=True)
class StepModel:
    cases: Sequence[Measured]
    fitted: Fit
    cache_tokens: int | None = None
    context: int | None = None
    """The longest request that the server takes."""

    @classmethod
    def of(
        cls,
        cases: Sequence[Measured],
        stated: Scheduler,
        cache_tokens: int | None = None,
        context: int | None = None,
    ) -> Self:
        """Fit the costs, the prompt tokens of a step, and any cap below the stated one."""
        if len(cases) < FEWEST_CASES or not any(case.typical("tpot") for case in cases):
            raise NoPrediction(
                f"a step model needs {FEWEST_CASES} measured cases of single-turn text with a TPOT, and "
                f"{len(cases)} of that kind are on record; measure more loads or lengths"
            )
        if shown := [
            case.decodes_during_prefill for case in cases if case.decodes_during_prefill is not None
        ]:
            stated = replace(stated, decodes_during_prefill=mode(shown))
        best = fit(cases, stated)
        # Streams also level off where prefills set the pace, so a cap must explain the figures better.
        seen = max(case.most_streams or math.inf for case in cases)
        if seen < min(stated.most_running, _NEARLY_ALL * max(case.load.concurrency for case in cases)):
            best = _better(best, fit(cases, replace(stated, most_running=seen)))
        for budget in _OTHER_BUDGETS:
            best = _better(best, fit(cases, replace(best.scheduler, prompt_budget=budget)))
        return cls(cases, best, cache_tokens, context)

    @property
    def long_run(self) -> int:
        """The requests that show the steady state of a rate, even with the largest batch."""
        return min(max(LONG_RUN, 20 * max(case.load.concurrency for case in self.cases)), MOST_REQUESTS)

    def run(self, load: Load, costs: Costs | None = None) -> Run:
        return simulate(costs or self.fitted.costs, self.fitted.scheduler, load)

    @cached_property
    def left_out(self) -> list[tuple[Costs, dict[str, float]]]:
        """For each case, or an even sample: the costs without it, and how far they miss its metrics."""
        found = []
        for position in np.linspace(0, len(self.cases) - 1, min(len(self.cases), _MOST_LEFT_OUT)).round():
            case, costs = self.cases[int(position)], self.fitted.without(int(position))
            found.append((costs, _changes(self.run(case.load, costs).metrics, case.metrics)))
        return found

    @cached_property
    def _doubts(self) -> list[Costs]:
        """For each case: the costs, with decode and prefill each off by as much as that case was missed.

        Under arrivals a small error of the costs is a large one of the latencies, which no closed loop shows.
        """
        return [
            costs.slowed(1 / (1 + misses["output_throughput"])).with_prefill_of(
                self.fitted.costs.slowed(1 + misses.get("p95_ttft_ms", 0))
            )
            for costs, misses in self.left_out
        ]

    @property
    def _other_stalls(self) -> list[Costs]:
        """Costs that closed loops hardly tell from the fitted ones, though arrivals do.

        The CPU's time for a first token may stall the other streams, or pass outside the engine.
        """
        if any(case.load.due for case in self.cases):
            return []
        costs = self.fitted.costs
        least, most = _LEAST_STALL * costs.least_prefill, costs.least_prefill + costs.outside_engine
        return [costs.stalling(least), costs.stalling(most)]

    @cached_property
    def _misfits(self) -> list[float]:
        changes = (_changes(self.run(case.load).metrics, case.metrics) for case in self.cases)
        return [abs(change["output_throughput"]) for change in changes]

    def require_fit(self) -> None:
        for case, miss in zip(self.cases, self._misfits, strict=True):
            if miss > _MOST_MISFIT:
                raise NoPrediction(
                    f"the step model does not fit this server: it misses the throughput of {case.name} "
                    f"by {percent(miss)}"
                )
        for name in "output_throughput", "p95_tpot_ms":
            errors = [abs(misses[name]) for _, misses in self.left_out if name in misses]
            if errors and (error := float(np.median(errors))) > _MOST_MEDIAN_ERROR:
                raise NoPrediction(
                    f"the step model misses the {metric(name).noun} of a case that it is not given by "
                    f"{percent(error)} at the median; measure more loads or lengths"
                )

    def predict(self, load: Load) -> Prediction:
        """A metric whose error is not known, or is over a half, is left out."""
        self.require_reach(load.requests)
        run = self.run(load)
        self._require_measured_batch(run)
        shifts = [_changes(self.run(load, costs).metrics, run.metrics) for costs in self._doubts]
        others = [
            _changes(self.run(load, costs).metrics, run.metrics) for costs in self._other_stalls if load.due
        ]
        errors = {}
        for name in run.metrics:
            known = [
                max(abs(misses[name]), abs(shift[name]))
                for (_, misses), shift in zip(self.left_out, shifts, strict=True)
                if name in misses
            ]
            if known and (error := _error(known, [other[name] for other in others])) <= _MOST_ERROR:
                errors[name] = error
        return Prediction({name: run.metrics[name] for name in errors}, errors)

    def predict_steady(self, requests: Sequence[Lengths], rate: float) -> Prediction:
        """Predict a rate that goes on for ever. That has no duration, and no answer if the queue grows."""
        self.require_reach(requests)
        if not self.run(Load.poisson(requests, rate)).keeps_up:
            raise NoPrediction(
                f"its queue would grow at {rate:g} requests/s, so the latencies depend on how long that "
                "lasts; give the number of requests, or a lower rate"
            )
        found = self.predict(Load.poisson(requests, rate))
        tokens = float(np.mean([request.reply for request in requests]))
        offered = {"request_throughput": rate, "output_throughput": rate * tokens}
        metrics = {name: value for name, value in found.metrics.items() if name.endswith("_ms")}
        return Prediction(offered | metrics, found.errors | dict.fromkeys(offered, 0.0))

    def predict_capacity(self, requests: Sequence[Lengths], objective: Objective) -> Prediction:
        """Predict the highest Poisson rate that keeps the limits, and the latencies at that rate."""
        self.require_reach(requests)
        if not (rate := self.highest_rate(requests, objective)):
            raise NoPrediction("by the step model no rate keeps these limits: a lone request breaks them")
        found = self.predict_steady(requests, rate)

        def shifts(other_costs: list[Costs]) -> list[float]:
            return [self.highest_rate(requests, objective, costs) / rate - 1 for costs in other_costs]

        if (error := _error(shifts(self._doubts), shifts(self._other_stalls))) > _MOST_ERROR:
            raise NoPrediction(
                f"the measured cases leave this capacity open by {percent(error)}; measure a case with a rate"
            )
        latencies = {name: value for name, value in found.metrics.items() if name.endswith("_ms")}
        return Prediction({"slo_max_rate": rate} | latencies, {"slo_max_rate": error} | found.errors)

    def highest_rate(
        self, requests: Sequence[Lengths], objective: Objective, costs: Costs | None = None
    ) -> float:
        """Find the highest rate with a stable queue and latencies within the limits, or 0."""

        def holds(rate: float) -> bool:
            run = self.run(Load.poisson(requests, rate), costs)
            return run.keeps_up and all(
                np.percentile(run.latencies[latency], objective.percentile) <= limit_ms
                for latency, limit_ms in objective.limits.items()
            )

        at_once = self.run(Load(requests, len(requests)), costs).metrics["request_throughput"]
        low, high = at_once / 2, at_once
        while not holds(low):
            low, high = low / 4, low
            if low < at_once / 10_000:
                return 0
        while high / low > 1.01:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if holds(middle) else (low, middle)
        return low

    @cached_property
    def _measured_lengths(self) -> Floats:
        return np.array([_usual_lengths(case.load.requests) for case in self.cases])

    def require_reach(self, requests: Sequence[Lengths]) -> None:
        """Refuse a model that does not fit, and lengths that are far from the measured ones."""
        self.require_fit()
        measured = self._measured_lengths
        (shortest, _, _), (_, longest, most_context) = measured.min(axis=0), measured.max(axis=0)
        # With one length, nothing tells the cost of a token from that of a request.
        reach = LENGTH_REACH if longest >= 2 * shortest else _LENGTH_REACH_FROM_ONE
        short, long, context = _usual_lengths(requests)
        if self.context and context > self.context:
            raise NoPrediction(f"{context:,.0f} tokens do not fit the server's context of {self.context:,}")
        if short < shortest / reach or long > longest * reach or context > most_context * reach:
            raise NoPrediction(
                "these lengths are far from what was measured: ask for prompts of "
                f"{math.ceil(shortest / reach):,} to {int(longest * reach):,} tokens, and at most "
                f"{int(most_context * reach):,} with the reply"
            )

    def _require_measured_batch(self, run: Run) -> None:
        """Beyond the measured batch there may be a cap that no one stated, or the end of the KV cache."""
        streams, tokens = run.usual_most
        most_streams, most_tokens = np.max(
            [run.stretches[3:5].max(axis=1) for run in self.fitted.runs], axis=0
        )
        if streams > most_streams * (2 if math.isfinite(self.fitted.scheduler.most_running) else 1):
            raise NoPrediction(
                f"that load would run {count(round(streams), 'request')} at once, and the heaviest that was "
                f"measured ran {most_streams:,.0f}; measure a higher concurrency"
            )
        if tokens > (room := max(most_tokens, self.cache_tokens or 2 * most_tokens)):
            raise NoPrediction(
                f"that load would hold {tokens:,.0f} tokens at once, and the KV cache is not known to hold "
                f"more than {room:,.0f}"
            )


def drawn(prompt: int | Varied, reply: int | Varied, number: int) -> list[Lengths]:
    """Draw the lengths of so many requests, the same each time."""
    chance = random.Random(0)

    def lengths(length: int | Varied) -> list[int]:
        if isinstance(length, int):
            return [length] * number
        return [length.quantile((rank + 0.5) / number) for rank in chance.sample(range(number), number)]

    return list(map(Lengths, lengths(prompt), lengths(reply)))


def _error(of_left_out: Sequence[float], of_other_stalls: Sequence[float]) -> float:
    return float(max([np.quantile(np.abs(of_left_out), _COVERED), *np.abs(of_other_stalls)]))


def _better(likelier: Fit, other: Fit) -> Fit:
    return other if other.misfit < _CLEARLY_BETTER * likelier.misfit else likelier


def _usual_lengths(requests: Sequence[Lengths]) -> tuple[float, float, float]:
    """Return a short prompt, a long one, and a long one with its reply. The rarest lengths do not count."""
    prompts, replies, _ = np.array(requests).T
    short, long = np.percentile(prompts, [5, 95])
    return float(short), float(long), float(np.percentile(prompts + replies, 95))


def _changes(values: Mapping[str, float], bases: Mapping[str, float]) -> dict[str, float]:
    return {name: value / bases[name] - 1 for name, value in values.items() if bases.get(name)}
