"""How a reaper copies its program's output to the log."""

import os
import signal
import sys
import threading

import pytest
from workbench import until

from dayzero.serving.reaper import ProcessSpec, Reaper

SECRET = "s3cret-of-the-test"


@pytest.fixture
def run(tmp_path):
    """Runs a script in a reaper. `tell(name)` makes a file, and `wait(name)` waits for one."""
    reapers = []

    def start(script, log="log"):
        prelude = (
            "import os, time\n"
            f"os.chdir({str(tmp_path)!r})\n"
            "def tell(name): open(name, 'w').close()\n"
            "def wait(name):\n"
            "    while not os.path.exists(name): time.sleep(0.01)\n"
        )
        argv = [sys.executable, "-uSc", prelude + script]
        reapers.append(Reaper(ProcessSpec(argv, {}, str(tmp_path / log), grace=1, secrets=[SECRET])))
        return reapers[-1]

    yield start
    for reaper in reapers:
        reaper.stop()


def test_a_flush_waits_for_the_lines_that_the_reaper_has_not_copied_yet(run, tmp_path):
    reaper = run("wait('go'); print('line\\n' * 5000, end=''); tell('written'); wait('never')")
    os.kill(reaper._process.pid, signal.SIGSTOP)
    (tmp_path / "go").touch()
    until((tmp_path / "written").exists)
    threading.Timer(0.2, os.kill, [reaper._process.pid, signal.SIGCONT]).start()
    reaper.flush_log()
    assert (tmp_path / "log").read_text() == "line\n" * 5000


def test_a_secret_that_is_written_in_two_parts_is_masked_and_an_unfinished_line_is_kept(run, tmp_path):
    first, second = f"one\nkey {SECRET[:8]}", f"{SECRET[8:]}\nlast"
    reaper = run(f"print({first!r}, end=''); tell('half'); wait('go'); print({second!r}, end='')")
    until((tmp_path / "half").exists)
    reaper.flush_log()
    assert (tmp_path / "log").read_text() == "one\n"
    (tmp_path / "go").touch()
    assert until(reaper.ended) == "exited with status 0"
    reaper.flush_log()
    assert (tmp_path / "log").read_text() == "one\nkey [redacted]\nlast"


def test_the_end_of_a_program_is_reported_only_when_a_slow_log_has_its_last_line(run, tmp_path):
    os.mkfifo(tmp_path / "log")  # opening it blocks until there is a reader, as a stalled disk would
    reaper = run("print('the cause'); tell('written')")
    until((tmp_path / "written").exists)
    try:
        assert not reaper.succeeds_within(3)
    finally:
        reader = os.open(tmp_path / "log", os.O_RDONLY | os.O_NONBLOCK)
    assert until(reaper.ended) == "exited with status 0"
    assert os.read(reader, 100) == b"the cause\n"
    os.close(reader)


def test_a_log_that_cannot_be_written_does_not_block_the_program(run):
    assert run("print('line\\n' * 1_000_000)", log="absent/log").succeeds_within(60)
