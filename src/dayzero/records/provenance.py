"""The record of exactly which weights, images and packages a server ran."""

from dayzero.records.base import Part


class HashedFile(Part):
    path: str
    size: int
    sha256: str


class Weights(Part):
    source: str
    """A hub's repository, or a local folder's name."""
    revision: str | None = None
    digest: str
    files: list[HashedFile] = []
    derived: list[HashedFile] = []


class Provenance(Part):
    models: dict[str, Weights] = {}
    images: dict[str, str] = {}
    """As the study names it: as it is run, by digest."""
    packages: dict[str, str] = {}
    """The engine's conda environment; name: version and build."""
    mounts: dict[str, str] = {}
    """Path inside: SHA256."""
    pins: dict[str, str] = {}
    caveats: list[str] = []
