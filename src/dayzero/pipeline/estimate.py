"""Estimates how long a study will take, from the rounds and starts that are on record."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median, mode

from dayzero.judging.slots import Slots
from dayzero.load.workloads.amounts import warmups_of
from dayzero.pipeline.manifest import planned_case
from dayzero.pipeline.tasks import Task, Work, server_starts
from dayzero.prediction.evidence import is_modelled, model_of
from dayzero.prediction.model import NoPrediction, StepModel
from dayzero.prediction.round_time import round_seconds
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedCase, PlannedDeployment
from dayzero.rules.durations import START, Took, most_alike, with_leads
from dayzero.rules.likeness import Load
from dayzero.rules.screening import UNSCREENED
from dayzero.study.schema import Study
from dayzero.wording import listing, rough_duration

Item = tuple[str, str]
"""A deployment, and one round of a case or one group of checks on it."""


@dataclass
class Estimate:
    starts_s: float = 0
    work_s: float = 0
    unknown: list[str] = field(default_factory=list)
    """The starts, cases and groups of checks with nothing like them on record."""
    studies: list[str] = field(default_factory=list)
    """Those whose records were used."""
    predicted_s: float = 0
    """The part of `work_s` that comes from a step model."""

    def __str__(self) -> str:
        if not self.studies:
            scheduled = f"; its arrivals alone take {rough_duration(self.work_s)}" if self.work_s else ""
            return f"no estimate, since no start or round like these is on record in results/{scheduled}"
        text = rough_duration(self.starts_s + self.work_s)
        for seconds, part in (self.starts_s, "for starts"), (self.predicted_s, "predicted"):
            if seconds:
                text += f", {rough_duration(seconds)} of it {part}"
        text += f", from the records of {listing(self.studies, 3)}"
        if self.unknown:
            return f"at least {text}; nothing on record tells the time of {listing(self.unknown, 4)}"
        return f"about {text}"


class _Recorded:
    """The starts and the valid attempts of one deployment, in this study or in another."""

    def __init__(self, results: ResultsDir, plan: PlannedDeployment) -> None:
        self.name = f"{results.folder.name}/{plan.name}"
        self.slots, self.plan = Slots(results, plan), plan
        starts = results.starts(plan.name)
        self.starts_s = [start.ready_at - start.began_at for start in starts if start.ready_at]
        self.attempts: dict[str, list[tuple[float, float]]] = {}
        """By key, the seconds of each attempt's lead and of the attempt itself."""
        for attempt, lead_s, seconds in with_leads(starts, results.attempts(plan.name)):
            if attempt.valid:
                self.attempts.setdefault(attempt.key, []).append((lead_s, seconds))
        self.leads_s = [lead_s for case in plan.cases for lead_s, _ in self.attempts.get(case.key, [])]

    def took(self, subject: str, seconds: float) -> Took:
        return Took(self.name, subject, seconds, self.plan.engine)

    def seconds_of(self, subject: str, case: PlannedCase | None) -> Iterator[float]:
        """How long the same work took here. `case` is None for a start or a group of checks."""
        if subject == START:
            yield from self.starts_s
        elif not case:
            yield from map(sum, self.attempts.get(self.plan.checks.get(subject, ""), []))
        else:
            load = Load.of(case, imported=False)
            for own in self.plan.cases:
                if own.key in self.attempts and not load.differences(Load.of(own, imported=False)):
                    scale = _scale(case, own)
                    yield from (lead_s + scale * seconds for lead_s, seconds in self.attempts[own.key])

    @cached_property
    def step_model(self) -> StepModel | None:
        with suppress(NoPrediction):
            return model_of(self.slots)
        return None


