"""Converts a study into the plans and the manifest that are stored with its results."""

import shlex
from contextlib import suppress
from importlib.metadata import version
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from dayzero.files import bundled, write_atomic
from dayzero.judging.comparing_groups import group_plans
from dayzero.judging.screening import screening_of
from dayzero.provenance.lock import pins
from dayzero.provenance.traffic_files import with_case_pins
from dayzero.records.history import History
from dayzero.records.inputs import store_inputs
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedCase, PlannedDeployment
from dayzero.records.migrations.history import history_of
from dayzero.redaction import redact
from dayzero.report.export.author_files import store_author_files
from dayzero.rules.changes import UNSET
from dayzero.serving.observing import observe, present
from dayzero.study.cases import LIMITS, Case, Slo, Validity
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study, case_key, check_key, server_key


def planned_case(
    deployment: Deployment, case: Case, server: str = "", history: History | None = None
) -> PlannedCase:
    return PlannedCase.of(
        case,
        rounds=deployment.rounds_of(case),
        starts=1 if deployment.url else min(deployment.starts, deployment.rounds_of(case)),
        key=case_key(deployment, case, server),
        earlier_keys=_earlier_keys(deployment, case, server, history) if history else {},
    )


def _earlier_keys(deployment: Deployment, case: Case, server: str, history: History) -> dict[str, Validity]:
    """Find the keys that this measurement may have had under other limits of the gate, SLO or context."""
    cases, limits = [case], [deployment.validity]
    for earlier in map(Slo.model_validate, history.slos.get(case.name, [])):
        is_same_search = case.slo and earlier.stated(exclude=LIMITS) == case.slo.stated(exclude=LIMITS)
        if is_same_search and earlier != case.slo:
            cases.append(case.model_copy(update={"slo": earlier}))
    if case.traits.drops_long_requests:
        had = (keys.get("max_context") for keys in history.keys.values() if keys["name"] == case.name)
        contexts = dict.fromkeys([case.max_context, *had])
        cases = [one.model_copy(update={"max_context": context}) for one, context in product(cases, contexts)]
    for stated in history.validities:
        with suppress(ValidationError):  # written by a later version of dayzero
            limits.append(Validity.model_validate(stated))
    deployments = [deployment.model_copy(update={"validity": validity}) for validity in dict.fromkeys(limits)]
    # The first of each are the present ones.
    _, *variants = product(deployments, cases)
    return {case_key(variant, its_case, server): variant.validity for variant, its_case in variants}


def planned_deployment(
    study: Study,
    deployment: Deployment,
    results: ResultsDir | None = None,
    cases: list[Case] | None = None,
    observed: dict[str, str] | None = None,
) -> PlannedDeployment:
    """Build a deployment's plan with its pins: by default for all its cases, as this machine observes it."""
    results = results or ResultsDir.of(study.study)
    cases = deployment.matrix if cases is None else cases
    plan = stated_deployment(deployment, cases, history_of(results, deployment.name))
    observed = _observed(results, deployment, plan.server_key) if observed is None else observed
    has_files = any(case.dataset or case.trace for case in cases)  # a large study's manifest is slow to read
    pinned = with_case_pins(study, cases, plan.cases, results.last_plan(plan.name) if has_files else None)
    return plan.model_copy(update={"pins": pins(study, deployment), "observed": observed, "cases": pinned})


def _observed(results: ResultsDir, deployment: Deployment, server: str) -> dict[str, str]:
    """Fingerprint the variables and config files that a deployment reads.

    One that is absent on this machine keeps its last value, until a server has started without it.
    """
    earlier, starts = results.last_plan(deployment.name), results.starts(deployment.name)
    last = earlier.observed if earlier and earlier.server_key == server else {}
    latest_start = next((start.observed for start in reversed(starts) if start.ready_at), {})
    inherited = {fact: value for fact, value in last.items() if latest_start.get(fact) != UNSET}
    return inherited | present(observe(deployment))


def stated_deployment(
    deployment: Deployment, cases: list[Case] | None = None, history: History | None = None
) -> PlannedDeployment:
    """Build a plan from the study's text alone, without pins.

    An audit calls this on a stranger's study, so it must not open any file that the study names.
    """
    server = history.key_of(deployment) if history else server_key(deployment)
    matrix = deployment.matrix if cases is None else cases
    return PlannedDeployment(
        name=deployment.name,
        engine=deployment.engine,
        settings=deployment.settings(),
        server_key=server,
        cases=[planned_case(deployment, case, server, history) for case in matrix],
        checks={group: check_key(deployment, group, server) for group in deployment.check_groups()},
        gates=list(deployment.gates),
        validity=deployment.validity.stated(),
        recipe=deployment.recipe,
        swept=deployment.swept,
        price=deployment.price,
        context=deployment.stated_context,
        expected_gpus=deployment.expect.count if deployment.url else None,
        **group_plans(deployment),
    )


def store_manifest(study: Study, text: str, overrides: list[str]) -> None:
    """Store what the study asks for, its file's text, its lock and the author's files, beside the results."""
    results = ResultsDir.of(study.study)
    report = store_author_files(study, results)
    store_inputs(study, results)
    plans = [planned_deployment(study, deployment) for deployment in study.deployments.values()]
    # First, because the history of older results comes from the files that are replaced below.
    for plan in plans:
        history = history_of(results, plan.name).including(plan, study.deployments[plan.name].seed)
        history.write(results.history_file(plan.name))
    secrets = {secret for deployment in study.deployments.values() for secret in deployment.secrets()}
    write_atomic(results.study_file, redact(text, secrets))
    if study.lock_file.exists():
        write_atomic(results.lock_file, study.lock_file.read_bytes())
    command = [*_command(study.file), *(["--config", *overrides] if overrides else [])]
    Manifest(
        study=study.study,
        title=study.title,
        margin=study.margin,
        goal=study.goal,
        # Each word is redacted before it is quoted, because the quoting would hide a secret's shape.
        command=shlex.join(redact(word, secrets) for word in command),
        dayzero_version=version("dayzero"),
        deployments=plans,
        report=report,
    ).write(results.manifest_file)
    screening_of(results, study.goal, plans).store(results)


def _command(file: Path) -> list[str]:
    here = Path.cwd()
    name = str(file.relative_to(here)) if file.is_relative_to(here) else file.name
    if bundled("Snakefile").parent != here:
        return ["dayzero", "run", name]
    command = ["snakemake", "--cores", "8", "report"]
    if name != "config/config.yaml":
        command += ["--configfile", name]
    return command
