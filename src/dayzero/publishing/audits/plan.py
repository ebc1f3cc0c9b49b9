"""Derives the plan from the study file and its lock, and compares the manifest with it."""

from collections.abc import Iterator
from typing import Any

import yaml

from dayzero.errors import DayzeroError
from dayzero.pipeline.manifest import stated_deployment
from dayzero.provenance.lock import Lock, images_of, model_key, models_of
from dayzero.publishing.audits.outcome import RELEASE, Audit
from dayzero.publishing.audits.values import has_placeholder, mismatch
from dayzero.publishing.site import site_command
from dayzero.publishing.stored_study import ran_literally, study_as_run, study_from
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedDeployment
from dayzero.study.cases import LIMITS
from dayzero.study.deployments import Deployment
from dayzero.study.for_goal import capacity_search, ladder_of, starts_for_choice
from dayzero.study.goal import CAPACITY_SUFFIX, Goal
from dayzero.study.schema import Study

_FINGERPRINTS = {"key", "earlier_keys", "pins"}


def audit_plan(results: ResultsDir, manifest: Manifest, audit: Audit, *, published: bool) -> Study | None:
    """Audit the manifest. Returns the study as it was run, or None if there is none to read."""
    if manifest.imported:
        if results.study_file.exists():
            audit.fail(results.manifest_file, "it says that the study was imported, but it has a study file")
        audit.skip("the names and workloads of the imported cases, which have no study file")
        return None
    if not results.study_file.exists():
        audit.fail(results.study_file, "it is missing")
        return None
    try:
        study = _read_study(study_as_run(results), manifest)
    except (DayzeroError, ValueError, TypeError, yaml.YAMLError) as error:
        # Nothing can be checked against such a file, so passing it would excuse any edit.
        reason = " ".join(str(error).splitlines()[:2])
        audit.fail(results.study_file, f"it cannot be read, with the --config of its manifest: {reason}")
        return None
    stated = {"study": manifest.study, "deployments": [planned.name for planned in manifest.deployments]}
    derived = {"study": study.study, "deployments": list(study.deployments)}
    # Beside the results, `dayzero report` may have changed these since the study file was stored.
    if published:
        stated |= _presentation(manifest) | {"command": manifest.command}
        derived |= _presentation(study) | {"command": site_command(manifest)}
    audit.fail(results.manifest_file, *mismatch(stated, derived, "the study file", audit))
    lock = Lock.read(results.lock_file) if results.lock_file.exists() else Lock()
    for planned in manifest.deployments:
        if deployment := study.deployments.get(planned.name):
            problems = [
                *_deployment_problems(manifest, planned, deployment, audit),
                *_pin_problems(planned, deployment, lock),
            ]
            audit.fail(results.manifest_file, *(f"in {planned.name}, {problem}" for problem in problems))
    audit.checked["plan"] += 1
    return study


def _presentation(source: Manifest | Study) -> dict[str, Any]:
    deployments = source.deployments.values() if isinstance(source, Study) else source.deployments
    return {
        "title": source.title,
        "margin": source.margin,
        "goal": source.goal.stated() if source.goal else None,
        "price": [deployment.price.stated() if deployment.price else None for deployment in deployments],
        "report": [bool(source.report.text), source.report.standalone, list(source.report.notebook_names)],
    }


def _read_study(data: dict[str, Any], manifest: Manifest) -> Study:
    study = study_from(data | {"goal": None}, to_run=False, literal=ran_literally(manifest))
    plans = {planned.name: planned for planned in manifest.deployments}
    deployments = {}
    for position, deployment in enumerate(study.deployments.values()):
        deployment.forget_folder()
        # A candidate's name cannot be derived if the site withholds a value that it is made of. Earlier
        # releases shortened a long name in another way.
        if deployment.recipe and (has_placeholder(deployment.swept) or ran_literally(manifest)):
            planned = manifest.deployments[position] if len(plans) == len(study.deployments) else None
            if planned and planned.recipe == deployment.recipe:
                deployment = deployment.model_copy(update={"name": planned.name})
        if planned := plans.get(deployment.name):
            deployment = _with_what_the_goal_added(deployment, planned, has_rivals=len(study.deployments) > 1)
        deployments[deployment.name] = deployment
    goal = Goal.model_validate(data["goal"]) if data.get("goal") else None
    return study.model_copy(update={"goal": goal, "deployments": deployments})


