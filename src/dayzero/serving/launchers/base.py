"""What every launcher does for one process of a deployment."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.provenance.prepare import Prepared
from dayzero.records.notes import Note
from dayzero.serving.reaper import ProcessSpec, Reaper
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment, Process
from dayzero.study.fields import model_variable

NO_PULL = "DAYZERO_NO_PULL"
"""Set on a host that prepares for other hosts, such as the one that submits to Slurm."""


@dataclass(frozen=True)
class Launch:
    study: str
    deployment: Deployment
    name: str
    """The process's name in the deployment."""
    start: str
    """The id of this start."""
    prepared: Prepared
    log: Path
    other_secrets: frozenset[str] = frozenset()
    """The secrets of the other deployments that share this start."""
    helper_root: str | None = None
    """With this, `open` gives a helper: a container without GPUs, to fetch and hash weights there."""


class Launcher(ABC):
    """Runs one process of a deployment.

    The calls come in this order: `open` on every process, the probes through `shell`, `go`, `confirm` once
    it answers, and `stop`. `stop` is called even when an earlier step raised DayzeroError or was interrupted.
    """

    kind: ClassVar[str]
    uses_this_host: ClassVar[bool] = True
    """Whether the host lock is held while it runs."""
    lag: ClassVar[float] = 0.5
    """How many seconds it may take until `ended` reports that the process has ended."""
    default_port: ClassVar[int | None] = None
    """The port of a process that states none. None stands for any free port."""

    shell: Shell
    url = ""
    """Where dayzero reaches it."""
    address = "", 0
    """Where the deployment's other processes reach it."""
    pid: int | None = None
    """Its root process, as `shell` sees it. None when every process that `shell` sees is the server's."""
    reaper: Reaper | None = None
    """Of the program that runs for as long as the process does, and that writes its log."""

    def __init__(self, launch: Launch, keep_open: Sequence[int] = ()) -> None:
        """The descriptors in `keep_open`, such as the host lock, stay open until all that it runs is gone."""
        self.launch, self.deployment, self.timeouts = launch, launch.deployment, launch.deployment.timeouts
        self.process = launch.deployment.launches[launch.name]
        self.notes: list[Note] = []
        self._keep_open = list(keep_open)
        self._stops = ExitStack()

    @property
    def serves_http(self) -> bool:
        """If not, its `url` is not used, and it is ready once the deployment generates a token."""
        return self.process.ready is not False

    @classmethod
    def fetch_images(cls, prepared: Prepared, deployment: Deployment, say: Say) -> None:
        """Fetch and verify the locked images. It is called ahead of the rounds, and again for each start."""
        return

    @classmethod
    def weights_volume(cls, deployment: Deployment, process: Process) -> tuple[str, str] | None:
        """The host or claim that has the process's weights, and their folder. None for this machine."""
        return None

    def describe(self, port: int) -> list[str]:
        """Show what `open` and `go` would run, for `plan`."""
        return [self.process.command]

    @abstractmethod
    def open(self, say: Say) -> None:
        """Create the environment it will run in, without starting the engine. Sets shell, url and address."""

    @abstractmethod
    def go(self, peers: Mapping[str, str]) -> None:
        """Start the engine. `peers` are the variables that name every process's address."""

    def confirm(self) -> None:
        """Raise unless the server that answers at `url` is the one that was started."""
        if self.reaper and not self.reaper.owns_port(self.address[1]):
            raise DayzeroError(
                f"port {self.address[1]} is in use by a process that the command did not start; "
                "stop that process, or give `image:` if the command runs a container"
            )

    def ended(self) -> str | None:
        """How it ended, such as "exited with status 1", or None. Asked several times a second."""
        return self.reaper.ended() if self.reaper else None

    def stop(self) -> None:
        """Stop all that it has started, the newest first, and return when all its processes are gone."""
        self._stops.close()

    def _run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cleanup: Sequence[str] = (),
        log: Path | None = None,
    ) -> Reaper:
        """Run a program until `stop`, or until the supervisor ends. Its output is the process's log."""
        secrets = sorted(self.deployment.secrets() | self.launch.other_secrets)
        spec = ProcessSpec(argv, {**env}, str(log or self.launch.log), self.timeouts.stop, secrets, cleanup)
        reaper = Reaper(spec, self._keep_open)
        self._stops.callback(reaper.stop)
        return reaper

    def _visible_devices(self) -> dict[str, str]:
        devices, name = self.process.devices, self.deployment.expect.vendor.visible_variable
        return {} if devices is None else {name: ",".join(map(str, devices))}

    def _end_of_log(self) -> str:
        log = self.launch.log
        return log.read_text(errors="replace").strip()[-600:] if log.exists() else ""


def model_variables(paths: Mapping[str, object]) -> dict[str, str]:
    return {model_variable(name): str(path) for name, path in paths.items()}


def export_lines(variables: Mapping[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def continued_line(options: Sequence[Sequence[str]]) -> str:
    """Show a command with one option on each line."""
    return " \\\n  ".join(map(shlex.join, options))
