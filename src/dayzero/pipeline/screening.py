"""The jobs of a sweep with a goal: screen one candidate, and name the finalists."""

from collections import Counter

from dayzero.errors import DayzeroError
from dayzero.findings.screening_reasons import why
from dayzero.judging.screening import screening_of
from dayzero.judging.screening_evidence import MAX_FAILURES
from dayzero.pipeline import measuring
from dayzero.pipeline.run_context import Job
from dayzero.records.manifest import PlannedDeployment
from dayzero.rules.screening import Decision

_FAILURES = ("failed_start", "failed_gate", "failed_round")


def screen(job: Job) -> None:
    """Run its gates and climb its ladder, for as long as the records ask for more.

    A fault of the candidate is a finding, and this job then succeeds. Each result is stored as it comes,
    so a killed job loses only the one under way.
    """
    deployment, to_screen, say = job.deployment, job.context.to_screen, job.say
    plans = _plans(job)

    def decide() -> Decision:
        return screening_of(job.results, job.study.goal, plans).decisions[deployment.name]

    performed: list[str] = []

    def perform(subject: str) -> str:
        """Returns the error, if there was one."""
        performed.append(subject)
        try:
            if subject in deployment.check_groups():
                measuring.run_checks(job, subject)
            else:
                measuring.run_screening_round(job, subject)
        except DayzeroError as error:
            say(f"failed: {error}")
            return str(error).partition("\n")[0]
        return ""

    say(f"screening, {list(to_screen).index(deployment.name) + 1} of {len(to_screen)}")
    for subject in to_screen[deployment.name]:
        if subject not in deployment.check_groups() and decide().reason == "failed_gate":
            break
        if error := perform(subject):
            if (decision := decide()).reason not in (*_FAILURES, "unscreened", "recipe"):
                raise DayzeroError(f"its earlier screening stands, because {error}")
            break
    tries: Counter[str] = Counter()
    error = ""
    while subject := (decision := decide()).while_up:
        if decision.reason != "unscreened" and not performed:
            break
        tries[subject] += 1
        if tries[subject] > MAX_FAILURES:  # such as a host that another run occupies
            raise DayzeroError(f"it is not screened: {error or 'its server changed while it ran'}")
        error = perform(subject)
    say(summary(decision))


def name_finalists(job: Job) -> None:
    screening = screening_of(job.results, job.study.goal, _plans(job))
    screening.store(job.results)
    for name, decision in screening.decisions.items():
        job.say(f"{name}: {summary(decision)}")


def summary(decision: Decision) -> str:
    """A line for the console."""
    rate = f" (screened at {decision.rate:.3g} requests/s within the goal)" if decision.rate else ""
    return f"{decision.status}, because {why(decision)}{rate}"


def _plans(job: Job) -> list[PlannedDeployment]:
    return [job.slots(deployment.matrix, name).plan for name, deployment in job.study.deployments.items()]
