"""`plan`: what a study would run, worked out with no network, GPU or container runtime."""

import json
import math
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dayzero.cli.plan_workloads import Sent, preview_cases
from dayzero.errors import DayzeroError, suggest
from dayzero.pipeline.estimate import estimate, work_ahead
from dayzero.pipeline.tasks import server_starts, work_of
from dayzero.pipeline.why_again import why_again
from dayzero.provenance.images import to_run
from dayzero.provenance.lock import environment_of, image_key, images_of, model_key, models_of, read_lock
from dayzero.provenance.prepare import Prepared
from dayzero.provenance.references import parse
from dayzero.records.provenance import Provenance
from dayzero.redaction import conceal, redact
from dayzero.rules.screening import UNSCREENED
from dayzero.serving.launchers.base import Launch
from dayzero.serving.launchers.choice import launcher_for
from dayzero.serving.preparation import weights_elsewhere
from dayzero.serving.weights_fit import fit_warning
from dayzero.study.cases import Case, Kind
from dayzero.study.deployments import MAIN, Deployment, Rank
from dayzero.study.goal import Goal
from dayzero.study.launch import is_image_file
from dayzero.study.lengths import describe, usual_most
from dayzero.study.reader import Reading, read_with_changes
from dayzero.study.schema import Study
from dayzero.study.weights import Model
from dayzero.wording import count, grouped, listing

_CALL_WIDTH = 300
_PLACEHOLDER_PORT = 20_000
_KINDS: dict[Kind, str] = {
    "fixed": "main matrix",
    "rate": "fixed arrival rates",
    "media": "multimodal load",
    "trace": "traces",
    "soak": "soak",
    "slo": "SLO search",
}


def plan(
    study: Path,
    deployment: Annotated[str | None, typer.Argument(help="Show only this deployment, in full.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Show every candidate, case and manifest.")] = False,
) -> None:
    """Show each command and what was changed in it, the rounds and requests, and the time to expect."""
    reading = read_with_changes(study, here=True)
    deployments = reading.study.deployments
    if deployment and deployment not in deployments:
        raise DayzeroError(f"{study} has no deployment {deployment}; {suggest(deployment, deployments)}")
    shown = [deployments[deployment]] if deployment else list(deployments.values())
    typer.echo(_plan_text(reading, shown, full=full or bool(deployment)))


def _plan_text(reading: Reading, shown: list[Deployment], *, full: bool) -> str:
    study = reading.study
    sent = preview_cases(study, shown)
    parts = [f"{study.study}: {study.title}" if study.title else study.study]
    first_with: dict[tuple[str, ...], str] = {}
    for deployment in shown:
        if deployment.recipe and not full:
            continue
        cases = tuple(_cases(study, deployment, sent[deployment.name], full=full))
        first = first_with.setdefault(cases, deployment.name)
        if first != deployment.name and len(cases) > 1:
            cases = (f"cases: as for {first}",)
        candidates = () if full else _candidates(reading, deployment)
        parts.append("\n".join([*_server(reading, deployment, full=full), *cases, *candidates]))
    parts.append("\n".join(_totals(study, sent)))
    if not full:
        parts.append("For whole commands, manifests and each case, name a deployment or add --full.")
    secrets = {secret for deployment in study.deployments.values() for secret in deployment.secrets()}
    return redact("\n\n".join(parts), secrets)


def _server(reading: Reading, deployment: Deployment, *, full: bool) -> Iterator[str]:
    yield f"== {deployment.name} ({deployment.engine}) =="
    if deployment.url:
        yield f"uses the server at {deployment.url}, and starts none"
    else:
        prepared, sources = _as_prepared(reading.study, deployment)
        yield from sources
        yield from _launches(reading.study, deployment, prepared) if full else _calls(reading, deployment)
    yield from _remarks(reading, deployment)
    if deployment.stated_context:
        yield f"context: {deployment.stated_context:,} tokens"
    if groups := deployment.check_groups():
        gates = f" (gates: {', '.join(deployment.gates)})" if deployment.gates else ""
        yield f"checks: {', '.join(groups)}{gates}"


def _calls(reading: Reading, deployment: Deployment) -> Iterator[str]:
    """Each server's call on one line. Secrets are masked first, since a cut one could not be found."""
    processes = deployment.processes or {"command": next(iter(deployment.launches.values()))}
    for name, process in processes.items():
        call = process.parsed.server
        text = " ".join(word.raw for word in call.command.words) if call else process.command
        text = " ".join(redact(text).split())
        if not reading.reviews[deployment.name].changes:
            text = textwrap.shorten(text, _CALL_WIDTH, placeholder=" …")
        yield f"{name}: {text}"


