"""What a study asks for, stored with its results so that a report needs nothing but records."""

import ast
import shlex
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, model_validator

from dayzero.records.base import Part, Record
from dayzero.study.fidelity import DEFAULT_FLOOR_MULTIPLE, DEFAULT_LIMIT
from dayzero.study.fields import DEFAULT_MARGIN
from dayzero.study.goal import Goal, Price
from dayzero.study.report import Report
from dayzero.study.traits import Traits, traits_of


class PlannedCase(Part):
    name: str
    family: str
    kind: str = "fixed"
    """fixed, rate, soak, slo, media or trace."""
    rounds: int
    starts: int = Field(1, ge=1)
    """How many different starts must serve its rounds. One for a url, which dayzero cannot restart."""
    key: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    concurrency: int | None = None
    requests: int | None = None
    rate: float | None = None
    settings: dict[str, JsonValue] = {}
    """Everything that the study states of it."""
    pins: dict[str, str] = Field({}, exclude_if=lambda pins: not pins)
    """The digest of its data set or trace. A round with another is stale."""
    fully_stated: bool = False
    """Marks an imported case that dayzero had measured: an absent setting had its default."""

    @property
    def traits(self) -> Traits:
        return traits_of(self.kind, self.settings)


class PlannedFidelity(Part):
    """How the scores of the group `fidelity` are judged."""

    reference: str | None = None
    """None stands for the first deployment that runs the group."""
    limit: float = DEFAULT_LIMIT
    floor_multiple: float = DEFAULT_FLOOR_MULTIPLE


class PlannedDeployment(Part):
    name: str
    engine: str = ""
    settings: dict[str, JsonValue] = {}
    """How the server is set up, without secrets."""
    hardware: str = ""
    """The hardware of an imported deployment, as the user states it."""
    server_key: str = ""
    pins: dict[str, str] = {}
    """What the lock names. A record with other pins is stale."""
    observed: dict[str, str] = {}
    """Fingerprints of the variables and config files that it reads. A start with others is stale."""
    cases: list[PlannedCase] = []
    checks: dict[str, str] = {}
    """The key of each group of checks."""
    gates: list[str] = []
    fidelity: PlannedFidelity | None = None
    validity: dict[str, JsonValue] = {}
    """The limits of the gate that the study states."""
    recipe: str = ""
    """For a candidate, the name of the deployment whose `sweep` made it."""
    swept: dict[str, JsonValue] = {}
    """For a recipe or a candidate, its value of each swept flag and variable. True is a flag without a
    value, and None is a flag or a variable that is absent."""
    price: Price | None = None
    expected_gpus: int | None = None
    """The study's `expect.count`, for a server that dayzero does not start and whose GPUs it cannot see."""

    @property
    def is_external(self) -> bool:
        """Whether it is a server at a `url`, which dayzero does not start."""
        return bool(self.settings.get("url"))


class PlannedReport(Part):
    """The author's files, each by its path under `ResultsDir.author_dir`."""

    # A manifest may come from a stranger's site, so no name can lead out of that folder.
    text: Annotated[str, Field(pattern=r"^[^/\\\x00]+\.md$")] | None = None
    pictures: list[Annotated[str, Field(pattern=r"^pictures/[A-Za-z0-9-]+\.(png|jpg|gif|webp|svg)$")]] = []
    """The pictures that the text and the notebooks' Markdown cells show."""
    notebooks: list[str] = []

    @model_validator(mode="after")
    def _notebooks_are_plain_names(self) -> Self:
        if list(Report(notebooks=tuple(self.notebooks)).notebook_names) != self.notebook_names:
            raise ValueError("a notebook must be named without a folder")
        return self

    @property
    def files(self) -> list[str]:
        return [*([self.text] if self.text else []), *self.pictures, *self.notebooks]

    @property
    def notebook_names(self) -> list[str]:
        return [notebook.removesuffix(".ipynb") for notebook in self.notebooks]


class Manifest(Record):
    study: str
    title: str | None = None
    margin: float = Field(DEFAULT_MARGIN, ge=0, lt=1)
    goal: Goal | None = None
    imported: bool = False
    command: str = ""
    """The command that reproduces the study."""
    dayzero_version: str = ""
    deployments: list[PlannedDeployment] = []
    report: PlannedReport = PlannedReport()

    def overrides(self) -> dict[str, Any]:
        """The keys that `--config` replaced. pipeline/source.py writes their values in Python's notation."""
        found = {}
        for word in shlex.split(self.command.partition(" --config ")[2]):
            key, _, text = word.partition("=")
            found[key] = text
            if key not in ("study", "title") or text == "None":
                with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
                    found[key] = ast.literal_eval(text)
        return found
