"""Crash-safe writes, file locks that are released when their process ends, and dayzero's own folders."""

import errno
import fcntl
import json
import os
import shlex
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dayzero.errors import DayzeroError


def require_replaceable(path: Path) -> None:
    """Refuse a path where there is something other than a regular file, such as a link or a pipe."""
    if os.path.lexists(path) and not is_regular(path):
        raise DayzeroError(
            f"{path} is not a regular file, so dayzero does not replace it; move it away, or use another name"
        )


def is_regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. A file that is missing, damaged or holds something else gives an empty one."""
    with suppress(OSError, ValueError):
        if isinstance(data := json.loads(path.read_bytes()), dict):
            return data
    return {}


def write_atomic(path: Path, data: str | bytes) -> None:
    """Replace a file so that a crash or a full disk leaves the old content or the new, never a part."""
    require_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_outside_site() -> None:
    """Refuse to work in the folder of a published site, whose results and pages would be replaced."""
    if Path("site.json").is_file() and Path("SHA256SUMS").is_file():
        raise DayzeroError(
            "this folder is a published site, which this command would change. To measure it again, go to "
            f"another folder and run: dayzero reproduce {shlex.quote(str(Path.cwd()))}"
        )


def flock(descriptor: int, operation: int) -> None:
    """As fcntl.flock, but on a file system without locks the error names the file and a remedy."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        raise OSError(
            f"cannot lock {path}, because its file system does not support flock ({error.strerror}); "
            "use a folder on another one, or have it mounted with locks (on Lustre, the option flock)"
        ) from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on a file, which is created, or on an existing folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # NFS locks a file only when it is open for writing.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o644)
    try:
        flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Lock an open file until every copy of the descriptor is closed; False if another process has it."""
    try:
        flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def cache_dir() -> Path:
    """The folder for weights, engine environments and hashes, shared by all of a user's studies."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("DAYZERO_CACHE") or base / "dayzero").expanduser().absolute()


def private_dir() -> Path:
    """A folder on this host that only this user can enter, with a path short enough for a socket."""
    # Not $TMPDIR: batch systems set it per job, and every process of the user must find the same folder.
    base = Path("/tmp") if os.access("/tmp", os.W_OK) else Path(tempfile.gettempdir())
    folder = base / f"dayzero-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    info = folder.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise DayzeroError(f"{folder} is not private to you; remove it and run again")
    return folder


def bundled(name: str) -> Path:
    """A path under workflow/, notebooks/, envs/, config/ or profiles/, in a wheel or a checkout."""
    package = Path(__file__).parent
    wheel = package / "bundled"
    return (wheel if wheel.is_dir() else package.parents[1]) / name
