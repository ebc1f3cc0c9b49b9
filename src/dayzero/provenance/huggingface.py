"""Hugging Face's standard cache, and downloads into it by `huggingface_hub`.

The library is imported only when a file must be downloaded. Everything else here uses only the standard
library, so that it also runs on a host without `huggingface_hub`.
"""

import importlib.util
import os
from contextlib import suppress
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.provenance.download import UNFINISHED, Refused
from dayzero.provenance.hashing import walk
from dayzero.provenance.hubs import COMMIT, Hub, Listed


def can_download(hub: Hub) -> bool:
    return hub["kind"] == "huggingface" and importlib.util.find_spec("huggingface_hub") is not None


def repo_folder(hub: Hub, repo_type: str = "model") -> Path:
    """The repository's folder in the first of the hub's caches that has it, or else in the first cache."""
    folders = [Path(cache, "--".join([f"{repo_type}s", *hub["repo"].split("/")])) for cache in hub["caches"]]
    return next(filter(Path.is_dir, folders), folders[0])


def cached_file(hub: Hub, commit: str, name: str, sha256: str) -> Path | None:
    """The file's path in the cache, or None. A large file is stored under its SHA256, for any commit."""
    if not hub["caches"]:
        return None
    places = repo_folder(hub) / "snapshots" / commit / name, repo_folder(hub) / "blobs" / sha256
    return next((place.resolve() for place in places if place.is_file()), None)


def cached_listing(hub: Hub, revision: str | None) -> tuple[str, list[Listed]]:
    """The commit and the files that the cache has of a revision, for use without a network."""
    commit = revision or "main"
    with suppress(OSError):
        commit = (repo_folder(hub) / "refs" / commit).read_text().strip()
    snapshot = repo_folder(hub) / "snapshots" / commit
    if not COMMIT.fullmatch(commit) or not snapshot.is_dir():
        raise not_cached(hub, f"the revision {revision or 'main'}")
    files = []
    for name in walk(snapshot, lambda _: False):
        path = snapshot / name
        if path.is_file():
            # A link is named after the hash that the hub gave: SHA256, or git's own for a small file.
            stated = path.readlink().name if path.is_symlink() else ""
            sha256, git_sha1 = (stated if len(stated) == length else "" for length in (64, 40))
            files.append(Listed(path=name, size=path.stat().st_size, sha256=sha256, git_sha1=git_sha1))
    return commit, files


def not_cached(hub: Hub, what: str) -> DayzeroError:
    return DayzeroError(
        f"HF_HUB_OFFLINE is set, and {repo_folder(hub)} has no intact copy of {what}; "
        f"unset it, or run `hf download {hub['repo']}` where there is a network"
    )


def writable_cache(hub: Hub) -> Path | None:
    """The repository's folder, created if needed. None if the cache is read-only, such as another user's."""
    folder = repo_folder(hub)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) and os.access(folder.parent, os.W_OK) else None


def download_to_cache(hub: Hub, commit: str, name: str) -> Path:
    """Download a file to the cache. Return the file itself, and not the snapshot's link to it."""
    link = download(hub, commit, name, repo_folder(hub).parent)
    if link.is_symlink():
        # A killed download leaves a partial file, which the library never uses or removes.
        for leftover in (repo_folder(hub) / "blobs").glob(f"{link.readlink().name}*{UNFINISHED}"):
            leftover.unlink(missing_ok=True)
    return link.resolve()


def discard(hub: Hub, commit: str, name: str) -> None:
    """Remove a file that arrived damaged from the cache, where other programs would trust it."""
    link = repo_folder(hub) / "snapshots" / commit / name
    link.resolve().unlink(missing_ok=True)
    link.unlink(missing_ok=True)


def download(hub: Hub, revision: str, name: str, cache: Path, repo_type: str = "model") -> Path:
    """Have the library put a file into a cache, and return its path in the snapshot."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(
            hf_hub_download(
                hub["repo"],
                name,
                repo_type=repo_type,
                revision=revision,
                cache_dir=cache,
                token=hub["token"] or False,
                endpoint=hub["endpoint"],
                local_files_only=hub["offline"],
            )
        )
    except Exception as error:  # its errors share no base class, and those of its HTTP client vary by version
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise Refused(f"{hub['endpoint']}/{hub['repo']}/{name}", status) from None
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise DayzeroError(
            f"{name} of {hub['repo']} cannot be fetched from {hub['endpoint']} into {cache}: {reason}\n"
            "The same command goes on with the files that are missing"
        ) from None