def _launches(study: Study, deployment: Deployment, prepared: Prepared) -> Iterator[str]:
    """What a start would run. It uses the launchers' own code, with placeholders for unknown values."""
    # Masking must come before quoting, which could split a secret so that it is not recognised.
    masked = Deployment.model_validate(conceal(deployment.stated()))
    for name, process in deployment.launches.items():
        launch = Launch(study.study, masked, name, "xxxxxx", prepared, Path())
        launcher = launcher_for(deployment, process)
        port = process.port or launcher.default_port
        yield ""
        if name != MAIN:
            yield f"# process {name}"
        if not port:
            yield f"# a free port takes the place of {_PLACEHOLDER_PORT}"
        if isinstance(process, Rank):
            place = "on another node, through srun" if process.rank else "on the first node; it gets the load"
            yield f"# {place}"
            yield "# HEAD_ADDR and HEAD_PORT are set when it starts"
        yield from launcher(launch).describe(port or _PLACEHOLDER_PORT)
        if root := weights_elsewhere(deployment).get(name):
            yield from launcher(replace(launch, helper_root=root)).describe(0)
    yield ""


def _as_prepared(study: Study, deployment: Deployment) -> tuple[Prepared, list[str]]:
    """Predict the result of preparation, from the lock if there is one, and list what it would fetch."""
    lock = read_lock(study)
    lines, models, images, files = [], {}, {}, {}
    root = next(iter(weights_elsewhere(deployment).values()), None)
    for name, model in models_of(deployment).items():
        locked = lock.models.get(model_key(model))
        revision = (locked and locked.revision) or model.revision or "its newest commit"
        source = model.path or f"{model.repo} at {revision}, from {model.hub}"
        lines.append(f"{name}: {source}" + (f", as {model.gguf} GGUF" if model.gguf else ""))
        models[name] = _model_folder(study, model, root)
    for image in images_of(deployment):
        if is_image_file(image):
            files[image] = study.locate(image)
            lines += [f"image: {image}", *_missing([files[image]])]
            continue
        entry, reference = lock.images.get(image_key(image, deployment)), parse(image)
        images[image] = to_run(image, entry) if entry else f"{reference.name}@{reference.digest or 'DIGEST'}"
        remark = "" if entry or reference.digest else " (the first run locks its DIGEST)"
        lines.append(f"image: {image}{remark}")
    if environment := environment_of(deployment):
        lines.append(f"environment: {environment}")
    mounts = {inside: study.locate(source) for inside, source in deployment.mounts.items()}
    lines += _missing(mounts.values())
    return Prepared(Provenance(images=images), models, mounts=mounts, image_files=files), lines


def _missing(paths: Iterable[Path]) -> list[str]:
    return [f"missing: {path}; supply it before the run" for path in paths if not path.exists()]


def _model_folder(study: Study, model: Model, root: str | None) -> Path:
    if model.path and not model.gguf:
        return Path(root, model.path.removeprefix(root).lstrip("/")) if root else study.locate(model.path)
    return Path(root or "/", "VERIFIED", model.repo or Path(str(model.path)).name)


def _remarks(reading: Reading, deployment: Deployment) -> list[str]:
    review = reading.reviews[deployment.name]
    lines = [*(f"changed: {text}" for text in review.changes), *(f"note: {text}" for text in review.remarks)]
    return [*dict.fromkeys(lines), *filter(None, [fit_warning(reading.study, deployment)])]


def _candidates(reading: Reading, recipe: Deployment) -> Iterator[str]:
    """Sum up a sweep: its values, and what holds for some candidates and not for the recipe."""
    candidates = [one for one in reading.study.deployments.values() if one.recipe == recipe.name]
    if not candidates:
        return
    yield f"sweep: {count(len(candidates), 'candidate')}: {listing((one.name for one in candidates), 3)}"
    for key in recipe.swept:
        values = (one.swept[key] for one in (recipe, *candidates))
        texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
        yield f"  {key}: {', '.join(dict.fromkeys(texts))}"
    holds_for: dict[str, list[str]] = {}
    for one in recipe, *candidates:
        for text in _remarks(reading, one):
            holds_for.setdefault(text, []).append(one.name)
    for text, names in holds_for.items():
        if recipe.name not in names:
            yield f"  in {listing(names, 1)}, {text}"


