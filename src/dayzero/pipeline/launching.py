"""Hands this process over to Snakemake, for `dayzero run` and for a Slurm allocation."""

import getpass
import os
import runpy
import sys
from pathlib import Path

from dayzero.errors import DayzeroError

STALE_STATUS = os.EX_TEMPFAIL
"""The workflow's exit status when its jobs succeeded, but a start showed that earlier rounds are stale."""


def run_snakemake(arguments: list[str]) -> None:
    """Run Snakemake, and once more if it found stale rounds. It has this process, so signals reach it."""
    folder, environment = Path.cwd(), environment_for_snakemake()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    try:
        runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        if ended.code != STALE_STATUS:
            raise
    print("Running it again now.", file=sys.stderr, flush=True)
    os.chdir(folder)
    os.execve(sys.executable, [sys.executable, "-P", "-m", "snakemake", *arguments], environment)


def environment_for_snakemake() -> dict[str, str]:
    """Return this process's variables, with a user name, which a container's user may lack."""
    _require_writable_cache()
    try:
        getpass.getuser()
    except (KeyError, OSError):  # the uid has no entry in /etc/passwd
        return os.environ | {"USER": str(os.getuid())}
    return dict(os.environ)


def _require_writable_cache() -> None:
    # Not Path.expanduser, which raises when there is no home folder at all.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if cache.startswith("~"):
        raise DayzeroError("this user has no home folder; set HOME to a folder that you can write to")
    folder = Path(cache, "snakemake")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        reason = None if os.access(folder, os.W_OK) else "it is read-only"
    except OSError as error:
        reason = error.strerror
    if reason:
        raise DayzeroError(
            f"the cache {folder} cannot be written ({reason}); "
            "set XDG_CACHE_HOME to a folder that you can write to"
        )


if __name__ == "__main__":
    run_snakemake(sys.argv[1:])
