"""The options of one `dayzero import`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dayzero.errors import DayzeroError
from dayzero.importers.columns import meaning


@dataclass(frozen=True)
class Options:
    deployment: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    title: str | None = None
    hardware: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    """Maps a file's name for a field, in lower case, to our name."""
    split_by: Sequence[str] = ()
    """Fields whose values tell deployments apart."""
    pool: bool = False
    """Whether runs of one load are repeats, whatever their files' names and unknown fields say."""
    summary: bool = False
    """Whether our own summary.csv is read too. Only `compare` can use one."""

    def arguments(self) -> list[str]:
        """These options as command-line arguments."""
        single = ("deployment", "decimal", "encoding", "title", "hardware")
        pairs = [(f"--{name}", getattr(self, name)) for name in single if getattr(self, name)]
        pairs += [("--field", f"{theirs}={ours}") for theirs, ours in self.fields.items()]
        pairs += [("--split-by", name) for name in self.split_by]
        return [word for pair in pairs for word in pair] + (["--pool"] if self.pool else [])


def parse_fields(given: Sequence[str]) -> dict[str, str]:
    fields = {}
    for pair in given:
        theirs, _, ours = (part.strip() for part in pair.rpartition("="))
        known = meaning(ours)
        if not theirs or not known or not known.factor:
            raise DayzeroError(
                f"--field {pair}: expected the file's name for a field and then ours, "
                "such as users=concurrency or median_ttft=median_ttft_s"
            )
        fields[theirs.lower()] = ours
    return fields