def _cases(study: Study, deployment: Deployment, sent: dict[str, Sent], *, full: bool) -> Iterator[str]:
    """A line for each case, or unless `full` for the loads of each family together."""
    groups = grouped(
        deployment.matrix, lambda case: case.name if full or case.trace else (case.family, _shape(case))
    )
    labelled = {_label(cases): cases for cases in groups.values()}
    width = max(map(len, labelled), default=0)
    for label, cases in labelled.items():
        first = cases[0]
        sizes = sorted(sent[case.name].requests for case in cases)
        least = f"{sizes[0]:,} to " if sizes[0] < sizes[-1] else ""
        size = f"{count(deployment.rounds_of(first), 'round')} of {least}{_requests(first.kind, sizes[-1])}"
        yield f"  {label:{width}}  {_shape(first):>17}  {size}"
        remarks = [f"{first.name}: {line}" if cases[1:] else line for line in sent[first.name].remarks]
        for case in cases:
            remarks += _too_short_for_goal(study.goal, case)
        yield from (f"  {'':{width}}    {line}" for line in remarks)


def _label(cases: list[Case]) -> str:
    """Such as "short-c1, c4, c8"."""
    return ", ".join([cases[0].name, *(case.name.rpartition("-")[2] for case in cases[1:])])


def _too_short_for_goal(goal: Goal | None, case: Case) -> Iterator[str]:
    """Warn of a round of the goal that will have no steady window. metrics/steady.py says when one has."""
    amount = case.sessions or case.requests
    if not (goal and goal.covers(case.family, case.name) and amount) or case.slo:
        return
    needed = 2 * (case.concurrency or 0)
    if case.rate:
        # The limits say how long a request may take, and so how long the ramp may be.
        reply_ms = (goal.tpot_ms or 0) * usual_most(case.output_tokens)
        slowest_ms = goal.e2el_ms or (goal.ttft_ms or 0) + reply_ms
        needed = math.ceil(2 * case.rate * slowest_ms / 1000)
    if amount < needed and not case.speed:
        verb = "may be" if case.rate else "is"
        yield f"warning: {case.name} {verb} too short for the goal's steady window; send {needed:,}"


def _totals(study: Study, sent: dict[str, dict[str, Sent]]) -> Iterator[str]:
    """Count the work of the deployments in `sent`."""
    work = work_of(study)
    tasks = [task for task in work.wanted if task.deployment in sent]
    pending = [task for task in tasks if task.needs_server]
    starts = server_starts(study, pending)
    yield "== in all =="
    yield count(len(starts), "server start") + (f": {listing(starts)}" if starts else "")
    kinds = {(name, case.name): case.kind for name in sent for case in study.deployments[name].matrix}
    by_kind = grouped(tasks, lambda task: kinds[task.deployment, task.subject] if task.round else "checks")
    for kind, label in _KINDS.items():
        if sizes := [sent[task.deployment][task.subject].requests for task in by_kind.get(kind, [])]:
            yield f"{label}: {count(len(sizes), 'round')}, {_requests(kind, sum(sizes))}"
    if checks := by_kind.get("checks"):
        yield f"checks: {count(len(checks), 'group')}"
    if len(pending) < len(tasks):
        yield f"{len(tasks) - len(pending):,} of these {len(tasks):,} rounds and groups are done already"
    yield from why_again(work, tasks)
    if goal := study.goal:  # the totals do not count what its screening adds
        undecided = [one for one in work.screening.with_status("pending") if one.deployment in sent]
        if unscreened := [one.deployment for one in undecided if one.reason in UNSCREENED]:
            steps = f"its gates and single rounds of {goal.case}"
            yield f"screening: one more start, with {steps}, for each of {listing(unscreened, 2)}"
        if candidates := sum(bool(work.plans[one.deployment].recipe) for one in undecided):
            yield f"finalists: up to {min(goal.finalists, candidates)} more, measured like their recipe"
    yield "Warm-ups and the requests of checks are not counted."
    starts, items = work_ahead(work, pending, sent)
    if items:
        yield f"time: {estimate(study, starts, items)}"


def _shape(case: Case) -> str:
    if case.mix:
        return "+".join(case.mix)
    if source := case.dataset or case.trace:
        return source.name
    inputs = case.media.kind if case.media else describe(case.input_tokens or 0)
    return f"{inputs} -> {describe(case.output_tokens or 0)}"


def _requests(kind: str, number: int) -> str:
    prefix = "about " if kind in ("soak", "slo") else ""
    return prefix + count(number, "request")
