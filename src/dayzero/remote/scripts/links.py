"""Finds what must be mounted so that symbolic links still lead somewhere inside a container."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def with_targets(mounts: dict[str, str]) -> dict[str, str]:
    """Resolve the sources of mounts (path inside: source), and add what their links lead to.

    A snapshot in Hugging Face's cache is a folder of links to ../../blobs.
    """
    resolved = {inside: Path(source).resolve() for inside, source in mounts.items()}
    targets: dict[str, Path] = {}
    for inside, source in resolved.items():
        targets.update(_outside_targets(inside, source, ()))
    return {inside: str(source) for inside, source in {**resolved, **_merge_blob_mounts(targets)}.items()}


def _outside_targets(inside: str, folder: Path, visited: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Yield the path in the container, and the source, of each link target that is outside `folder`."""
    if folder in visited or not folder.is_dir():
        return
    for link in sorted(folder.rglob("*")):
        if link.is_symlink() and link.exists():
            target = os.path.normpath(Path(inside, link.parent.relative_to(folder), link.readlink()))
            if not PurePosixPath(target).is_relative_to(inside):
                yield target, link.resolve()
                yield from _outside_targets(target, link.resolve(), (*visited, folder))


def _merge_blob_mounts(targets: dict[str, Path]) -> dict[str, Path]:
    """Use one mount for a folder of blobs, since a large model has hundreds."""
    by_folder: dict[Path, dict[str, Path]] = {}
    for inside, source in targets.items():
        by_folder.setdefault(Path(inside).parent, {})[inside] = source
    mounts: dict[str, Path] = {}
    for folder, files in by_folder.items():
        sources = {source.parent for source in files.values()}
        same_names = all(Path(inside).name == source.name for inside, source in files.items())
        if folder.name == "blobs" and len(sources) == 1 and same_names:
            mounts[str(folder)] = sources.pop()
        else:
            mounts.update(files)
    return mounts
