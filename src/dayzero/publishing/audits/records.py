"""Audits a study's records in order: the plan, the attempts, the checks, the rounds and the screening."""

from dayzero.judging.screening import ScreeningRecord, screening_of
from dayzero.judging.slots import Slots
from dayzero.publishing.audits.attempts import Starts, audit_slot
from dayzero.publishing.audits.checks import audit_checks
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.plan import audit_plan
from dayzero.publishing.audits.rounds import audit_rounds
from dayzero.publishing.audits.values import mismatch
from dayzero.publishing.stored_study import checked_manifest
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedDeployment


def audit_records(results: ResultsDir, audit: Audit, *, published: bool) -> None:
    """Audit all records. Raises DamagedRecord if the manifest or the lock cannot be read."""
    manifest = checked_manifest(results)
    study = audit_plan(results, manifest, audit, published=published)
    for planned in manifest.deployments:
        slots = Slots(results, planned)
        starts = None if manifest.imported else _starts(results, planned, audit)
        for case in planned.cases:
            for slot in slots.all_of(case):
                audit_slot(slot, starts, planned.server_key, audit)
        for job in planned.checks:
            if starts is None:
                audit.fail(results.manifest_file, f"an imported study has no checks, such as {job}")
                continue
            audit_slot(slots.checks(job), starts, planned.server_key, audit)
            # Without this group in the study, the audit of the plan has failed, and said why.
            deployment = study.deployments.get(planned.name) if study else None
            if study and deployment and job in deployment.check_groups():
                audit_checks(study, deployment, job, slots.checks(job), starts, audit)
    audit_rounds(results, manifest, audit, only_metrics=False)
    audit_screening(results, manifest, audit, published=published)


def _starts(results: ResultsDir, planned: PlannedDeployment, audit: Audit) -> Starts:
    starts = {start.id: start for start in results.starts(planned.name)}
    folders = {path.name for path in results.start_dir(planned.name, "").glob("*")}
    for name in sorted(set(starts) - folders):
        audit.fail(results.start_dir(planned.name, ""), f"a start's id, “{name}”, is not its folder's name")
    return {name: start for name, start in starts.items() if name in folders}


def audit_screening(results: ResultsDir, manifest: Manifest, audit: Audit, *, published: bool = True) -> None:
    """Audit the decisions only. The screening rounds and gates are audited with all the others."""
    screening = screening_of(results, manifest.goal, manifest.deployments)
    file = results.screening_file
    if screening.decisions and not published and not audit.is_all_of_this_release(manifest):
        audit.skip(f"{file.name}, which another release may have written")
        return
    if not file.exists():
        if screening.decisions:
            audit.fail(file, "it is missing")
        return
    stated, derived = _by_name(ScreeningRecord.read(file)), _by_name(screening.record())
    audit.fail(file, *mismatch(stated, derived, "the records", audit))
    for plan in manifest.deployments:
        screened_on = results.screening_starts(plan.name)
        for case in plan.cases if plan.name in screening.decisions else ():
            for slot in Slots(results, plan).rounds(case).values():
                if (record := slot.accepted()) and record.start in screened_on:
                    audit.fail(slot.path, "it was served by the start that screened its deployment")
    audit.checked["screened deployment"] += len(screening.decisions)


def _by_name(record: ScreeningRecord) -> dict[str, object]:
    decisions = {decision.deployment: decision.model_dump() for decision in record.decisions}
    return decisions | {"the number of decisions": len(record.decisions)}
