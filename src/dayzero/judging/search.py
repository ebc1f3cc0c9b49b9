"""Follows an SLO search through its raw files: while it is sent, and again whenever it is judged."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dayzero.metrics.requests import Requests
from dayzero.metrics.round import Summary, metrics_of
from dayzero.records import timings
from dayzero.records.notes import Note, note, problems_in
from dayzero.records.rounds import Metrics, SloStep
from dayzero.records.timings import Guess, Header, Objective
from dayzero.rules.search import Search
from dayzero.rules.steps import RULES, Assessment, assess_step, confirmed, lowest_missed, objective_of
from dayzero.study.cases import Slo


@dataclass(frozen=True)
class Step:
    """What to send in one step, and where to write its raw times."""

    path: Path
    header: Header
    requests: int


class _Refused(Exception):
    pass


def follow(
    slo: Slo,
    requests: int,
    folder: Path,
    gate: Callable[[Path, Metrics], list[Note]],
    send: Callable[[Step], None] | None = None,
    guess: Guess | None = None,
) -> tuple[Summary, list[Note]]:
    """Take steps until the search ends, or one of them fails the gate. Without `send`, use the stored ones.

    Each choice follows from the steps before it. So a stored search serves for other limits too, if those
    lead to the rates that it tried.
    """
    goal = objective_of(slo)
    if not send:
        guess = timings.read_header(timings.step_file(folder, 1)).guess
    steps: list[tuple[Assessment, Metrics]] = []
    notes: list[Note] = []
    overshoots: list[Note] = []

    def take_step(rate: float, count: int) -> Assessment:
        path = timings.step_file(folder, len(steps) + 1)
        if send:
            send(Step(path, Header(rate=rate, objective=goal, guess=guess), count))
        if not path.exists() or not math.isclose(timings.read_header(path).rate or 0, rate):
            notes.append(note("search_unfinished", rate=rate))
            raise _Refused
        steps.append((assess(path, goal, rate), metrics_of(path, goal)))
        # The strides from a guess may go far past the capacity, and past what the client can send.
        may_overshoot = guess and any(step.promising and step.rate < rate for step, _ in steps)
        for found in gate(path, steps[-1][1]):
            kept_in = overshoots if may_overshoot and found.code == "client_lag" else notes
            kept_in.append(found.with_values(at_rate=rate) if found.severity == "problem" else found)
        if problems_in(notes):
            raise _Refused
        return steps[-1][0]

    with suppress(_Refused):
        Search(slo, requests, take_step, guess).run()
        assessments = [assessment for assessment, _ in steps]
        upper_end = lowest_missed(assessments) or math.inf
        notes += [lag for lag in overshoots if lag.values["at_rate"] <= upper_end][:1]
        if (winner := confirmed(assessments, guess)) is None:
            notes.append(note("no_rate_confirmed", rate=min(step.rate for step in assessments)))
        elif math.isinf(upper_end):
            notes.append(note("no_rate_missed", rate=assessments[winner].rate))
    return (summarize_steps(steps, guess) if steps else Summary({})), notes


def summarize_search(paths: Sequence[Path]) -> Summary:
    """Summarize stored steps under the objective that they were sent with."""
    header = timings.read_header(paths[0])
    goal = header.objective
    if goal is None or goal.rules < RULES:
        return _summarize_by_percentiles(paths)
    return summarize_steps([(assess(path, goal), metrics_of(path)) for path in paths], header.guess)


def assess(path: Path, goal: Objective, rate: float | None = None) -> Assessment:
    header, requests = timings.read_header(path), Requests(timings.read_requests(path), chunks=False)
    return assess_step(rate or header.rate or 0, goal, requests, cut_short=bool(header.given_up))


def summarize_steps(measured: Sequence[tuple[Assessment, Metrics]], guess: Guess | None = None) -> Summary:
    assessments = [assessment for assessment, _ in measured]
    steps = [
        SloStep(
            rate=step.rate,
            met=step.met,
            unresolved=bool(step.unresolved),
            notes=step.missed or step.unresolved,
            metrics=metrics,
        )
        for step, metrics in measured
    ]
    winner = confirmed(assessments, guess)
    # Without a confirmed rate, show the last step at the lowest one.
    shown = min(reversed(steps), key=lambda step: step.rate) if winner is None else steps[winner]
    return _summary(steps, shown, is_met=winner is not None, slo_upper_rate=lowest_missed(assessments))


def _summarize_by_percentiles(paths: Sequence[Path]) -> Summary:
    """Give a search of 0.1 the result that it had: a step was met if its measured percentiles were."""
    steps = []
    for path in paths:
        header, metrics = timings.read_header(path), metrics_of(path)
        goal = header.objective or Objective(95)
        tails = {name: metrics[f"p{goal.percentile:g}_{name}_ms"] or 0 for name in goal.limits}
        is_over = any(tails[name] > limit for name, limit in goal.limits.items())
        steps.append(SloStep(rate=header.rate or 0, met=not (metrics["failed"] or is_over), metrics=metrics))
    # The fastest step that met the objective, or else the slowest.
    shown = max(steps, key=lambda step: (step.met, step.rate if step.met else -step.rate))
    return _summary(steps, shown, is_met=shown.met)


def _summary(steps: list[SloStep], shown: SloStep, *, is_met: bool, **further: float | None) -> Summary:
    tokens = sum(step.metrics["total_output_tokens"] or 0 for step in steps)
    result = {"slo_max_rate": shown.rate if is_met else 0.0, **further, "search_output_tokens": tokens}
    return Summary(shown.metrics | result, steps=steps)
