"""Runs a rank on another node of the Slurm allocation, through an agent that uses an ordinary launcher."""

import json
import os
import select
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from dayzero.errors import DayzeroError
from dayzero.processes import exit_on_sigterm
from dayzero.progress import Say
from dayzero.remote import calls
from dayzero.serving import host, nodes
from dayzero.serving.launchers.base import Launch, Launcher, export_lines
from dayzero.serving.launchers.choice import launcher_for
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment, Process, Rank

# Slurm sets some variables anew for each step, such as CUDA_VISIBLE_DEVICES, so ours are set after that.
_WITH_VARIABLES = ("sh", "-c", 'eval "$DAYZERO_NODE_ENV"; unset DAYZERO_NODE_ENV; exec "$@"', "sh")
_STOP_MARGIN_S = 300


class OnOtherNode(Launcher):
    kind = "slurm"
    lag = 5
    serves_http = False
    _ended: str | None = None

    def open(self, say: Say) -> None:
        assert isinstance(self.process, Rank)
        srun, timeouts = nodes.srun(self.deployment, self.process.rank), self.timeouts
        say(f"opening {self.launch.name} on its node")
        self._say = say
        sent = {"launch_json": TypeAdapter(Launch).dump_json(self.launch, exclude_defaults=True).decode()}
        # If this process is killed, the agent's input closes. If srun is killed, Slurm kills the step.
        on_node = Shell(srun, python=sys.executable)
        self._agent = calls.Child(on_node, f"{__name__}.node_agent", sent, {}, keep_open=self._keep_open)
        self._stops.callback(self._agent.close, timeouts.stop + _STOP_MARGIN_S)
        self._answer(timeouts.probe)
        address, prefix, env, python = self._answer(timeouts.probe + max(timeouts.host, timeouts.pull))
        self.address, exports = tuple(address), {"DAYZERO_NODE_ENV": "\n".join(export_lines(env))}
        # With a second --quiet, srun's own last line is not mistaken for a probe's error.
        self.shell = Shell([*srun, "--quiet", *_WITH_VARIABLES, *prefix], os.environ | exports, python)

    def go(self, peers: Mapping[str, str]) -> None:
        self._agent.send(dict(peers))
        self.pid = self._answer(self.timeouts.probe)

    def ended(self) -> str | None:
        try:
            with suppress(calls.TooSlow):
                self._ended = self._ended or self._agent.receive(timeout=0)
        except calls.NoAnswer as error:
            self._ended = self._cause(error)
        return self._ended

    def _answer(self, timeout: float) -> Any:
        name = self.launch.name
        try:
            return self._agent.receive(timeout, lambda line: self._say(f"{name}: {line}"))
        except calls.TooSlow as error:
            self._agent.close(grace=0)
            raise DayzeroError(
                f"the node of {name} gave {error}; check that `srun --overlap` works in this allocation"
            ) from None
        except calls.NoAnswer as error:
            raise DayzeroError(f"{name}: {self._cause(error)}") from None

    def _cause(self, error: calls.NoAnswer) -> str:
        if isinstance(error, calls.Raised):
            return str(error)
        return f"lost its Slurm job step ({self._agent.last_errors()})"


def launcher_on_any_node(deployment: Deployment, process: Process) -> type[Launcher]:
    return OnOtherNode if isinstance(process, Rank) and process.rank else launcher_for(deployment, process)


def node_agent(launch_json: str, say: Say) -> Iterator[Any]:
    """Run the rank's launcher on its node, until the input closes.

    Yield a sign of life, then the address and the shell, the pid once the peers have come, and how it ended.
    """
    launch = TypeAdapter(Launch).validate_json(launch_json)
    yield None
    lock = host.lock_host(launch.deployment.timeouts.host, say)
    host.end_strays()
    launcher = launcher_for(launch.deployment, launch.deployment.launches[launch.name])(launch, [lock])
    try:
        with exit_on_sigterm():
            launcher.open(say)
            shell = launcher.shell
            changed = {name: text for name, text in (shell.env or {}).items() if os.environ.get(name) != text}
            yield launcher.address, shell.prefix, changed, shell.python
            if not (peers := sys.stdin.readline()):
                return
            launcher.go(json.loads(peers))
            yield launcher.pid
            while not select.select([sys.stdin], [], [], 0.1)[0]:
                if ended := launcher.ended():
                    yield ended
                    return
    finally:
        launcher.stop()
        host.end_strays()
