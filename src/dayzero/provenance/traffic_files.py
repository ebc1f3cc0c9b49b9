"""Finds, fetches and pins the data sets and traces that cases name.

A file on Hugging Face is locked by its commit and hash, as weights are. A local file is not locked, but
pinned by its content. So an edit makes its rounds stale, while moving it or changing its format does not.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.provenance import huggingface
from dayzero.provenance.hashing import sha256_of
from dayzero.provenance.hubs import hub_for, on_either_site
from dayzero.provenance.lock import LockedFile, Locker, read_lock
from dayzero.records.manifest import PlannedCase, PlannedDeployment
from dayzero.study.cases import Case
from dayzero.study.fields import fingerprint
from dayzero.study.schema import Study
from dayzero.study.traffic import TrafficFile

UNKNOWN = "unknown"
"""The pin of a file that is not locked yet, or cannot be read. No round has it."""
_LOCATION = {"path", "repo", "file", "revision", "endpoint"}


class NotFetched(DayzeroError):
    pass


def with_case_pins(
    study: Study, cases: list[Case], plans: list[PlannedCase], earlier: PlannedDeployment | None
) -> list[PlannedCase]:
    """Add each case's pins to its plan. `plans` has one for each of `cases`, in the same order."""
    before = {case.name: case for case in earlier.cases} if earlier else {}
    pins = (case_pins(study, case, before.get(case.name)) for case in cases)
    return [plan.model_copy(update={"pins": own}) for plan, own in zip(plans, pins, strict=True)]


def case_for_round(study: Study, case: Case, pins: Mapping[str, str]) -> Case:
    """Return the case with a local file. Raise if the file has changed since the attempt was pinned."""
    local = with_local_file(study, case)
    source = case.dataset or case.trace
    if source and not source.repo and read_through(local) != pins[_key_of(case)]:
        raise DayzeroError(f"{source.name} changed while the server was starting; run again")
    return local


def case_pins(study: Study, case: Case, earlier: PlannedCase | None = None) -> dict[str, str]:
    """Return the pin of the case's file, without using the network.

    A file that this machine lacks keeps the pin that it had in the `earlier` plan.
    """
    source = case.dataset or case.trace
    if not source:
        return {}
    name = _key_of(case)
    if source.repo:
        if not (entry := read_lock(study).datasets.get(_lock_key(source))):
            return {name: UNKNOWN}
        reading = fingerprint(source.stated(exclude=_LOCATION | {"shuffle"}))
        return {name: f"sha256:{hashlib.sha256(f'{entry.sha256} {reading}'.encode()).hexdigest()}"}
    is_absent = not source.is_builtin and not study.locate(source.name).exists()
    if is_absent and earlier and earlier.settings.stated().get(name) == source.stated():
        return earlier.pins
    try:
        return {name: read_through(with_local_file(study, case))}
    except DayzeroError:  # preparing the deployment reports it
        return {name: UNKNOWN}


def read_through(local: Case) -> str:
    """Read all of a case's local file that a round may use, and return the digest of that."""
    from dayzero.traffic.digests import content_digest

    return content_digest(local)


def with_local_file(study: Study, case: Case, say: Say | None = None) -> Case:
    """The case with its file named by a path on this machine. With `say`, a file is locked and fetched."""
    source = case.dataset or case.trace
    if not source or source.is_builtin:
        return case
    path = _verified(source, study, say) if source.repo else study.locate(source.name)
    local = source.model_copy(update=dict.fromkeys(_LOCATION) | {"path": str(path)})
    return case.model_copy(update={_key_of(case): local})


def _lock_key(source: TrafficFile) -> str:
    """A file's key in the lock. It leaves out the endpoint, because a mirror must serve the same file."""
    revision = f"@{source.revision}" if source.revision else ""
    return f"huggingface {source.repo}{revision} {source.file}"


def lock_file(source: TrafficFile, locker: Locker, say: Say) -> LockedFile:
    def resolve() -> LockedFile:
        path = _download(source, source.revision or "main", say)
        commit = path.parts[-1 - len(PurePosixPath(str(source.file)).parts)]
        say(f"{source.repo} is at {commit}")
        return LockedFile(revision=commit, size=path.stat().st_size, sha256=sha256_of(path))

    return locker.entry(lambda lock: lock.datasets, _lock_key(source), resolve)


def _key_of(case: Case) -> str:
    return "dataset" if case.dataset else "trace"


def _verified(source: TrafficFile, study: Study, say: Say | None) -> Path:
    """Find and verify the locked file in Hugging Face's cache. With `say`, lock and fetch it if needed."""
    entry = lock_file(source, Locker(study), say) if say else read_lock(study).datasets.get(_lock_key(source))
    hub = hub_for("huggingface", str(source.repo), source.endpoint)
    snapshots = huggingface.repo_folder(hub, "dataset") / "snapshots"
    if not entry or not (path := snapshots / entry.revision / str(source.file)).is_file():
        if not (entry and say):
            raise NotFetched(
                f"{source.name} is not on this machine yet; a run fetches it, as does `dayzero lock`"
            )
        path = _download(source, entry.revision, say)
    if sha256_of(path) != entry.sha256:
        raise DayzeroError(
            f"{source.name} has another SHA256 than the lock names; delete {path.resolve()} to fetch "
            "it again, or run `dayzero lock --update` if the repository was rewritten"
        )
    return path


def _download(source: TrafficFile, revision: str, say: Say) -> Path:
    hub = hub_for("huggingface", str(source.repo), source.endpoint)
    say(f"fetching {source.name}")
    name, cache = str(source.file), Path(hub["caches"][0])
    return on_either_site(hub, lambda site: huggingface.download(site, revision, name, cache, "dataset"))