def work_ahead(work: Work, tasks: list[Task], shown: Collection[str]) -> tuple[list[str], list[Item]]:
    """The starts and the items of these tasks, and then those that the screening adds for `shown`.

    Every ladder is taken as climbed, and every place of a finalist as filled.
    """
    starts, items = server_starts(work.study, tasks), [(task.deployment, task.subject) for task in tasks]
    places = work.study.goal.finalists if work.study.goal else 0
    for decision in work.screening.with_status("pending"):
        name, evidence = decision.deployment, work.screening.evidence[decision.deployment]
        if name in shown and decision.reason in UNSCREENED:
            starts.append(name)
            items += [(name, step.case.name) for step in evidence.steps if not step.reading]
            if not evidence.is_recipe:  # a recipe's gates are among the tasks that are due
                items += [(name, gate) for gate in evidence.gates_to_run]
        if name in shown and places and not evidence.is_recipe:
            places -= 1
            starts += [name] * work.study.deployments[name].starts
            items += [(name, case.name) for case in work.plans[name].cases for _ in range(case.rounds)]
    return starts, items


def estimate(study: Study, starts: Sequence[str], work: Sequence[Item], *, predicts: bool = True) -> Estimate:
    """`starts` names the deployment of each start. Each item takes the median of the most alike on record."""
    recorded, result = _on_record(study), Estimate()
    for (name, subject), times in Counter([*((name, START) for name in starts), *work]).items():
        deployment, own_name = study.deployments[name], f"{study.study}/{name}"
        stated = next((case for case in deployment.matrix if case.name == subject), None)
        case = planned_case(deployment, stated) if stated else None
        same_model = recorded[_model_of(deployment.settings())]
        ended = [one.took(subject, took_s) for one in same_model for took_s in one.seconds_of(subject, case)]
        alike = most_alike(ended, own_name, subject, deployment.engine)
        if case and predicts and not alike:
            alike = _predicted(case, same_model, own_name, deployment.engine)
            result.predicted_s += times * sum(took.seconds for took in alike)
        result.studies += [took.deployment.partition("/")[0] for took in alike]
        if alike and subject == START:
            result.starts_s += times * median(took.seconds for took in alike)
        elif alike:
            result.work_s += times * median(took.seconds for took in alike)
        elif stated and stated.rate and (stated.duration or stated.requests):
            result.work_s += times * (stated.duration or stated.request_count / stated.rate)
        else:
            result.unknown.append(
                subject if case else f"the {subject} checks" if subject else "server starts"
            )
    return result


def _predicted(case: PlannedCase, recorded: list[_Recorded], deployment: str, engine: str) -> list[Took]:
    """Ask the step model of the most alike deployment that has rounds. Empty if it has no answer."""
    rounds = [one.took(case.name, lead_s) for one in recorded for lead_s in one.leads_s]
    if not (rounds and is_modelled(case)):
        return []
    name = mode(took.deployment for took in most_alike(rounds, deployment, case.name, engine))
    source = next(one for one in recorded if one.name == name)
    with suppress(NoPrediction):
        if source.step_model:
            round_s = round_seconds(source.step_model, case, warmups_of(case.settings))
            # The shortest lead is mostly the start of a job, and hardly any warm-up.
            return [source.took(case.name, min(source.leads_s) + round_s)]
    return []


def _scale(case: PlannedCase, recorded: PlannedCase) -> float:
    """A round takes time in proportion to its requests. A search chooses their number itself."""
    if case.requests and recorded.requests and case.kind != "slo":
        return case.requests / recorded.requests
    return 1


def _model_of(settings: Mapping[str, object]) -> object:
    model = settings.get("model")
    return model.get("repo") or model.get("path") if isinstance(model, dict) else None


def _on_record(study: Study) -> dict[object, list[_Recorded]]:
    """For each of the study's models, the deployments in results/ that served it."""
    found = {_model_of(one.settings()): list[_Recorded]() for one in study.deployments.values()}
    for file in sorted(ResultsDir.of(study.study).folder.parent.glob("*/manifest.json")):
        manifest = Manifest.read_if_whole(file)
        for plan in manifest.deployments if manifest and not manifest.imported else []:
            model = _model_of(plan.settings)
            # With no model stated, nothing says that another study served the same one.
            if model in found and (model or file.parent.name == study.study):
                found[model].append(_Recorded(ResultsDir(file.parent), plan))
    return found
