"""Resource samples, one JSON line each, taken for as long as a server lives."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Literal

from dayzero.records.base import FORMAT_VERSION, DamagedRecord, Part
from dayzero.records.privacy import Id, Public, Said

CONTEXT_MIB = 256
"""GPU memory that shows a process: less than any CUDA process holds on a data-centre GPU, and more than the
driver uses for itself."""
GAUGES = ("running", "waiting", "cache_usage", "preemptions")


class Card(Part):
    index: int
    id: Id | None = None
    """Identifies the GPU across containers, in which its `index` can differ."""
    utilization_percent: float | None = None
    memory_mib: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    energy_j: float | None = None
    """A counter that only rises."""
    throttled: list[Public] | None = None
    own_processes: int | None = None
    """With 0, the server sees this card but does not use it."""
    foreign_processes: int | None = None
    hidden_mib: float | None = None
    """Inside a container: memory in use that belongs to no process that the driver lists there."""


CARD_FIGURES = [name for name in Card.model_fields if name not in ("index", "id", "throttled")]


class Host(Part):
    """The whole host that a sample was taken on. The times are counters that only rise."""

    id: Id | None = None
    """The same in every container of a host, until it boots again."""
    cores: int | None = None
    busy_s: float | None = None
    steal_s: float | None = None
    own_s: float | None = None
    """On the client's host: the CPU time of dayzero, and of a server there that it did not launch."""
    calibration_ms: float | None = None
    """The time of a fixed piece of CPU work. It is taken just after a round's last request."""


class Sample(Part):
    format_version: int = FORMAT_VERSION
    time: float
    process: Public = "server"
    source: Literal["host", "engine", "client"] = "host"
    """The sampler beside the process, the engine's own metrics, or the client's host."""
    interval: float = 1
    gap: Said | None = None
    """Why this sample, or its cards, could not be taken."""
    cards: list[Card] = []
    cpu_percent: float | None = None
    """Of one core, over the server's whole process tree."""
    cpu_s: float | None = None
    """A counter that only rises."""
    memory_mib: float | None = None
    host: Host | None = None
    server: dict[Public, float] = {}
    """The `GAUGES`, from the engine's own metrics."""


def part_file(path: Path, number: int) -> Path:
    """Name one part of a long telemetry.jsonl. A site splits it into telemetry-2.jsonl.gz and so on."""
    return path if number == 1 else path.with_name(f"{path.stem}-{number}.jsonl.gz")


def part_files(path: Path) -> list[Path]:
    """The file itself and its continuations, as far as they exist."""
    return list(takewhile(Path.exists, (part_file(path, number) for number in count(1))))


def read_lines(path: Path, offset: int = 0) -> Iterator[bytes]:
    """The lines of the file from `offset`, and then those of its continuations."""
    for part in part_files(path):
        try:
            with part.open("rb") if part == path else gzip.open(part) as lines:
                lines.seek(offset if part == path else 0)
                yield from lines
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DamagedRecord(f"{part} is damaged: {error}") from None


def read_samples(path: Path, offset: int = 0) -> Iterator[Sample]:
    """Read the samples from `offset`. A line that a crash cut short is skipped."""
    for line in read_lines(path, offset):
        with suppress(ValueError):
            yield Sample.model_validate_json(line)
