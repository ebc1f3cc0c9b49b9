"""Reads a server's log: what it is doing, and why it failed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dayzero.hardware.vendors import VENDORS

_TAIL_BYTES = 256 * 1024
_MESSAGE_LINES = 4
_SHOWN_LINES = 20

# These count wherever they stand: a worker that runs out of memory leaves other errors in all the others.
_ROOT_CAUSES = [
    *(cause for vendor in VENDORS.values() for cause in vendor.root_causes),
    (
        r"estimated maximum model length is (?P<what>\d+)",
        "the KV cache has memory for a context of only {what} tokens; shorten the context, raise the memory "
        "fraction, or use more cards",
    ),
    (
        r"out of memory|OutOfMemoryError|No available memory for the cache blocks|Not enough memory"
        r"|larger than the available KV cache memory|is less than desired (?:GPU|CPU) memory utilization"
        r"|failed to allocate .{0,30}buffer|std::bad_alloc|Cannot allocate memory|OOMKilled",
        "out of memory; shorten the context, lower the batch size, change the memory fraction, or use more "
        "cards, and check that nothing else holds memory",
    ),
    (
        r"No space left on device|Error while creating shared memory segment",
        "a disk or /dev/shm is full; free space, or give the container more shared memory",
    ),
]
# Where an exception ended the server, these count only in it. An engine survives many a failed import.
_CAUSES = [
    (
        r"User-specified \w+ \((?P<asked>\d+)\) is greater than the derived \w+ \((?:\w+=)?(?P<most>\d+)",
        "the context of {asked} tokens is longer than the model's {most}; shorten it, or configure the rope "
        "scaling that the model's recipe names",
    ),
    (
        r"(?P<what>(?<!\S)\S{1,80} was removed in SGLang [\d.]+; .{1,200}?)\.?$",
        "{what}",
    ),
    (
        r"(?:unrecognized arguments?|invalid argument|unknown (?:argument|option)|no such option):? '?"
        r"(?P<what>--?[a-z][\w.-]*)",
        "this build does not know the flag {what}; check it against the engine's --help",
    ),
    (
        r"error(?:: argument| while handling argument) \"?(?P<what>--?[\w-]+)",
        "this build refuses the value of {what}; check it against the engine's --help",
    ),
    (
        r"Address already in use|couldn't bind HTTP server socket",
        "its port is taken; use $PORT, or stop what listens there",
    ),
    (
        r"error while loading shared libraries: (?P<what>[^\s:]+)",
        "the library {what} is missing; install it, or add its folder to LD_LIBRARY_PATH",
    ),
    (
        r"(?<![^\s:])(?P<what>[^\s:]+): (?:command )?not found$",
        "there is no program {what}; install it, or give the deployment an `image:` or an `environment:`",
    ),
    (
        r"`trust_remote_code=True`|contains custom code",
        "the model brings its own code; read it, then add --trust-remote-code",
    ),
    (
        r"Model architectures .{0,200} are not supported|does not recognize this architecture"
        r"|unknown model architecture",
        "this build does not know the model's architecture; use the build that its recipe names",
    ),
    (
        r"failed to open GGUF file|Can't load the configuration of|Invalid repository ID or local directory",
        "the engine does not find the model; give it $MODEL, and check that this is the format it reads",
    ),
    (
        r"No module named '?(?P<what>[\w.]+)",
        "the Python module {what} is missing; install it in the server's environment",
    ),
    (
        r"ImportError: (?P<what>.{1,160})",
        "installed packages do not fit together ({what}); see the dependencies probe",
    ),
    (
        r"No CUDA GPUs are available|no CUDA-capable device|Found no NVIDIA driver|invalid device ordinal"
        r"|Failed to infer device type|larger than the number of available GPUs",
        "the engine sees too few GPUs; check `devices:`, the parallel sizes, and the container's access",
    ),
    *(cause for vendor in VENDORS.values() for cause in vendor.last_causes),
]
# Engines warn of optional modules and recoverable faults in the same words. SGLang's settings have no level.
_HARMLESS_LINE = re.compile(
    r"(?<![\w=])(?:WARNING|INFO|DEBUG)\b|\w+Warning:|Ignore import error|\b(?:server_args=|Namespace\()"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_PREFIX = re.compile(r"(?:\(\w[^)]*\) )*(?:ERROR [\d :-]+)?(?:\[[^\]]*\]:? )*(?: +\| )?")
_FRAME = re.compile(r'  File "|    ')
_EXCEPTION = re.compile(r"(?:\w+\.)*(?:\w*(?:Error|Exception)|KeyboardInterrupt)(?:: |$)")
_NATIVE_ERROR = re.compile(r"\berror(?: loading model)?: .+|\bGGML_ASSERT.+|\bwhat\(\): .+")
_CHAINED = ("The above exception was", "During handling of the above")
# What the other processes of an engine raise once one of them has failed.
_FOLLOW_UP_ERROR = re.compile(
    r"See (?:root cause|stack trace)|check the logs|EngineDeadError|KeyboardInterrupt|CancelledError|EOFError"
    r"|BrokenPipeError|ConnectionResetError|Connection (?:closed|reset) by peer|NCCL error"
    r"|Event loop is closed|scheduler (?:is dead|died)|died unexpectedly|RuntimeError: cancelled"
)
_PYDANTIC_HEADING = re.compile(r"(?<=ValidationError: )\d+ validation errors? for .*\n\s*(?:\w+ error, )?")
_REQUEST_LINE = re.compile(r'\b(?:GET|POST) +"?/')


def log_end(path: Path) -> str:
    """The end of a log, without colours. Empty if there is none."""
    try:
        with path.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return _COLOUR.sub("", log.read().decode(errors="replace"))
    except OSError:
        return ""


def last_words(logs: Sequence[Path]) -> str:
    """What the process that wrote last said, other than that it answered us. Empty without a process."""
    newest = max(filter(Path.exists, logs), key=lambda log: log.stat().st_mtime, default=None)
    for line in reversed(log_end(newest).splitlines() if newest else []):
        if line.strip() and not _REQUEST_LINE.search(line):
            return line.strip()
    return "it has written nothing yet" if logs else ""


def with_logs(message: str, logs: Sequence[Path]) -> str:
    """Add what the logs say. The cause joins the first line, which is all that a table has room for."""
    causes, errors, tails = [], [], []
    for log in logs:
        text = log_end(log)
        if cause := likely_cause(text):
            causes.append(f"Likely cause: {cause}")
        if exception := root_exception(text):
            errors.append(f"The error in {log.name}: {exception}")
        if text:
            tails.append(f"The end of {log}:")
            tails += [f"  | {line[:400]}" for line in text.splitlines()[-_SHOWN_LINES:]]
    first, *details = message.splitlines()
    if explanations := [*dict.fromkeys(causes), *errors]:
        first = f"{first.rstrip('.')}. {explanations.pop(0)}"
    return "\n".join([first, *details, *explanations, *tails])


def likely_cause(log: str) -> str | None:
    """Return a cause and its remedy, or None when nothing in the log is recognised."""
    lines = _error_lines(log)
    for causes, searched in (_ROOT_CAUSES, lines), (_CAUSES, _fatal_messages(lines) or lines):
        text = "\n".join(searched)
        for pattern, cause in causes:
            if matches := list(re.finditer(pattern, text, re.I | re.M)):
                return cause.format(**matches[-1].groupdict())
    return None


def root_exception(log: str) -> str | None:
    """Return the last error that is not just the result of another, even if far from the log's end."""
    found = []
    for line in _error_lines(log):
        if match := _EXCEPTION.match(line) or _NATIVE_ERROR.search(line):
            found.append(line[match.start() :].strip()[:600])
    causes = [line for line in found if not _FOLLOW_UP_ERROR.search(line)]
    return causes[-1] if causes else next(iter(found), None)


def _error_lines(log: str) -> list[str]:
    """The lines that may state an error, without their prefixes. The code in a traceback states none."""
    lines = (line[:2000] for line in _COLOUR.sub("", log[-_TAIL_BYTES:]).splitlines())
    bare = (_PREFIX.sub("", line, count=1) for line in lines if not _HARMLESS_LINE.search(line[:200]))
    text = "\n".join(line for line in bare if line.strip() and not _FRAME.match(line))
    return _PYDANTIC_HEADING.sub("", text).splitlines()


def _fatal_messages(lines: list[str]) -> list[str]:
    """The lines of the Python exception that ended the server, and of those that led to it."""
    messages: list[str] = []
    is_chained = False
    for number, line in enumerate(lines):
        if _EXCEPTION.match(line) and not _FOLLOW_UP_ERROR.search(line):
            messages = (messages if is_chained else []) + lines[number : number + _MESSAGE_LINES]
            is_chained = False
        is_chained |= line.startswith(_CHAINED)
    return messages
