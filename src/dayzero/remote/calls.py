"""Runs a function of dayzero in another Python process: in a server's environment, or on another node.

The function's source and arguments are sent on standard input, so nothing is installed or written there,
and no secret shows among a process's arguments.
"""

import inspect
import json
import queue
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import IO, Any

from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.shell import Shell

SCRIPTS = "dayzero.remote.scripts"
_MARK = "dayzero:"
"""Separates a message from what libraries, login scripts and Slurm's prologs print."""
_GRACE_S = 5
_ROOT = Path(__file__).parents[2]

# Reads one line of sources and arguments. Modules are compiled only when something imports them, and
# their annotations are not evaluated, because Python 3.9 does not know `int | None`.
_BOOTSTRAP = f"""
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import __future__, contextlib, importlib.machinery, json, os, signal, threading
job = json.loads(sys.stdin.readline())
signal.alarm(job["deadline"])
class Sent:
    def find_spec(self, name, path=None, target=None):
        if name in job["sources"]:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = module.__name__
        exec(compile(job["sources"][name], name, "exec", __future__.annotations.compiler_flag), vars(module))
sys.meta_path.insert(0, Sent())
from dayzero.errors import DayzeroError
def send(kind, value):
    with contextlib.suppress(BrokenPipeError):
        print("\\n{_MARK}" + json.dumps([kind, value]) + "\\n", end="", flush=True)
def end_with_input():
    while os.read(0, 1024):
        pass
    os._exit(0)
module, _, name = sys.argv[1].rpartition(".")
function = getattr(importlib.import_module(module), name)
code = function.__code__
if "say" in code.co_varnames[: code.co_argcount]:
    job["arguments"]["say"] = lambda line: send("progress", line)
try:
    if code.co_flags & {inspect.CO_GENERATOR}:
        with contextlib.closing(function(**job["arguments"])) as results:
            for result in results:
                send("result", result)
    else:
        threading.Thread(target=end_with_input, daemon=True).start()
        send("result", function(**job["arguments"]))
except (DayzeroError, OSError) as error:
    send("error", str(error))
"""


class NoAnswer(DayzeroError):
    """A function gave no result."""


class NoPython(NoAnswer):
    pass


class TooSlow(NoAnswer):
    pass


class Raised(NoAnswer):
    """The function raised an error that is meant for the user."""


class Child:
    """One call of a function in a process of its own.

    Killing a container's client does not stop what it runs, so the function ends when its input closes. A
    generator reads that input itself, and gives a result for each `yield`. A parameter `say` is filled in.
    """

    def __init__(
        self,
        shell: Shell,
        function: str,
        arguments: Mapping[str, Any],
        sources: Mapping[str, str],
        *,
        deadline: int = 0,
        keep_open: Sequence[int] = (),
    ) -> None:
        """`sources` has the modules that the other side lacks. After `deadline` s the kernel ends it."""
        self._python = Path(shell.python).name
        self._input: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._errors: deque[str] = deque(maxlen=5)
        try:
            self._process = subprocess.Popen(
                [*shell.prefix, shell.python, "-c", _BOOTSTRAP, function],
                env=shell.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                pass_fds=keep_open,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise NoPython(f"the server's environment has no {Path(error.filename).name}") from None
        except OSError as error:
            raise NoAnswer(str(error)) from None
        # Each stream has a thread, because a container's client that hangs would block a write for ever.
        self._error_reader = Thread(target=self._read_errors, args=[self._process.stderr], daemon=True)
        self._error_reader.start()
        Thread(target=self._read_messages, args=[self._process.stdout], daemon=True).start()
        Thread(target=self._write, args=[self._process.stdin], daemon=True).start()
        self.send({"arguments": arguments, "sources": sources, "deadline": deadline})

    def send(self, value: object) -> None:
        """Send a line of JSON."""
        self._input.put(json.dumps(value))

    def receive(self, timeout: float | None, say: Say = lambda _: None) -> Any:
        """Return the next result. `timeout` begins again at each line of progress."""
        while True:
            try:
                kind, value = self._messages.get(timeout=timeout)
            except queue.Empty:
                raise TooSlow(f"no answer within {timeout:g} s") from None
            if kind == "result":
                return value
            if kind == "error":
                raise Raised(value)
            if kind == "end":
                raise self._failure()
            say(value)

    def close(self, grace: float = _GRACE_S) -> None:
        """Close its input, and kill it if it has not ended after `grace` seconds."""
        self._input.put(None)
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def last_errors(self) -> str:
        """The last lines that it wrote to standard error."""
        return " ".join(self._errors) or "no message"

    def _failure(self) -> NoAnswer:
        self.close()
        self._error_reader.join(1)
        if self._process.returncode in (126, 127):
            return NoPython(f"the server's environment has no {self._python}")
        return NoAnswer(self._errors[-1] if self._errors else f"it ended with status {self._process.poll()}")

    def _write(self, stream: IO[str]) -> None:
        with suppress(OSError), stream:  # if it has ended, its status says why
            for line in iter(self._input.get, None):
                print(line, file=stream, flush=True)

    def _read_messages(self, stream: IO[str]) -> None:
        with stream:
            for line in stream:
                if line.startswith(_MARK):
                    with suppress(ValueError):  # it was killed in the middle of the line
                        self._messages.put(json.loads(line.removeprefix(_MARK)))
        self._messages.put(("end", None))

    def _read_errors(self, stream: IO[str]) -> None:
        with stream:
            for line in filter(None, map(str.strip, stream)):
                self._errors.append(line[:300])


def call(shell: Shell, entry: str, timeout: float, **arguments: Any) -> Any:
    """Call `script.function` of `scripts` in the server's environment, and return its result."""
    # The deadline ends a script that hangs in a driver, where Python cannot notice that its input closed.
    deadline = int(timeout) + _GRACE_S
    with closing(Child(shell, f"{SCRIPTS}.{entry}", arguments, script_sources(), deadline=deadline)) as child:
        return child.receive(timeout)


def sources_of(*modules: str) -> dict[str, str]:
    """Return the text of some modules of dayzero by name, with empty packages above them."""
    sources: dict[str, str] = {}
    for module in "dayzero.errors", *modules:
        parts = module.split(".")
        sources |= {".".join(parts[:depth]): "" for depth in range(1, len(parts))}
        sources[module] = _ROOT.joinpath(*parts).with_suffix(".py").read_text("utf-8")
    return sources


@cache
def script_sources() -> dict[str, str]:
    files = [*_ROOT.glob("dayzero/remote/scripts/[a-z]*.py"), *_ROOT.glob("dayzero/hardware/[a-z]*.py")]
    sources = sources_of(*(".".join(file.relative_to(_ROOT).with_suffix("").parts) for file in files))
    if (nvml := find_spec("pynvml")) and nvml.origin:  # few images have it, and those are often old
        sources["dayzero.hardware.pynvml"] = Path(nvml.origin).read_text("utf-8")
    return sources
