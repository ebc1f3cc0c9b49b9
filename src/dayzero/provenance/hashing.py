"""Computes the SHA256 of many files, in parallel and in constant memory, and skips unchanged files.

Standard library only.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypedDict

from dayzero.errors import DayzeroError
from dayzero.files import cache_dir, locked, read_json, write_atomic
from dayzero.progress import Progress, Say, in_units

_CHUNK = 256 * 1024  # stays in a core's own cache between the read and the hash
_MAX_THREADS = 32
_ANNOUNCE_FROM_BYTES = 10_000_000


class File(TypedDict):
    path: str
    size: int
    sha256: str


def digest_of(files: Iterable[File]) -> str:
    """One digest for a set of files: that of the lines `sha256sum` prints for them, sorted by name."""
    lines = (f"{file['sha256']}  {file['path']}\n" for file in sorted(files, key=lambda file: file["path"]))
    return "sha256:" + hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def is_inside(path: str) -> bool:
    """Whether a file's name, which a hub or a lock gives, stays inside its model's folder."""
    return "\0" not in path and not {"", ".", ".."}.intersection(path.split("/"))


def walk(folder: Path, skip: Callable[[str], bool], above: tuple[Path, ...] = ()) -> list[str]:
    """List the files below a folder. Links are followed, as by an engine, and broken ones are listed."""
    real = folder.resolve()
    if real in above:  # a link back to a parent folder
        return []
    names: list[str] = []
    for entry in sorted(folder.iterdir()):
        if skip(entry.name):
            continue
        if entry.is_dir():
            names += [f"{entry.name}/{name}" for name in walk(entry, skip, (*above, real))]
        elif entry.is_file() or not entry.exists():
            names.append(entry.name)
    return names


def hash_files(folder: Path, names: Sequence[str], cache: Path, say: Say) -> list[File]:
    """Hash the files. One is read again only if its size, mtime, ctime or inode changed.

    Known hashes are kept under `cache`. Nothing is written to `folder`.
    """
    hashes_file = cache / "hashes" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]}.json"
    with ExitStack() as held:
        # If the cache cannot be written, hashing is slower but still right.
        with suppress(OSError):
            held.enter_context(locked(hashes_file.with_suffix(".lock")))
        known = {name: entry for name, entry in read_json(hashes_file).items() if isinstance(entry, list)}
        stamps = {name: _stamp(folder / name) for name in names}
        stale = [name for name in names if known.get(name, [])[:-1] != stamps[name]]
        total = sum(stamps[name][0] for name in stale)
        progress = Progress("hashing", total, say)

        def work(name: str) -> None:
            known[name] = [*stamps[name], _sha256(folder / name, stamps[name], progress)]

        def save() -> None:
            with suppress(OSError):
                write_atomic(hashes_file, json.dumps(known.copy()))

        if total >= _ANNOUNCE_FROM_BYTES:
            say(f"hashing {len(stale)} file(s), {in_units(total)}")
        if stale:
            largest_first = sorted(stale, key=lambda name: -stamps[name][0])
            progress.map(work, largest_first, min(_MAX_THREADS, 2 * (os.cpu_count() or 1)), save)
    return [File(path=name, size=stamps[name][0], sha256=str(known[name][-1])) for name in names]


def sha256_of(path: Path, say: Say = lambda _: None) -> str:
    return hash_files(path.parent, [path.name], cache_dir(), say)[0]["sha256"]


def make_once(target: Path, make: Callable[[], None], say: Say) -> str:
    """Have `make` write the file unless it is there and intact, and return its SHA256.

    The hash is kept beside the file and not in the lock, because making it again may give other bytes.
    It is written last, so a file without one is unfinished.
    """
    hash_file = target.with_suffix(".sha256")
    with locked(target.with_name(".lock")):
        if target.is_file() and hash_file.is_file():
            sha256 = sha256_of(target, say)
            if sha256.encode() == hash_file.read_bytes():
                return sha256
            say(f"{target} is damaged: its SHA256 changed since it was made; discarding it")
        hash_file.unlink(missing_ok=True)
        target.unlink(missing_ok=True)
        try:
            make()
            with target.open("rb") as file:
                os.fsync(file.fileno())
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        sha256 = sha256_of(target, say)
        write_atomic(hash_file, sha256)
        return sha256


def _stamp(path: Path) -> list[int]:
    try:
        info = path.stat()
    except OSError as error:
        raise DayzeroError(f"{path} cannot be read: {error.strerror}; restore it") from None
    return [info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino]


def _sha256(path: Path, stamp: list[int], progress: Progress) -> str:
    # A write in the same clock tick as the last one would leave the stamp as it is, so let that tick pass.
    ctime = stamp[2]
    tick = 0.02 if ctime % 10**9 else 1.0
    progress.pause(min(tick, max(0.0, ctime / 1e9 + tick - time.time())))
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_CHUNK))
    try:
        with path.open("rb", buffering=0) as file:
            while size := file.readinto(buffer):
                digest.update(buffer[:size])
                progress.advance(size)
    except OSError as error:
        raise DayzeroError(f"{path} cannot be read: {error.strerror}; restore it") from None
    if _stamp(path)[:2] != stamp[:2]:
        raise DayzeroError(f"{path} changed while it was read; let whatever writes it finish, and run again")
    return digest.hexdigest()
