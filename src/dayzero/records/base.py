"""What every stored record has in common."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, computed_field, model_validator

from dayzero.errors import DayzeroError
from dayzero.files import write_atomic
from dayzero.records.migrations.sentences import notes_of_sentences
from dayzero.records.notes import Note, problems_in
from dayzero.records.privacy import Id, Pins, Public

FORMAT_VERSION = 1
"""A field may be added, with a default. Any other change needs a new version, and a migration."""


class DamagedRecord(DayzeroError):
    pass


class Part(BaseModel):
    """A piece of a record. Times are seconds since the epoch; what is unknown is None, never zero."""

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)


class Noted(Part):
    """A part with notes. Its file also has their sentences, for people; dayzero never reads those."""

    notes: list[Note] = []

    @model_validator(mode="before")
    @classmethod
    def _migrate_sentences(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "notes" in data:
            return data
        sentences = (data.get(name, ()) for name in ("problems", "caveats", "doubts"))
        return data | {"notes": notes_of_sentences(*sentences)}

    @property
    def problems(self) -> list[Note]:
        return problems_in(self.notes)

    @property
    def doubts(self) -> list[Note]:
        return [note for note in self.notes if note.severity == "doubt"]

    @property
    def caveats(self) -> list[Note]:
        return [note for note in self.notes if note.severity in ("warning", "info")]

    def has(self, *codes: str) -> bool:
        return any(note.code in codes for note in self.notes)

    @computed_field(alias="problems")
    def problem_sentences(self) -> list[str]:
        return [note.text for note in self.problems]

    @computed_field(alias="caveats")
    def caveat_sentences(self) -> list[str]:
        return [note.text for note in self.caveats]


class Record(Part):
    """A whole JSON file."""

    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(path.read_bytes())
            if data["format_version"] > FORMAT_VERSION:
                raise DayzeroError(
                    f"{path} has format version {data['format_version']}; upgrade dayzero to read it"
                )
            return cls.model_validate(data)
        except (ValueError, ValidationError, KeyError, TypeError) as error:
            raise DamagedRecord(f"{path} is damaged: {str(error).splitlines()[0]}") from None

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """Read the record, or return None if the file is missing or damaged."""
        try:
            return cls.read(path)
        except (FileNotFoundError, DamagedRecord):
            return None

    def write(self, path: Path) -> None:
        write_atomic(path, self.model_dump_json(indent=1) + "\n")


class Attempt(Record, Noted):
    """One try at a round or a group of checks. Only a valid one can be accepted."""

    valid: bool = False
    attempt: int = 0
    key: Id = ""
    """The fingerprint of everything in the study that defines this measurement."""
    pins: Pins = {}
    """The digests of the weights, images and environment that served it."""
    run: Public = ""
    start: Public = ""
    """The id of the server start that served it."""
    server_died: bool = False
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def measured_in(self) -> int:
        """The number of the attempt that sent the requests to the server."""
        return self.attempt
