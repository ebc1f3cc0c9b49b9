"""Warns, before a study runs, when its load needs the compiled reader and this installation lacks it."""

from collections.abc import Iterable

from dayzero.load.client.reads import PythonReader, new_reader
from dayzero.study.cases import Case

_MANY_STREAMS = 256


def slow_reader_warning(cases: Iterable[Case]) -> str | None:
    streams = max((case.concurrency or 0 for case in cases if case.client != "vllm"), default=0)
    if streams < _MANY_STREAMS or not isinstance(new_reader(), PythonReader):
        return None
    return (
        "warning: dayzero was installed without its compiled reader, so the client may fall behind at "
        f"{streams:,} streams, and such rounds are invalid; install a C compiler and Python's headers, "
        "and then dayzero again"
    )
