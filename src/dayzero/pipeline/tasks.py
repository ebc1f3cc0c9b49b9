"""What a study has left to do: its rounds and checks in the order of running, and whom to screen."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.findings.screening_reasons import why
from dayzero.judging.comparing_groups import COMPARING_GROUPS
from dayzero.judging.screening import Screening, screening_of
from dayzero.judging.slots import Slots
from dayzero.pipeline.earlier import renamed_deployments
from dayzero.pipeline.manifest import planned_deployment
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedDeployment
from dayzero.records.slots import Slot, State, starts_of
from dayzero.rules.changes import SERVED_NAME, VERSION
from dayzero.rules.goal import goal_cases
from dayzero.rules.screening import UNSCREENED, Decision
from dayzero.rules.turns import Planned, deal, rounds_that_fit
from dayzero.serving.sharing import first_sharers
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study
from dayzero.wording import grouped

Observed = Mapping[str, Mapping[str, str]]
"""For each deployment, the facts that its running server reports."""
SCREENING = "screening"
"""In DEPLOYMENT/CASE/ROUND, it names the screening round."""
_HEALTH_TIMEOUT_S = 2


@dataclass(frozen=True, kw_only=True)
class Task(Planned):
    """A round or a group of checks, with what is on record of it."""

    slot: Slot[Any]
    state: State
    carried_over: bool = False
    """Whether it is restorable from results under another name, or with other limits."""

    @property
    def needs_server(self) -> bool:
        return self.state not in ("done", "restorable")

    @property
    def output(self) -> str:
        return str(self.slot.path)

    @property
    def name(self) -> str:
        return f"{self.deployment}/{self.subject}" + (f"/{self.round}" if self.round else "")

    @property
    def label(self) -> str:
        return self.subject if self.round else f"{self.subject} checks"

    def is_due(self, screening: Screening) -> bool:
        return screening.is_due(self.deployment, self.subject if self.round else None)

    def is_gate_of(self, screening: Screening) -> bool:
        """Whether this task is a gate that the screening runs."""
        evidence = screening.evidence.get(self.deployment)
        gates = [*evidence.gates_done, *evidence.gates_to_run] if evidence else []
        return not self.round and self.subject in gates


@dataclass(frozen=True)
class Work:
    """What a study asks for, as the records stand."""

    study: Study
    results: ResultsDir
    """Finds the results of a renamed deployment where they still are."""
    plans: dict[str, PlannedDeployment]
    tasks: list[Task]
    """Every task, including those that the screening makes unnecessary."""
    screening: Screening
    wanted: list[Task]
    """The tasks that match the pattern and belong to a deployment that is measured in full."""
    to_screen: dict[str, list[str]]
    """The deployments that get a screening job, in order, each with the gates and cases that it must run."""


def work_of(study: Study, pattern: str = "*", answers: Observed | None = None, *, redo: bool = False) -> Work:
    """Find the tasks and the screening jobs that a pattern asks for.

    With `redo`, a candidate that the pattern names exactly is screened again, unless it is a finalist.
    """
    results = ResultsDir.of(study.study, renamed_deployments(study))
    plans = {name: planned_deployment(study, own, results) for name, own in study.deployments.items()}
    for name, facts in (answers or {}).items():
        plans[name].observed.update(facts)
    awaited = {name: awaited_scorings(study, name) for name in plans}
    references = {reference for scorings in awaited.values() for reference in scorings.values()}
    names = sorted(plans, key=lambda name: name not in references)  # first those that gates wait for
    tasks = _scorings_first(_in_turns(study, {name: Slots(results, plans[name]) for name in names}), awaited)
    screening = screening_of(results, study.goal, list(plans.values()))

    parts = pattern.strip("/").split("/")
    screening_only = parts[2:3] == [SCREENING]
    named = select(tasks, "/".join(parts[:2]) if screening_only else pattern)
    wanted = [task for task in named if task.is_due(screening) and not screening_only]
    to_screen: dict[str, list[str]] = {}
    for name in dict.fromkeys(task.deployment for task in named if task.deployment in screening.decisions):
        decision = screening.decisions[name]
        if redo and (screening_only or (name == parts[0] and not screening.is_due(name))):
            subjects = {task.subject for task in named if task.deployment == name}
            to_screen[name] = [one for one in _screened_so_far(screening, name) if one in subjects]
        elif not redo and _is_tried_again(results, decision):
            to_screen[name] = [decision.next_subject]
        elif not redo and decision.reason in (*UNSCREENED, "budget", "no_reference"):
            to_screen[name] = []
    for name in list(to_screen):
        for reference in awaited[name].values():
            if reference in screening.decisions and screening.decisions[reference].reason == "unscreened":
                to_screen.setdefault(reference, [])
    if redo and not wanted and not any(to_screen.values()):
        raise DayzeroError(_nothing_to_redo(pattern, screening.decisions.get(named[0].deployment)))
    # A candidate that was skipped gets a job only while the screening of others may still bring it back.
    is_open = any(
        subjects or screening.decisions[name].status == "pending" for name, subjects in to_screen.items()
    )
    # First the references that gates wait for, and then the recipes. The others are judged against these.
    order = sorted(plans, key=lambda name: (name not in references, bool(plans[name].recipe)))
    jobs = {name: to_screen[name] for name in order if name in to_screen and is_open}
    return Work(study, results, plans, tasks, screening, wanted, jobs)


def ask_running_servers(study: Study, names: Collection[str]) -> Observed:
    """Ask each url deployment that has been measured before for its model and version, to see what is stale.

    A server that does not answer is left out. So is a url that several deployments share, because the user
    then starts one server after the other.
    """
    urls = Counter(deployment.url for deployment in study.deployments.values())
    answers = {}
    for name in names:
        deployment = study.deployments[name]
        if not deployment.url or urls[deployment.url] > 1 or not ResultsDir.of(study.study).starts(name):
            continue
        from dayzero.serving import readiness  # loads an HTTP library

        with suppress(DayzeroError):
            endpoint = deployment.endpoint()
            endpoint.call(endpoint.dialect.health, timeout=_HEALTH_TIMEOUT_S)
            endpoint = readiness.identify(endpoint.with_api_found())
            answers[name] = {SERVED_NAME: endpoint.model} | readiness.listed_model(endpoint)
            if version := readiness.engine_version(endpoint):
                answers[name][VERSION] = version
    return answers


def _screened_so_far(screening: Screening, name: str) -> list[str]:
    """List a candidate's gates, the cases that it was measured or failed on, and its next case."""
    evidence, decision = screening.evidence[name], screening.decisions[name]
    steps = [step.case.name for step in evidence.steps if step.reading or step.failure]
    first_step = evidence.steps[0].case.name
    subjects = [*evidence.gates_done, *evidence.gates_to_run, first_step, *steps, decision.next_case]
    return list(dict.fromkeys(filter(None, subjects)))


