"""Runs one program for the supervisor, and stops all its processes however the supervisor ends.

The reaper is a separate process that holds a pipe from the supervisor. When the pipe closes, even by
kill -9, it runs the clean-up command and stops every descendant. As a subreaper it stays the ancestor
of workers that detach themselves.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

import psutil

from dayzero.processes import adopt_orphans, end_all, is_running, listeners
from dayzero.redaction import mask_values

_CHUNK_BYTES = 1 << 20  # no pipe holds more


@dataclass(frozen=True)
class ProcessSpec:
    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    log: str
    grace: float
    secrets: Sequence[str] = field(default=(), repr=False)
    cleanup: Sequence[str] = ()
    """A command that removes what would outlive the program, such as a container or a Pod."""


class Reaper:
    """Starts and controls a reaper process.

    The reaper holds the descriptors in `keep_open`, such as the host lock, until all its processes are gone.
    """

    def __init__(self, spec: ProcessSpec, keep_open: Sequence[int] = ()) -> None:
        self._spec = spec
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=keep_open,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        print(json.dumps(asdict(spec)), file=self._requests, flush=True)
        self.pid = int(self._answers.readline() or 0) or None
        self.lifeline = self._requests.fileno()
        """The pipe to the reaper. It does not clean up while any process still has this descriptor open."""

    def ended(self) -> str | None:
        """Say how the program ended. If the clean-up is still under way, wait for it."""
        status = self._process.wait() if self.pid and not is_running(self.pid) else self._process.poll()
        if status is None:
            return None
        if status < 0:
            return "lost its reaper process"
        if status - 128 in signal.valid_signals():
            return f"was killed by signal {status - 128} ({signal.strsignal(status - 128)})"
        return f"exited with status {status}"

    def succeeds_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds) == 0
        return False

    def family(self) -> list[psutil.Process]:
        """The program and all its descendants."""
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self._process.pid).children(recursive=True)
        return []

    def owns_port(self, port: int) -> bool:
        """Whether nothing but its family listens on the port."""
        return listeners(port) <= {process.pid for process in self.family()}

    def flush_log(self) -> None:
        """Return when the log has each line that the program has written so far."""
        if not self._requests.closed:
            with suppress(BrokenPipeError):
                os.write(self.lifeline, b"\n")
                self._answers.readline()

    def stop(self) -> None:
        if not self._requests.closed:
            self._process.communicate()
            if self._process.returncode < 0:  # the reaper itself was killed, so clean up here
                _clean_up(self._spec)
                if self.pid:
                    with suppress(ProcessLookupError):
                        os.killpg(self.pid, signal.SIGKILL)


def _clean_up(spec: ProcessSpec) -> None:
    if spec.cleanup:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(spec.cleanup, env=spec.env, capture_output=True, timeout=spec.grace + 120)


class _Log:
    """Copies the program's output to the log. It masks whole lines, so that no secret is split."""

    def __init__(self, output: IO[bytes], spec: ProcessSpec) -> None:
        os.set_blocking(output.fileno(), False)
        self._output, self._spec, self._unfinished = output, spec, b""
        self._lock = threading.Lock()

    def follow(self) -> None:
        while self.copy():
            select.select([self._output], [], [])

    def copy(self, *, is_last: bool = False) -> bool:
        """Copy what has been written so far, and return False at the end of the output."""
        with self._lock:
            chunk = self._output.read(_CHUNK_BYTES)  # None while nothing has come
            data = self._unfinished + (chunk or b"")
            end = len(data) if is_last or len(data) > _CHUNK_BYTES else data.rfind(b"\n") + 1
            lines, self._unfinished = data[:end].decode(errors="replace"), data[end:]
            if lines:  # a full disk must not stop the reading, or the server would block
                with suppress(OSError), Path(self._spec.log).open("a", encoding="utf-8") as log:
                    log.write(mask_values(lines, self._spec.secrets))
        return chunk != b""


def main() -> int:
    adopt_orphans()
    asked_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())
    spec = ProcessSpec(**json.loads(sys.stdin.readline()))
    child = subprocess.Popen(
        spec.argv,
        env=spec.env,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert child.stdout
    log = _Log(child.stdout, spec)
    threading.Thread(target=log.follow, daemon=True).start()
    try:
        print(child.pid, flush=True)
        while child.poll() is None and not asked_to_stop.is_set():
            if select.select([sys.stdin], [], [], 0.1)[0]:
                if not sys.stdin.readline():  # a line comes from `flush_log`
                    break
                log.copy()
                print(flush=True)
    finally:
        _clean_up(spec)
        end_all(lambda: psutil.Process().children(recursive=True), spec.grace)
        _clean_up(spec)  # again, because the first may have run before the container or Pod was created
        log.copy(is_last=True)
    status = child.wait()
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    sys.exit(main())
