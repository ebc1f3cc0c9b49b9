"""The jobs that come before any server starts: weights, image, environment and probe."""

from dayzero.errors import DayzeroError
from dayzero.pipeline.progress_lines import tally
from dayzero.pipeline.run_context import Job
from dayzero.provenance.lock import environment_of, images_of
from dayzero.records.starts import StartRecord, say_warnings
from dayzero.serving import lease
from dayzero.study.deployments import Deployment


def has_work(deployment: Deployment, step: str) -> bool:
    """Whether a deployment needs a step. If not, the rule starts no Python process."""
    if step == "weights":
        return bool(deployment.all_models or deployment.cases_with_files)
    if step == "image":
        return bool(images_of(deployment))
    return bool(environment_of(deployment) or deployment.waive or deployment.check_groups())


def _perform(job: Job, step: str) -> None:
    from dayzero.provenance.prepare import prepare_engine
    from dayzero.serving.preparation import prepare_weights, with_images

    study, deployment, say = job.study, job.deployment, job.say
    if step == "weights":
        if deployment.all_models:
            say("fetching and verifying the weights")
        prepare_weights(study, deployment, say)
    elif step == "image":
        say("pinning and pulling the image")
        locked = prepare_engine(study, deployment.model_copy(update={"environment": None}), say)
        with_images(locked, deployment, say)
    else:
        from dayzero.probes.run import check_waivers

        check_waivers(deployment)
        if environment_of(deployment):
            say("pinning and installing the environment")
            prepare_engine(study, deployment, say)
        if deployment.check_groups():
            from dayzero.checks.run import prepare_groups

            prepare_groups(study, deployment, say)


def prepare(job: Job, step: str) -> None:
    try:
        _perform(job, step)
    except (DayzeroError, OSError) as error:
        record = StartRecord.begin(job.context.run, job.results.server_key(job.deployment))
        _store_failure(job, record.model_copy(update={"error": str(error)}))
        raise


def probe(job: Job) -> None:
    """Probe a deployment through the supervisor, which holds the host lock, and store what was found."""
    record = StartRecord.begin(job.context.run, job.results.server_key(job.deployment))
    if not job.deployment.url:
        try:
            record = lease.ask("probe", job.claim(), job.say)
        except (DayzeroError, OSError) as error:
            record = record.model_copy(update={"error": str(error)})
    record.masked(job.secrets).write(job.results.probes_file(job.label))
    if record.error:
        _store_failure(job, record)
        raise DayzeroError(record.error)
    say_warnings(record.probes, job.say)
    for caveat in record.caveats:
        job.say(caveat.text)
    if record.probes:
        job.say(f"probes: {tally(result.status for result in record.probes)}")


def _store_failure(job: Job, record: StartRecord) -> None:
    """Store the record as a failed start, so that the report can say why the deployment has no results."""
    record.masked(job.secrets).write(job.results.start_dir(job.label, record.id) / "start.json")
