"""What preparation hands to a launcher."""

from dataclasses import dataclass, field
from pathlib import Path

from dayzero.records.provenance import Provenance


@dataclass(frozen=True)
class Prepared:
    record: Provenance = field(default_factory=Provenance)
    models: dict[str, Path] = field(default_factory=dict)
    """By name (`model` is the main one): the verified folder, or the one file, to serve."""
    tokenizer: Path | None = None
    prefix: Path | None = None
    """The engine's conda environment."""
    mounts: dict[str, Path] = field(default_factory=dict)
