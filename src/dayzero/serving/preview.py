"""Shows what a start would run. It uses the launchers' own code, with placeholders for unknown values."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dayzero.provenance.images import to_run
from dayzero.provenance.lock import environment_of, image_key, images_of, model_key, models_of, read_lock
from dayzero.provenance.prepare import Prepared
from dayzero.provenance.references import parse
from dayzero.records.provenance import Provenance
from dayzero.redaction import conceal
from dayzero.serving.launchers.base import Launch
from dayzero.serving.launchers.choice import launcher_for
from dayzero.serving.preparation import weights_elsewhere
from dayzero.study.deployments import MAIN, Deployment, Rank
from dayzero.study.launch import is_image_file
from dayzero.study.schema import Study
from dayzero.study.weights import Model

_PLACEHOLDER_PORT = 20_000


def preview(study: Study, deployment: Deployment) -> list[str]:
    if deployment.url:
        return [f"uses the server at {deployment.url}, and starts none"]
    prepared, lines = _as_prepared(study, deployment)
    # Masking must come before quoting, which could split a secret so that it is not recognised.
    masked = Deployment.model_validate(conceal(deployment.stated(), set()))
    for name, process in deployment.launches.items():
        launch = Launch(study.study, masked, name, "xxxxxx", prepared, Path())
        launcher = launcher_for(deployment, process)
        port = process.port or launcher.default_port
        notes = [f"process {name}"] if name != MAIN else []
        if not port:
            notes.append(f"a free port takes the place of {_PLACEHOLDER_PORT}")
        if isinstance(process, Rank):
            place = "on another node, through srun" if process.rank else "on the first node; it gets the load"
            notes += [place, "HEAD_ADDR and HEAD_PORT are set when it starts"]
        lines += ["", *(f"# {note}" for note in notes)]
        lines += launcher(launch).describe(port or _PLACEHOLDER_PORT)
        if root := weights_elsewhere(deployment).get(name):
            lines += launcher(replace(launch, helper_root=root)).describe(0)
    return [*lines, ""]


def sources(study: Study, deployment: Deployment) -> list[str]:
    """The models, images and environment that a start would fetch."""
    return _as_prepared(study, deployment)[1]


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
