"""Pins each image to its platform's digest, or to its id if it was built on this machine."""

import json
import re
from contextlib import suppress
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import cache_dir, write_atomic
from dayzero.progress import Say
from dayzero.provenance.hashing import sha256_of
from dayzero.provenance.lock import LockedImage, Locker, image_key, image_platform
from dayzero.provenance.references import parse
from dayzero.records.notes import Note, note
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment
from dayzero.study.fields import fingerprint
from dayzero.study.launch import Container, is_image_file


def lock_image(image: str, deployment: Deployment, locker: Locker, say: Say, *, recheck: bool) -> LockedImage:
    """Return the image's lock entry, and add it if it is missing.

    With `recheck`, an image that is already locked is looked up again, to notice a moved tag.
    """

    def resolve() -> LockedImage:
        found = _resolve(image, deployment, say)
        say(f"{image} is {found.digest}")
        return found

    key = image_key(image, deployment)
    if is_image_file(image):
        return _lock_file(locker.study.locate(image), key, locker, say)
    known = key in locker.read().images
    entry = locker.entry(lambda lock: lock.images, key, resolve)
    if known and recheck and not parse(image).digest:
        try:
            write_atomic(_last_seen_file(image, entry), _current_digest(image, entry, deployment))
        except DayzeroError as error:
            say(f"cannot tell whether {image} has moved, so the locked digest stands: {error}")
        if warning := moved(image, entry):
            say(f"warning: {warning}")
    return entry


def _lock_file(file: Path, key: str, locker: Locker, say: Say) -> LockedImage:
    if not file.is_file():
        raise DayzeroError(f"image: {file} is no file; paths are relative to the study file")
    digest = f"sha256:{sha256_of(file, say)}"
    entry = locker.entry(lambda lock: lock.images, key, lambda: LockedImage(digest=digest, local=True))
    if entry.digest != digest:
        raise DayzeroError(
            f"{file} has the digest {digest}, and not the locked {entry.digest}; "
            "restore it, or accept it with `dayzero lock --update`"
        )
    return entry


def to_run(image: str, entry: LockedImage) -> str:
    """The pinned name that the container runtime is given."""
    return entry.digest if entry.local else f"{parse(image).name}@{entry.digest}"


def moved(image: str, entry: LockedImage) -> Note | None:
    """Return a warning if the tag had moved at the last check. So a server's start needs no network."""
    digest_file = _last_seen_file(image, entry)
    current = digest_file.read_text() if digest_file.exists() else entry.digest
    if current == entry.digest:
        return None
    return note("tag_moved", said=image, current=current, locked=entry.digest)


def _last_seen_file(image: str, entry: LockedImage) -> Path:
    return cache_dir() / "tags" / fingerprint(image, entry.digest)


def _current_digest(image: str, entry: LockedImage, deployment: Deployment) -> str:
    from dayzero.provenance import registry

    if not entry.local:
        current = registry.digests(parse(image), image_platform(deployment))
        # What was locked without the registry may be the digest of an index.
        return entry.digest if entry.digest in current else current[0]
    local_id, _ = _find_local(image, deployment)
    if not local_id:
        raise DayzeroError("the container runtime has no image of that name")
    return local_id


def _resolve(image: str, deployment: Deployment, say: Say) -> LockedImage:
    from dayzero.provenance import registry

    reference, platform = parse(image), image_platform(deployment)
    only_local = reference.host == "localhost" or re.fullmatch(r"(sha256:)?[0-9a-f]{64}", image)
    local_id, pulled_as = (None, []) if reference.digest else _find_local(image, deployment)
    # As in `docker run`, an image that was built here is preferred to a registry's of the same name.
    if local_id and (only_local or not pulled_as):
        return LockedImage(digest=local_id, local=True)
    if only_local:
        raise DayzeroError(f"image: the container runtime has no {image}; build or load it first")
    try:
        digest, *aliases = registry.digests(reference, platform)
        return LockedImage(digest=digest, aliases=aliases)
    except (registry.Unavailable, registry.NotFound) as error:
        may_exist = isinstance(error, registry.Unavailable)
        if local_id:
            say(f"pinning this machine's {image} by its id, because {error}")
            return LockedImage(digest=local_id, local=True)
        if may_exist and reference.digest:
            say(f"pinning {image} as it is written, because {error}")
            return LockedImage(digest=reference.digest)
        if may_exist and (runtime := _runtime(image, deployment)):
            say(f"the runtime, which may know a mirror, is asked to pull {image}, because {error}")
            pull = ["pull", "--quiet", "--platform", platform, f"{reference.name}:{reference.tag}"]
            runtime.run(pull, timeout=deployment.timeouts.pull)
            local_id, pulled_as = _find_local(image, deployment)
            if local_id and pulled_as:
                return LockedImage(digest=pulled_as[0], aliases=[local_id])
        raise DayzeroError(f"image {image}: {error}") from None


def _runtime(image: str, deployment: Deployment) -> Shell | None:
    """docker or podman, on the host that runs the image."""
    if deployment.kubernetes or deployment.uses_apptainer:
        return None
    host = next(process.host for process in deployment.launches.values() if process.image == image)
    return Shell((deployment.container or Container()).cli(host))


def _find_local(image: str, deployment: Deployment) -> tuple[str | None, list[str]]:
    """The id of the runtime's image of that name, and the digests by which it came from a registry."""
    if runtime := _runtime(image, deployment):
        with suppress(ValueError, LookupError):
            found = json.loads(runtime.run(["image", "inspect", image], timeout=60).stdout)[0]
            names = [name for name in found.get("RepoDigests") or [] if not name.startswith("localhost/")]
            digests = [name.rpartition("@")[2] for name in names]
            return f"sha256:{found['Id'].removeprefix('sha256:')}", digests
    return None, []