def _with_what_the_goal_added(
    deployment: Deployment, planned: PlannedDeployment, *, has_rivals: bool
) -> Deployment:
    """Add the starts and the search that the manifest has, as far as a goal may have added them.

    The file's own goal cannot tell: `dayzero report` may have changed it, and 0.1 and 0.2 added nothing.
    """
    starts, capacity = deployment.starts, None
    has_several = any(case.starts > 1 for case in planned.cases)
    if has_rivals and has_several and "starts" not in deployment.model_fields_set:
        starts = starts_for_choice(deployment)
    search = planned.cases[-1].settings if planned.cases else None
    if search and search.slo and search.family not in deployment.cases:
        limits = search.slo.model_dump(include=LIMITS)
        goal = Goal.model_construct(case=search.family.removesuffix(CAPACITY_SUFFIX), **limits)
        if ladder := ladder_of(goal, deployment):
            # The ladder may have got its limit from other deployments, and the search then has none.
            case = ladder[0] if search.max_context else ladder[0].model_copy(update={"max_context": None})
            capacity = capacity_search(goal, case, 1 if deployment.url else starts)
    return deployment.replacing(starts=starts, capacity=capacity)


def _deployment_problems(
    manifest: Manifest, planned: PlannedDeployment, deployment: Deployment, audit: Audit
) -> Iterator[str]:
    stated, derived = _comparable(planned), _comparable(stated_deployment(deployment))
    if manifest.dayzero_version != RELEASE:  # that release may not have had a field
        unset = PlannedDeployment(name="").model_dump(mode="json")
        derived |= {name: stated.get(name) for name in derived if stated.get(name) == unset.get(name)}
    if deployment.container and has_placeholder(deployment.container.volumes):
        # Once paths are withheld, a model's path cannot be followed from the command through its volume.
        withheld = [key for key in ("model", "models") if has_placeholder(stated["settings"].get(key))]
        derived["settings"] = {key: stated["settings"][key] for key in withheld} | derived["settings"]
    yield from mismatch(stated, derived, "the study file", audit)
    keys = [*(case.key for case in planned.cases), *planned.checks.values()]
    if len(set(keys)) < len(keys):
        yield "two cases or groups of checks have the same key"


def _comparable(planned: PlannedDeployment) -> dict[str, Any]:
    """Leave out the fingerprints. A site withholds them, and lacks the files that they depend on."""
    data = planned.model_dump(
        mode="json", exclude={"server_key", "pins", "observed", "cases", "checks", "price"}
    )
    return data | {
        "checks": list(planned.checks),
        "case names": [case.name for case in planned.cases],
        "cases": {case.name: case.model_dump(mode="json", exclude=_FINGERPRINTS) for case in planned.cases},
    }


def _pin_problems(planned: PlannedDeployment, deployment: Deployment, lock: Lock) -> Iterator[str]:
    if deployment.url:
        return
    for name, model in models_of(deployment).items():
        locked = lock.models.get(model_key(model))
        # The digest covers the names of the files, so it cannot be computed if one is withheld.
        if not locked or any(has_placeholder(file.path) for file in locked.files):
            continue
        if planned.pins.get(f"weights {name}") != locked.digest:
            yield f"the pin of the weights `{name}` is not the digest of the files in the lock"
    for image in images_of(deployment):
        digests = [entry.digest for key, entry in lock.images.items() if key.rpartition(" ")[0] == image]
        pin = planned.pins.get(f"image {image}")
        if pin and digests and pin not in digests:
            yield f"the pin of the image {image} is not in the lock"
