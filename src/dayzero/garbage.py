"""Keeps Python's garbage collector from taking an eighth of a short process's time."""

import atexit
import gc


def collect_rarely() -> None:
    """Call this before a process's large imports. They make many objects and no garbage."""
    gc.set_threshold(50_000, 10, 10)  # by default, Python collects after every 700 new objects
    atexit.register(gc.freeze)  # spares the last collection, as the process is about to end