def _is_tried_again(results: ResultsDir, decision: Decision) -> bool:
    """Whether to screen a deployment again after a failed start.

    A recipe is tried again, because it must be measured. So is a candidate whose engine was never launched:
    that attempt cost no loading time, and the cause may have been another program on the GPUs.
    """
    if decision.status == "pending" or not decision.next_subject:
        return False
    starts = [start for start in results.starts(decision.deployment) if not start.was_interrupted]
    return decision.reason == "recipe" or not starts[-1].launched_at


def _nothing_to_redo(pattern: str, decision: Decision | None) -> str:
    if not decision:
        return f"{pattern}: only a sweep with a goal has screening rounds"
    state = "its ladder ended below that load" if decision.status == "finalist" else why(decision)
    return (
        f"{pattern}: the screening of {decision.deployment} spared this, because {state}; "
        f"`dayzero rerun STUDY {decision.deployment} '*' {SCREENING}` screens it again"
    )


def restore_screening(work: Work) -> None:
    """Accept the earlier attempts that the screening counts. They have no job of their own to do that."""
    goal, results = work.study.goal, ResultsDir.of(work.study.study)  # by now, renamed folders have moved
    slots = [task.slot for task in work.tasks if task.is_gate_of(work.screening)]
    for plan in work.plans.values():
        if goal and plan.swept:
            slots += map(Slots(results, plan).screening, goal_cases(goal, plan.cases))
    for slot in slots:
        slot.restore()


def awaited_scorings(study: Study, deployment: str) -> dict[str, str]:
    """The tasks of other deployments that this one's gates need: by the name of each, its deployment."""
    return {
        f"{reference}/{group.name}": reference
        for group in COMPARING_GROUPS.values()
        if group.needs_reference(study.deployments[deployment].gates)
        and (reference := group.references(study)[deployment]) != deployment
    }


def _in_turns(study: Study, slots: Mapping[str, Slots]) -> list[Task]:
    """List every task turn by turn, with the deployments alternating: A B, B A, A B.

    So a slow drift of the host favours no deployment. With one start each, they run one after the other.
    """
    sharers, names = first_sharers(study), list(slots)
    by_deployment = []
    for name in sorted(names, key=lambda name: names.index(sharers[name])):
        own = _tasks_of_deployment(slots[name], study.deployments[name])
        own = [replace(task, shares_with=sharers[name]) for task in own]
        by_deployment.append(list(map(_moved, own)) if name in slots[name].results.renamed else own)
    tasks = []
    for turn in range(1, max(deployment.starts for deployment in study.deployments.values()) + 1):
        in_order = by_deployment if turn % 2 == 1 else by_deployment[::-1]
        tasks += [task for own in in_order for task in own if task.turn == turn]
    return tasks


