"""The work that happens where the weights live: listing, downloading and verifying them.

Arguments and results are plain JSON, and this module and all that it imports need only the standard
library, so that `remote` can send them to any Python 3.10 or later.
"""

import base64
import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.files import locked, write_atomic
from dayzero.progress import Progress, Say, in_units
from dayzero.provenance import hubs, huggingface, modelscope, structure
from dayzero.provenance.download import UNFINISHED, Pause, bytes_so_far, download, require_space
from dayzero.provenance.hashing import File, digest_of, hash_files, walk
from dayzero.provenance.hubs import Hub

_PARALLEL_DOWNLOADS = 8
_MAX_NAMED = 10


def list_hub(
    hub: Hub, revision: str | None, include: Sequence[str], cache: str, say: Say
) -> tuple[str, list[File]]:
    """Return a revision's commit, and its files with their SHA256.

    Only files whose SHA256 the hub does not list are downloaded. Those are usually small.
    """
    list_files = huggingface.cached_listing if hub["offline"] else hubs.listing
    commit, listed = hubs.on_either_site(hub, lambda site: list_files(site, revision))
    by_name = {file["path"]: file for file in listed if not any(map(_is_ignored, file["path"].split("/")))}
    chosen = sorted(set(hubs.choose(hub["repo"], list(by_name), include)))
    if not chosen:
        raise DayzeroError(f"{hub['repo']}: no file matches; set include from {_join_first(list(by_name))}")
    if hub["offline"]:
        # The cache may hold a part of the repository only, and that must not be locked as the whole.
        snapshot = huggingface.repo_folder(hub) / "snapshots" / commit
        remedy = f"Complete it with `hf download {hub['repo']}`, or unset HF_HUB_OFFLINE"
        _raise_if_problems(str(snapshot), structure.problems(snapshot, chosen), remedy)
    unhashed = [by_name[name] for name in chosen if not by_name[name]["sha256"]]
    Path(cache).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache, prefix=".locking-") as scratch:
        hashed = _fill(hub, commit, unhashed, Path(scratch, "files"), Path(scratch), "locking", say)
    files: dict[str, File] = {**by_name, **{file["path"]: file for file in hashed}}
    return commit, [files[name] for name in chosen]


def folder_for(hub: Hub, files: list[File], cache: str) -> Path:
    home = Path(cache, "models", hub["kind"], hub["repo"].replace("/", "--"))
    return home / digest_of(files).removeprefix("sha256:")[:16] / hub["repo"].rpartition("/")[2]


def fetch(hub: Hub, commit: str, files: list[File], cache: str, say: Say) -> str:
    """Return a folder that holds exactly these files, verified. A missing or damaged one is downloaded.

    For Hugging Face it holds links into the standard cache. That cache's own snapshot is not served, since
    it may have further files, which an engine would load unverified.
    """
    folder, names = folder_for(hub, files, cache), [file["path"] for file in files]
    home = folder.parents[1]
    home.mkdir(parents=True, exist_ok=True)
    # A cache that someone else filled may be read-only.
    with locked(home / ".lock") if os.access(home, os.W_OK) else nullcontext():
        for file in _absent(files, folder):
            _link_from_other_revision(file, folder, Path(cache), say)
        _fill(hub, commit, files, folder, Path(cache), "downloading", say)
        # transformers 5.10 to 5.12 follows a link, and looks for the code's imports among the blobs.
        for link in filter(Path.is_symlink, folder.rglob("*.py")):
            if os.access(link.parent, os.W_OK):
                code = link.read_bytes()
                link.unlink()
                write_atomic(link, code)
    if extra_files := sorted(set(walk(folder, _is_ignored)) - set(names)):
        raise DayzeroError(
            f"{folder} holds files that are not the model's; remove {_join_first(extra_files)}"
        )
    problems = structure.problems(folder, names)
    _raise_if_problems(hub["repo"], problems, "Check the model's include and revision")
    return str(folder)


def _absent(files: Sequence[File], folder: Path) -> list[File]:
    return [file for file in files if not (folder / file["path"]).is_file()]


