"""Resource samples, one JSON line each, taken for as long as a server lives."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from dayzero.records.base import FORMAT_VERSION, Part

CONTEXT_MIB = 256
"""Less than any CUDA process holds on a data-centre card, and more than the driver's own bookkeeping."""


class Card(Part):
    index: int
    id: str | None = None
    """The same for one card in every container, where `index` is not."""
    utilization_percent: float | None = None
    memory_mib: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    clock_mhz: float | None = None
    energy_j: float | None = None
    """A counter that only rises."""
    throttled: list[str] | None = None
    own_processes: int | None = None
    """With 0, the server sees this card but does not use it."""
    foreign_processes: int | None = None
    hidden_mib: float | None = None
    """Inside a container: memory in use that belongs to no process that the driver lists there."""


class Sample(Part):
    format_version: int = FORMAT_VERSION
    time: float
    process: str = "server"
    source: Literal["host", "engine"] = "host"
    """The sampler beside the process, or the engine's own metrics."""
    interval: float = 1
    gap: str | None = None
    """Why this sample, or its cards, could not be taken."""
    cards: list[Card] = []
    cpu_percent: float | None = None
    """Of one core, over the server's whole process tree."""
    cpu_s: float | None = None
    """A counter that only rises."""
    memory_mib: float | None = None
    server: dict[str, float] = {}
    """From the engine's own metrics: running, waiting, cache_usage, preemptions."""


def read_samples(path: Path, offset: int = 0) -> Iterator[Sample]:
    """A line that a crash cut short is passed over."""
    if path.exists():
        with path.open("rb") as lines:
            lines.seek(offset)
            for line in lines:
                with suppress(ValueError):
                    yield Sample.model_validate_json(line)