def _scorings_first(tasks: list[Task], awaited: Mapping[str, Mapping[str, str]]) -> list[Task]:
    """Move each reference's scoring ahead of the first task that waits for it.

    It joins a start of the reference that comes earlier anyway, if there is one.
    """
    for scoring in [task for task in tasks if task.subject in COMPARING_GROUPS and task.needs_server]:
        after_own_task = None  # the position and the turn just after the reference's latest task
        for index, task in enumerate(tasks[: tasks.index(scoring)]):
            if task.needs_server and task.deployment == scoring.deployment:
                after_own_task = index + 1, task.turn
            elif task.needs_server and scoring.name in awaited[task.deployment]:
                position, turn = after_own_task or (index, task.turn)
                tasks.remove(scoring)
                tasks.insert(position, replace(scoring, turn=turn))
                break
    return tasks


def _tasks_of_deployment(slots: Slots, deployment: Deployment) -> list[Task]:
    """List a deployment's tasks: its gates, then the matrix, then the other checks, which may crash a server.

    Each round covers all cases before the next begins, so that a slow period of the host shows as spread
    and does not bias one case.
    """
    rounds = sorted(_rounds(slots, deployment), key=lambda task: task.round or 0)
    # Checks join a turn that starts the server anyway.
    busy_turns = [task.turn for task in rounds if task.needs_server] or [1]
    gates, others = [], []
    for group in slots.plan.checks:
        slot = slots.checks(group)
        if group in deployment.gate_groups():
            gates.append(Task(deployment.name, group, None, min(busy_turns), slot=slot, state=slot.state()))
        else:
            others.append(Task(deployment.name, group, None, max(busy_turns), slot=slot, state=slot.state()))
    return [*gates, *rounds, *others]


def _rounds(slots: Slots, deployment: Deployment) -> Iterator[Task]:
    name = deployment.name
    for case in slots.plan.cases:
        own = {number: slots.round(case, number) for number in range(1, case.rounds + 1)}
        served_by = starts_of(own) if case.starts > 1 else {}
        kept = {number: served_by[number] for number in rounds_that_fit(served_by, case.rounds, case.starts)}
        turns = deal(kept, case.rounds, min(deployment.starts, case.rounds))
        for number, slot in own.items():
            state = "stale" if number in served_by and number not in kept else slot.state()
            earlier = slot.restorable() if state == "restorable" else None
            rejudged = bool(earlier and slot.stored(earlier.attempt).key != slot.key)
            yield Task(name, case.name, number, turns[number], slot=slot, state=state, carried_over=rejudged)


def _moved(task: Task) -> Task:
    """The task as it will be once its deployment's folder has the new name."""
    path = task.slot.path
    slot = replace(task.slot, path=path.parents[2] / task.deployment / path.parent.name / path.name)
    if task.needs_server:
        return replace(task, slot=slot, state="stale" if path.exists() else "pending")
    return replace(task, slot=slot, state="restorable", carried_over=True)


def server_starts(study: Study, tasks: list[Task]) -> list[str]:
    """The deployment of each start that measuring these tasks takes, in order."""
    starting = (served[0].deployment for served in grouped(tasks, lambda task: task.start).values())
    return [name for name in starting if study.deployments[name].launches]


def select(tasks: list[Task], pattern: str) -> list[Task]:
    """The tasks named by DEPLOYMENT[/CASE[/ROUND]]. A part may hold *; a family stands for its cases."""
    deployment, subject, number, *_ = [*pattern.strip("/").split("/"), "*", "*"]
    number = number.removeprefix("round")
    for part, wanted in (("deployment", deployment), ("subject", subject), ("round", number)):
        known = dict.fromkeys(getattr(task, part) for task in tasks)
        matching = [name for name in known if fnmatchcase(str(name), wanted)]
        if not matching:  # the cases of a family, such as chat-c4 or chat-r2
            matching = [name for name in known if fnmatchcase(str(name), f"{wanted}-[cr][0-9]*")]
        if not matching:
            choices = ", ".join(str(name) for name in known if name)  # a group of checks has no round
            advice = f"choose from {choices}" if choices else "checks have no rounds, so leave the round out"
            raise DayzeroError(f"{pattern}: the study has no {wanted} there; {advice}")
        tasks = [task for task in tasks if getattr(task, part) in matching]
    return tasks
