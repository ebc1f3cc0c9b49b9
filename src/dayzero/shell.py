"""Runs a program inside a server's own environment, wherever its launcher put that."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# As in `string.Template`, `$$` is one `$`.
_VARIABLE = re.compile(r"\$(\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})", re.ASCII)


@dataclass(frozen=True)
class Shell:
    """Runs programs in the engine's environment. Probes and samplers use it instead of the launcher.

    A program run through it sees what the engine sees: its container or Pod, its devices, and the
    variables that its command exports. No file is shared with it, so scripts are sent as text.
    """

    prefix: Sequence[str] = ()
    env: Mapping[str, str] | None = field(default=None, repr=False)
    python: str = "python3"
    """The engine's own interpreter. An image may have none: then the exit status is 126 or 127."""

    def run(
        self, argv: Sequence[str], *, timeout: float, stdin: str = "", **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run a program to its end. As in a shell, status 124 is a timeout and 127 a missing program.

        `options` are those of `subprocess.Popen`.
        """
        command = [*self.prefix, *argv]
        try:
            return subprocess.run(
                command,
                env=self.env,
                input=stdin,
                capture_output=True,
                errors="replace",
                timeout=timeout,
                **options,
            )
        except subprocess.TimeoutExpired as expired:
            out = (expired.stdout or b"").decode(errors="replace")
            return subprocess.CompletedProcess(command, 124, out, f"no answer within {timeout:g} s")
        except FileNotFoundError as missing:
            return subprocess.CompletedProcess(command, 127, "", str(missing))


def expanding_word(value: str) -> str:
    """Quote `value` as one shell word in which only variables expand. An unset variable stays as written."""
    word = ""
    for index, part in enumerate(_VARIABLE.split(value)):  # every second part is what followed a `$`
        if index % 2 and (name := part.strip("${}")):
            word += f'"${{{name}-\\${name}}}"'
        elif part:
            word += shlex.quote(part)
    return word or "''"
