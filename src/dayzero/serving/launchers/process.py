"""Runs the command on this host."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from string import Template

from dayzero.engines.registry import default_variables
from dayzero.progress import Say
from dayzero.serving import host
from dayzero.serving.launchers.base import Launcher, export_lines, model_variables
from dayzero.shell import Shell
from dayzero.study.command_arguments import ENVIRONMENT_RUNNERS, file_name
from dayzero.study.command_edits import quoting

# Commands are passed in the environment, because any user of a host can read a process's arguments.
_RUN_COMMAND = ("bash", "-c", 'eval "unset DAYZERO_COMMAND; $DAYZERO_COMMAND"')
_RUN_AFTER_SETUP = ("bash", "-c", 'eval "$DAYZERO_SETUP" >&2 </dev/null; exec "$@"', "bash")
# pip writes the path on the first line or, if it is long or has a space, on the second.
_PYTHON_OF_SCRIPT = re.compile(r"#!(?:/bin/sh\n'''exec' ['\"]?)?(/[^\n'\"]*/python[\d.]*)")


class LocalProcess(Launcher):
    kind = "process"

    def describe(self, port: int) -> list[str]:
        return [*export_lines(self._variables(port) | self.process.env), self.process.command]

    def open(self, say: Say) -> None:
        self.address = "127.0.0.1", host.choose_port(self.process.port)
        self.url = host.url_of(*self.address)
        env = default_variables(self.timeouts.start) | os.environ | self._variables(self.address[1])
        env |= {"PYTHONUNBUFFERED": "1", **host.owner_marks()}
        if prefix := self.launch.prepared.prefix:
            env["PATH"] = f"{prefix / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"
            env["CONDA_PREFIX"] = str(prefix)
        own = {name: Template(value).safe_substitute(env) for name, value in self.process.env.items()}
        self._env = env | own
        setup = {"DAYZERO_SETUP": self.process.parsed.setup}
        self.shell = Shell(_RUN_AFTER_SETUP, self._env | setup, self._engine_python() or "python3")

    def go(self, peers: Mapping[str, str]) -> None:
        command = quoting(self.process.command, model_variables(self.launch.prepared.models))
        env = {**self._env, **peers, "DAYZERO_COMMAND": command}
        env |= {name: Template(env[name]).safe_substitute(peers) for name in self.process.env}
        self.reaper = self._run(_RUN_COMMAND, env)
        self.pid = self.reaper.pid

    def _variables(self, port: int) -> dict[str, str]:
        address = {"HOST": "127.0.0.1", "PORT": str(port)}
        return address | model_variables(self.launch.prepared.models) | self._visible_devices()

    def _engine_python(self) -> str | None:
        """Find the interpreter that the server's program runs on, which may not be the first on PATH."""
        if not (call := self.process.parsed.server):
            return None
        runner = dropwhile(lambda word: file_name(word) not in ENVIRONMENT_RUNNERS, call.wrappers)
        # A runner of tools, such as uvx, picks its environment by the program's name.
        prefix, name = [word.raw for word in runner], call.program[0].raw
        lookup = " ".join([*(prefix if "run" in prefix else ()), "sh -c 'command -v \"$0\"'", name])
        # The setup may hold secrets, so it is passed on standard input.
        script = f"{{\n:\n{self.process.parsed.setup}\n}} >&2 </dev/null\n{lookup} </dev/null"
        found = Shell(env=self._env).run(["bash", "-s"], stdin=script, timeout=self.timeouts.probe).stdout
        program = Path(found.strip().rpartition("\n")[2])
        if not program.is_file():
            return None
        if program.name.startswith("python"):
            return str(program)
        with suppress(OSError), program.open("rb") as file:
            if (named := _PYTHON_OF_SCRIPT.match(os.fsdecode(file.read(4096)))) and Path(named[1]).is_file():
                return named[1]
        return shutil.which("python3", path=program.parent) if "/" in name else None
