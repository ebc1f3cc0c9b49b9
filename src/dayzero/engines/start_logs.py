"""Reads what an engine's log says about its start, and about compiling after it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_MAX_BYTES = 32 * 1024 * 1024
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
SECONDS = r"(\d{1,9}(?:\.\d+)?)"
TOKENS = r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})\b"
WORD = r"(\w{1,40})\b"


@dataclass(frozen=True)
class StartLog:
    """For each fact, the function that reads it from the log's text. None if it is not logged."""

    load_weights_s: Callable[[str], float | None] | None = None
    compile_s: Callable[[str], float | None] | None = None
    capture_graphs_s: Callable[[str], float | None] | None = None
    kv_cache_tokens: Callable[[str], int | None] | None = None
    chosen: Mapping[str, str] = field(default_factory=dict)
    """Maps a flag that the engine may set by itself to a pattern whose group is the value in force."""
    compiled: str | None = None
    """A pattern for the line that it writes when it compiles a kernel while it serves."""

    def read(self, path: Path) -> dict[str, object]:
        """Read each fact from a log. A log that is missing, or too long to be read whole, gives none."""
        try:
            if path.stat().st_size > _MAX_BYTES:
                return {}
            log = _COLOUR.sub("", path.read_text("utf-8", errors="replace"))
        except OSError:
            return {}
        facts = {fact: read(log) for fact, read in vars(self).items() if callable(read)}
        matches = {flag: re.search(pattern, log) for flag, pattern in self.chosen.items()}
        return facts | {"chosen": {flag: match[1] for flag, match in matches.items() if match}}


class Compilations:
    """Counts the compilations in the logs of a start, from now on. Each count reads only the new lines.

    A line belongs to the time at which it was written, so no engine's clock or time zone matters.
    """

    def __init__(self, log: StartLog, folder: Path) -> None:
        self._pattern = (log.compiled or "").encode()
        self._offsets = {path: path.stat().st_size for path in folder.glob("*.log") if log.compiled}
        self._count = 0

    def count(self) -> int:
        for path, offset in self._offsets.items():
            with suppress(OSError), path.open("rb") as lines:
                lines.seek(offset)
                self._count += sum(1 for line in lines if re.search(self._pattern, line))
                self._offsets[path] = lines.tell()
        return self._count


def slowest_rank(pattern: str, rank_pattern: str) -> Callable[[str], float | None]:
    """Make a reader that sums each rank's durations and returns the largest sum.

    Ranks work at the same time, but one rank does its steps, such as a model and its draft, in sequence.
    """

    def read(log: str) -> float | None:
        seconds: dict[str, float] = defaultdict(float)
        for match in re.finditer(pattern, log):
            line_start = log.rfind("\n", 0, match.start()) + 1
            # The last one, because a line may follow another rank's unfinished progress bar.
            ranks = re.findall(rank_pattern, log[line_start : match.start()])
            seconds[ranks[-1] if ranks else ""] += float(match[1])
        return round(max(seconds.values()), 3) if seconds else None

    return read


def smallest(pattern: str) -> Callable[[str], int | None]:
    """Make a reader that returns the smallest number of tokens that `pattern` matches.

    Not every data-parallel rank logs its cache, so their sum cannot be known.
    """

    def read(log: str) -> int | None:
        return min((int(tokens.replace(",", "")) for tokens in re.findall(pattern, log)), default=None)

    return read
