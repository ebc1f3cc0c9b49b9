"""What a study asks for, stored with its results so that a report needs nothing but records."""

import ast
import shlex
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, field_serializer, model_validator

from dayzero.records.base import Part, Record
from dayzero.records.privacy import Command, Fields, Id, Mark, Pins, Public, StudyKeys
from dayzero.redaction import conceal
from dayzero.study.cases import Case, Validity
from dayzero.study.fidelity import DEFAULT_FLOOR_MULTIPLE, DEFAULT_LIMIT
from dayzero.study.fields import DEFAULT_MARGIN
from dayzero.study.goal import Goal, Price
from dayzero.study.lengths import exact
from dayzero.study.report import Report
from dayzero.study.traffic import Dataset, Trace
from dayzero.study.traits import Traits


class _StoredDataset(Dataset):
    # A site may have replaced these by placeholders, which a study could not state.
    repo: str | None = None
    endpoint: str | None = None


class _StoredTrace(Trace):
    repo: str | None = None
    endpoint: str | None = None


class StoredCase(Case):
    dataset: _StoredDataset | None = None
    trace: _StoredTrace | None = None


MEAN_LENGTHS = "lengths_are_means"
"""Marks an imported case whose lengths are the means of its requests, and so differ from run to run."""


class PlannedCase(Part):
    name: Public
    family: Public
    kind: Public = "fixed"
    """fixed, rate, soak, slo, media or trace."""
    rounds: int
    starts: int = Field(1, ge=1)
    """How many different starts must serve its rounds. One for a url, which dayzero cannot restart."""
    key: Id = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    concurrency: int | None = None
    requests: int | None = None
    rate: float | None = None
    settings: Annotated[StoredCase, Mark.STUDY]
    """The case as the study states it, without secrets."""
    foreign_settings: Fields = Field({}, exclude_if=lambda settings: not settings)
    """What an imported file states of its load, and a study has no key for."""
    earlier_keys: dict[Id, Validity] = Field({}, exclude_if=lambda keys: not keys)
    """The keys that it had under other limits of the gate, its SLO or its context, each with the gate's
    limits then. Those attempts are judged again."""
    pins: Pins = Field({}, exclude_if=lambda pins: not pins)
    """The digest of its data set or trace. A round with another is stale."""
    fully_stated: bool = False
    """Marks an imported case that dayzero had measured: an absent setting had its default."""

    @classmethod
    def of(cls, case: Case, **planned: Any) -> Self:
        """Describe a case without its secrets. `planned` has the fields that the case does not give."""
        return cls(
            **case.model_dump(include={"name", "family", "concurrency", "requests", "rate"}),
            input_tokens=exact(case.input_tokens),
            output_tokens=exact(case.output_tokens),
            kind=case.kind,
            settings=conceal(case.stated()),
            **planned,
        )

    @model_validator(mode="before")
    @classmethod
    def _set_foreign_settings_apart(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(stated := data.get("settings", {}), dict):
            return data
        # Another tool names its data set with a plain word, such as "random".
        foreign = {
            key: value
            for key, value in stated.items()
            if key not in Case.model_fields or (key == "dataset" and isinstance(value, str))
        }
        own = {key: value for key, value in stated.items() if key not in foreign}
        names = {"name": data.get("name"), "family": data.get("family")}
        return {"foreign_settings": foreign} | data | {"settings": names | own}

    @field_serializer("settings")
    def _only_stated(self, settings: StoredCase) -> dict[str, Any]:
        return settings.stated()

    @property
    def traits(self) -> Traits:
        return self.settings.traits_as(self.kind)

    @property
    def has_mean_lengths(self) -> bool:
        return bool(self.foreign_settings.get(MEAN_LENGTHS))

    @property
    def load(self) -> float:
        """Its place on its ladder: its arrival rate or its speed, or else its concurrency. 0 if unknown."""
        return self.rate or self.settings.speed or self.concurrency or 0


class PlannedFidelity(Part):
    """How the scores of the group `fidelity` are judged."""

    reference: Public | None = None
    """None stands for the first deployment that runs the group."""
    limit: float = DEFAULT_LIMIT
    accept: float | None = Field(None, exclude_if=lambda kl: kl is None)
    floor_multiple: float = DEFAULT_FLOOR_MULTIPLE


class PlannedDeployment(Part):
    name: Public
    engine: Public = ""
    settings: StudyKeys = {}
    """How the server is set up, without secrets."""
    hardware: Public = ""
    """The hardware of an imported deployment, as the user states it."""
    server_key: Id = ""
    pins: Pins = {}
    """What the lock names. A record with other pins is stale."""
    observed: Pins = {}
    """Fingerprints of the variables and config files that it reads. A start with others is stale."""
    cases: list[PlannedCase] = []
    checks: dict[Public, Id] = {}
    """The key of each group of checks."""
    gates: list[Public] = []
    fidelity: PlannedFidelity | None = None
    validity: StudyKeys = {}
    """The limits of the gate that the study states."""
    recipe: Public = ""
    """For a candidate, the name of the deployment whose `sweep` made it."""
    swept: Fields = {}
    """For a recipe or a candidate, its value of each swept flag and variable. True is a flag without a
    value, and None is a flag or a variable that is absent."""
    price: Annotated[Price | None, Mark.PUBLIC] = None
    context: int | None = Field(None, exclude_if=lambda tokens: tokens is None)
    """The longest request that it serves, if the study or its command says."""
    expected_gpus: int | None = None
    """The study's `expect.count`, for a server that dayzero does not start and whose GPUs it cannot see."""

    @property
    def is_external(self) -> bool:
        """Whether it is a server at a `url`, which dayzero does not start."""
        return bool(self.settings.get("url"))


class PlannedReport(Report, Part):
    """The author's files, each by its path under `ResultsDir.author_dir`."""

    model_config = ConfigDict(extra="ignore")  # a later release may add a field

    # A manifest may come from a stranger's site, so no name can lead out of that folder.
    text: Annotated[str, Field(pattern=r"^[^/\\\x00]+\.md$")] | None = None
    notebooks: tuple[Annotated[str, Field(pattern=r"^[^/\s]+$")], ...] = ()
    pictures: list[Annotated[str, Field(pattern=r"^pictures/[A-Za-z0-9-]+\.(png|jpg|gif|webp|svg)$")]] = []
    """The pictures that the text and the notebooks' Markdown cells show."""

    @property
    def files(self) -> list[str]:
        return [*([self.text] if self.text else []), *self.pictures, *self.notebooks]


class Manifest(Record):
    study: Public
    title: Public | None = None
    margin: float = Field(DEFAULT_MARGIN, ge=0, lt=1)
    goal: Annotated[Goal | None, Mark.PUBLIC] = None
    imported: bool = False
    command: Command = ""
    """The command that reproduces the study."""
    dayzero_version: Public = ""
    deployments: list[PlannedDeployment] = []
    report: Annotated[PlannedReport, Mark.PUBLIC] = PlannedReport()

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