def _vacate(target: Path) -> Path:
    """Make room for a file. A link may be there whose file has left the cache."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    return target


def _link_from_other_revision(file: File, folder: Path, cache: Path, say: Say) -> None:
    """Hard-link the file from another revision, so that a fixed chat template costs no full download."""
    for other in folder.parents[1].glob(f"*/{folder.name}"):
        source = other / file["path"]
        if source.is_file() and not source.is_symlink() and source.stat().st_size == file["size"]:
            with suppress(OSError):
                if hash_files(other, [file["path"]], cache, say) == [file]:
                    os.link(source, _vacate(folder / file["path"]))
                    return


def _fill(
    hub: Hub, commit: str, files: Sequence[File], folder: Path, cache: Path, verb: str, say: Say
) -> list[File]:
    """Put the absent files into the folder, replace those that are damaged, and return their hashes.

    A file in the standard cache that differs may be the user's own edit. So it stays as it is, and the
    second try goes past that cache.
    """
    for file in _absent(files, folder):
        if source := huggingface.cached_file(hub, commit, file["path"], file["sha256"]):
            _vacate(folder / file["path"]).symlink_to(source)
    for use_cache in True, False:
        if missing := _absent(files, folder):
            _download(hub, commit, missing, folder, f"{verb} {hub['repo']}", say, use_cache=use_cache)
        found = hash_files(folder, [file["path"] for file in files], cache, say)
        damaged = [
            file for file, hashed in zip(files, found, strict=True) if not _is_intact(file, hashed, folder)
        ]
        if not damaged:
            return found
        for file in damaged:
            path = folder / file["path"]
            say(f"{path} is damaged: its hash is not the expected one; discarding it")
            if path.is_symlink() and file in missing:
                huggingface.discard(hub, commit, file["path"])
            path.unlink()
    raise DayzeroError(
        f"{hub['repo']}: {_join_first([file['path'] for file in damaged])} arrived with another hash than "
        "expected; try another endpoint, or `dayzero lock --update` if the repository was rewritten"
    )


def _is_intact(expected: File, found: File, folder: Path) -> bool:
    """Compare a file with its SHA256, or else with git's hash, if the hub gave one."""
    if expected["sha256"]:
        return (found["size"], found["sha256"]) == (expected["size"], expected["sha256"])
    if not (git_sha1 := expected.get("git_sha1")):
        return True
    data = (folder / found["path"]).read_bytes()
    return git_sha1 == hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _download(
    hub: Hub, commit: str, files: list[File], folder: Path, purpose: str, say: Say, *, use_cache: bool
) -> None:
    if hub["offline"]:
        raise huggingface.not_cached(hub, _join_first([file["path"] for file in files]))
    own = folder.parent / ".partial"
    own.mkdir(parents=True, exist_ok=True)
    shared = huggingface.writable_cache(hub) if use_cache and huggingface.can_download(hub) else None
    resumed = sum(bytes_so_far(own / file["path"]) for file in files)
    remaining = sum(file["size"] for file in files) - resumed
    require_space(shared or own, remaining, purpose, "HF_HOME" if shared else "DAYZERO_CACHE")
    say(f"{purpose}: {len(files)} file(s), {in_units(remaining)}")
    progress = Progress(purpose, remaining, say)
    finished: list[int] = []

    def get(file: File, site: Hub) -> None:
        name, target = file["path"], _vacate(folder / file["path"])
        if shared:
            target.symlink_to(huggingface.download_to_cache(site, commit, name))
        else:
            _download_own_copy(site, commit, name, file["size"], own, progress.pause).replace(target)
        finished.append(file["size"])

    def count_bytes() -> None:
        with suppress(OSError):  # a file has just been finished
            parts = (shared or own).rglob(f"*{UNFINISHED}")
            progress.reach(sum(finished) + sum(part.stat().st_blocks * 512 for part in parts) - resumed)

    progress.map(
        lambda file: hubs.on_either_site(hub, partial(get, file)), files, _PARALLEL_DOWNLOADS, count_bytes
    )


def _download_own_copy(hub: Hub, commit: str, name: str, size: int, folder: Path, pause: Pause) -> Path:
    target = _vacate(folder / name)
    if huggingface.can_download(hub):
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch_cache:
            huggingface.download(hub, commit, name, Path(scratch_cache)).resolve().replace(target)
    elif hub["kind"] == "modelscope" and not hub["is_elsewhere"]:
        modelscope.download_to(hub, commit, name, size, folder, pause)
    else:
        download(hubs.file_url(hub, commit, name), hubs.headers(hub), target, size, pause)
    return target


def scan(path: str, include: Sequence[str], cache: str, say: Say) -> tuple[str, list[File]]:
    """Hash a folder, or one file with its other shards, in place. Return the folder and the files."""
    place = Path(path)
    if place.is_dir():
        folder, names = place, walk(place, _is_ignored)
        names = hubs.matching(names, include) if include else names
    elif place.is_file():
        folder = place.parent
        names = [name for name in structure.shards_of(place.name) if (folder / name).exists()]
    else:
        raise DayzeroError(f"the model's path {path} does not exist; correct it, or mount its volume")
    if not names:
        matched = " that include matches" if include else ""
        raise DayzeroError(f"{path} holds no file{matched}; check the model")
    _raise_if_problems(path, structure.problems(folder, names), "Restore these files")
    return str(folder), hash_files(folder, names, Path(cache), say)


def require_same(path: str, found: Sequence[File], expected: Sequence[File]) -> None:
    """Raise unless the files that were found are exactly the locked ones."""
    found_by_path = {file["path"]: file for file in found}
    locked_by_path = {file["path"]: file for file in expected}
    differences = [f"{name} is missing" for name in locked_by_path if name not in found_by_path]
    differences += [f"{name} is not in the lock" for name in found_by_path if name not in locked_by_path]
    differences += [
        f"{name} has SHA256 {file['sha256'][:12]}…, but the lock names {locked_by_path[name]['sha256'][:12]}…"
        for name, file in found_by_path.items()
        if locked_by_path.get(name, file) != file
    ]
    _raise_if_problems(
        path, differences, "Restore these files, or run `dayzero lock --update` if the change is meant"
    )


def read(folder: str, names: Sequence[str]) -> dict[str, str]:
    return {name: base64.b64encode(Path(folder, name).read_bytes()).decode() for name in names}


def _is_ignored(name: str) -> bool:
    """Whether this is a file that git, download tools or Python leave beside a model."""
    return name.startswith(".") or name in ("__pycache__", "lost+found")


def _raise_if_problems(where: str, problems: Sequence[str], remedy: str) -> None:
    if problems:
        raise DayzeroError(f"{where} will not be served:\n  " + _join_first(problems, "\n  ") + f"\n{remedy}")


def _join_first(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _MAX_NAMED} more"] if len(items) > _MAX_NAMED else []
    return separator.join([*items[:_MAX_NAMED], *more])
