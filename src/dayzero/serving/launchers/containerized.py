"""How the launchers of images enter them, and what is the same for a container and a Pod."""

import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.files import locked, write_atomic
from dayzero.serving.launchers.base import Launcher
from dayzero.serving.launchers.container_spec import BEST_SHELL, ContainerSpec
from dayzero.shell import Shell
from dayzero.study.fields import fingerprint, variable

CALL_TIMEOUT = 120
_LOOPBACK_CHECK_EVERY_S = 5
_LOOPBACK = {"0100007F", "00000000000000000000000001000000"}  # 127.0.0.1 and ::1, as /proc/net spells them
_LIST_SOCKETS = "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null; ls -l /proc/[0-9]*/fd 2>/dev/null; true"


class InImage(Launcher):
    """A launcher whose process runs in an image."""

    spec: ContainerSpec

    def _attach(self, bare: Shell) -> None:
        """Make `shell` from one that only enters the image, by adding the engine's variables and Python."""
        name, (address, port) = self.launch.name, self.address
        own = _export({variable(name, "HOST"): address, variable(name, "PORT"): str(port)})
        script = f'{own}; eval "$DAYZERO_ENV"; eval "$DAYZERO_SETUP" >&2 </dev/null; exec "$@"'
        prefix = [*bare.prefix, "sh", "-c", f'exec {BEST_SHELL} -c "$0" sh "$@"', script]
        self._bare = bare
        self.shell = Shell(prefix, bare.env, self._engine_python())

    def _engine_python(self) -> str:
        """Find the engine's Python. For an engine called by its path, prefer the one in the same folder."""
        program = self.process.parsed.program.strip("\"'")
        folder, slash, name = program.rpartition("/")
        if self.spec.helper or "$" in program:
            return "python3"
        if name.startswith("python"):
            return program
        beside = f"{folder}/python3"
        return beside if slash and ask(self._bare, "test", "-x", beside) is not None else "python3"


class Containerized(InImage):
    """The container runs from `open` on, so that probes can enter it, and waits until `go`."""

    lag = 10
    shares_network = False
    """Whether other programs can listen on its ports."""
    _next_loopback_check: float | None = None

    def _attach(self, bare: Shell) -> None:
        super()._attach(bare)
        if self.shares_network and self.serves_http and (port := self.spec.port) and self._listeners():
            raise DayzeroError(f"port {port} is already in use; stop what listens there, or use --port $PORT")

    def go(self, peers: Mapping[str, str]) -> None:
        argv = ["sh", "-c", 'printf "%s\\n" "$0" >"$DAYZERO_GO"', _export(peers)]
        call(self._bare, argv, f"cannot launch the engine in {self.spec.name}")
        if self.serves_http and not self.shares_network:
            self._next_loopback_check = time.monotonic() + _LOOPBACK_CHECK_EVERY_S

    def confirm(self) -> None:
        self._next_loopback_check = None
        if self.shares_network and not all(ours for _, ours in self._listeners()):
            raise DayzeroError(
                f"port {self.spec.port} is in use by a process outside {self.spec.name}; stop it"
            )

    def ended(self) -> str | None:
        return super().ended() or self._loopback_problem()

    def _loopback_problem(self) -> str | None:
        """Report an engine that listens only on the container's loopback. Checked only while it starts.

        Such an engine cannot be reached, and would use up the whole start budget.
        """
        if self._next_loopback_check is None or time.monotonic() < self._next_loopback_check:
            return None
        addresses = {address for address, _ in self._listeners()}
        if addresses and addresses <= _LOOPBACK:
            return f"listens only on the loopback of its {self.kind}; add --host $HOST to the command"
        self._next_loopback_check = time.monotonic() + _LOOPBACK_CHECK_EVERY_S
        return None

    def _listeners(self) -> list[tuple[str, bool]]:
        """List each address that listens on the port, and whether the listener is in the container."""
        text = ask(self._bare, "sh", "-c", _LIST_SOCKETS) or ""
        rows = re.findall(rf"^ *\d+: (\w+):{self.spec.port:04X} \S+ 0A(?: +\S+){{5}} +(\d+)", text, re.M)
        return [(address, f"socket:[{inode}]" in text) for address, inode in rows]


def ask(shell: Shell, *argv: str) -> str | None:
    """Return a program's output, or None if it fails."""
    result = shell.run(argv, timeout=CALL_TIMEOUT)
    return None if result.returncode else result.stdout.strip()


def call(shell: Shell, argv: Sequence[str], failure: str, *, if_slow: str = "", **options: Any) -> str:
    """Run the container runtime or kubectl and return its output.

    Any error starts with `failure`, and `if_slow` is the remedy for a timeout. `options` go to `Shell.run`.
    """
    result = shell.run(argv, timeout=options.pop("timeout", CALL_TIMEOUT), **options)
    if result.returncode == 127 and result.stderr.startswith("[Errno"):
        raise DayzeroError(f"{failure}: {shell.prefix[0]} is not installed, or not on PATH")
    if result.returncode == 124 and if_slow:
        raise DayzeroError(f"{failure}: {result.stderr}; {if_slow}")
    if result.returncode:
        raise DayzeroError(f"{failure}: {' '.join((result.stderr or result.stdout).split())[-600:]}")
    return result.stdout


def folder_owner() -> str:
    """The mark on what is started from this working folder, even by a later Job on another host."""
    id_file = Path(".dayzero", "owner")
    with locked(id_file.with_suffix(".lock")):
        if not id_file.exists():
            write_atomic(id_file, os.urandom(8).hex())
    return fingerprint(id_file.read_text(), str(Path.cwd()))


def _export(variables: Mapping[str, str]) -> str:
    """Build an `export` command. Invalid variable names, which come from process names, are skipped."""
    pairs = [f"{name}={shlex.quote(text)}" for name, text in variables.items() if name.isidentifier()]
    return " ".join(["export", *pairs]) if pairs else ":"
