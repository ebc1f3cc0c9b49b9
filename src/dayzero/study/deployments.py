"""A deployment: one way of serving the model, and what is asked of it."""

import os
import re
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from dayzero.engines.endpoint import Endpoint, request_variables
from dayzero.engines.registry import ENGINES
from dayzero.errors import DayzeroError
from dayzero.hardware.vendor import Vendor
from dayzero.hardware.vendors import VENDORS, vendor_named
from dayzero.redaction import conceal, is_secret_name
from dayzero.study.cases import Case, Families, Prompts, Validity
from dayzero.study.checks import Checking
from dayzero.study.command import Command, parse_command
from dayzero.study.command_edits import tidy
from dayzero.study.fields import (
    EnvName,
    Headers,
    Name,
    Names,
    Port,
    Rounds,
    Seconds,
    Strict,
    Tokens,
    Url,
    listed,
    lower_case,
)
from dayzero.study.goal import Price
from dayzero.study.launch import Container, Folder, Host, Kubernetes, is_image_file
from dayzero.study.weights import Model

if TYPE_CHECKING:
    Accelerator = str
    Engine = str
else:
    Accelerator = Literal[*VENDORS, "none"]
    Engine = Annotated[Literal[*ENGINES], BeforeValidator(lower_case)]
CommandText = Annotated[str, AfterValidator(tidy)]
Devices = Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(listed)]
MAIN = "server"
"""The name of a deployment's process when it has only one."""


class Timeouts(Strict):
    """`timeouts`: how long each step may take."""

    start: Seconds = 3600
    """From the engine's launch to its first token."""
    idle: Seconds = 600
    """The longest that a request may go without output."""
    probe: Seconds = 300
    """For each probe."""
    stop: Seconds = 30
    """From SIGTERM to SIGKILL."""
    hold: Seconds = 1800
    """How long `dayzero up` keeps an unused server."""
    host: Seconds = 600
    """How long to wait while another folder's run has this host."""
    pull: Seconds = 3600
    """For an image's pull, and for a Pod's way from scheduled to running."""
    schedule: Seconds | None = None
    """How long a Pod may be unschedulable; by default not at all. Set it where an autoscaler adds nodes."""
    deadline: Seconds = 24 * 3600
    """The longest life of a Pod or a Slurm allocation."""


class Hardware(Strict):
    """`expect`: what the probes must find, for each process of the deployment."""

    accelerator: Accelerator | None = None
    """The kind of GPU. With `none`, the host's GPUs are ignored."""
    count: int | None = Field(None, ge=0)
    """The GPUs that each process must see. With `accelerator: none`, the number of gloo ranks to test."""
    model: str | None = None
    """Whole words of the GPU's name: `H20` matches an H20-3e and not an H200."""
    memory_gib: float | None = Field(None, gt=0)
    """The memory of each GPU. 93% of it is enough, because GPUs show less than they are sold with."""

    @property
    def vendor(self) -> Vendor:
        return vendor_named(self.accelerator)


class Process(Strict):
    """One of a deployment's `processes`. It inherits the deployment's `image`, `env` and `devices`."""

    command: CommandText
    """Its command, run by bash."""
    image: str | None = None
    """The container image in which it runs."""
    port: Port | None = None
    """Its port, when the command spells one out."""
    env: dict[EnvName, str] = {}
    """Its variables, over the deployment's."""
    devices: Devices | None = None
    """The numbers of its GPUs; by default all that are visible. `[]` is none."""
    host: Host | None = None
    """A context of the container runtime, or the host name of a Kubernetes node."""
    ready: str | Literal[False] | None = None
    """A path that answers 200 once this process is up; by default the engine's health route. `false` is for
    a process that serves no HTTP, such as a worker."""
    wait: bool = True
    """`false` starts the next process at once, for ranks that become ready only together."""

    @property
    def parsed(self) -> Command:
        return parse_command(self.command)


class Rank(Process):
    """The command of a deployment with `nodes`, on one of them."""

    rank: int = 0
    variables: dict[str, str] = {}
    """NODE_RANK and NNODES. They are in `env` for the probes, and here so that `env` may name them."""


class Shared(Checking):
    """Keys that a study states for all its deployments, and that each deployment may replace."""

    model: Model | None = None
    """The weights, which the command gets as `$MODEL`. See docs/provenance.md#weights."""
    models: dict[Name, Model] = {}
    """Further models: `draft` is supplied to the command as `$DRAFT_MODEL`."""
    cases: Families = {}
    """The families of cases to measure. A deployment may instead list the study's families: `cases:
    [short]`."""
    rounds: Rounds = 3
    """The rounds of each case."""
    starts: Rounds = 1
    """How many starts of the server share those rounds; at most `rounds`. With a `goal` and several
    deployments, the default is 3. See docs/workflow.md#several-starts."""
    seed: int = Field(0, ge=0)
    """Changes every prompt."""
    validity: Validity = Validity()
    """The limits that every round must pass. See docs/method.md#the-gate."""
    timeouts: Timeouts = Timeouts()
    """How long each step may take."""
    expect: Hardware = Hardware()
    """The hardware that the probes must find. See docs/probes.md."""
    price: Price | None = None
    """What the hardware costs, for the recommendation. See docs/recommendation.md#cost."""
    waive: Names = ()
    """Probes whose failure does not stop the start. They still run, and the report shows the failure as
    waived."""
    telemetry_interval: Seconds = 1
    """The time between samples."""
    environment: str | None = None
    """A conda environment file, or the name of one in `envs/`. Its programs come first on `PATH`."""
    mounts: dict[Folder, str] = {}
    """For each path inside the container, a local file or folder. It is read-only, and its hash is on
    record."""
    container: Container | None = None
    """How containers are run. See docs/clusters.md#containers."""
    kubernetes: Kubernetes | None = None
    """Runs the server in a Pod. See docs/clusters.md#kubernetes."""


# What changes the server. Everything else may be edited without restarting it.
SERVER_KEYS = {
    "engine",
    "command",
    "url",
    "processes",
    "image",
    "port",
    "env",
    "devices",
    "model",
    "models",
    "environment",
    "mounts",
    "container",
    "kubernetes",
    "served_name",
    "headers",
    "nodes",
}


class Deployment(Shared):
    """One of `deployments`. It has an `engine`, and exactly one of `command`, `url` and `processes`."""

    name: str
    engine: Engine
    """The kind of server; `openai` is any other. With `extends`, it is inherited."""
    command: CommandText | None = None
    """The server's command, run by bash in the working folder. Start it with `command: |`. See
    config/README.md#commands."""
    url: Url | None = None
    """A server that is already running, with or without `/v1`. If its routes are directly under the path, as
    with `/v1beta/openai`, they are found there. A query is sent with every request. Its weights are not
    verified."""
    processes: dict[Name, Process] = {}
    """Several commands, started in order. Requests go to the last. See
    docs/clusters.md#several-processes-as-one-deployment."""
    nodes: int = Field(1, ge=1, le=256)
    """How many nodes of a Slurm allocation run the command. See docs/clusters.md#several-nodes."""
    image: str | None = None
    """The container image in which the command runs. With Apptainer, it may be a `.sif` file."""
    port: Port | None = None
    """The port, when the command spells one out."""
    env: dict[EnvName, str] = {}
    """Variables for the command and the probes."""
    devices: Devices | None = None
    """The numbers of its GPUs; by default all that are visible."""
    served_name: str | None = None
    """The model's name in requests; by default the first that the server lists."""
    api_key_env: EnvName | None = None
    """The variable that holds the server's key. A key that the command gives with `--api-key` or
    `VLLM_API_KEY` is found by itself."""
    headers: Headers = {}
    """Sent with every request. `$NAME` is a variable, whose value is never stored, and `$SESSION_ID` is the
    same for all turns of a session. See docs/method.md#endpoints."""
    context: Tokens | None = None
    """The longest request; by default the command's `--max-model-len`, `--context-length`, or one slot's
    share of `--ctx-size`, read as the engine reads it (`128K`). A case that cannot fit is refused."""
    prompts: Prompts = "auto"
    """Whether random prompts are sent as token ids or as text. `auto` takes ids, unless the warm-up is
    refused."""
    extra_body: dict[str, JsonValue] = {}
    """Fields added to every request, other than `prompt`, `messages` and `stream`."""
    recipe: str = ""
    """Of a candidate: the deployment whose `sweep` made it."""
    swept: dict[str, JsonValue] = {}
    """Of a recipe and its candidates: its value of each swept flag and variable, or None if it is absent."""
    capacity: Case | None = None
    """The search that the goal's demand adds."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if sum(map(bool, (self.command, self.url, self.processes))) != 1:
            raise ValueError(
                "give exactly one of command (to start a server), url (one that runs) or processes"
            )
        if self.url and (unused := [key for key in ("image", "port", "env") if getattr(self, key)]):
            raise ValueError(f"a deployment with a url starts nothing; remove {unused[0]}")
        names = Counter(case.name for case in self.matrix)
        if twice := next((name for name, times in names.items() if times > 1), None):
            raise ValueError(f"two cases are named {twice}; rename one family")
        return self

    @model_validator(mode="after")
    def _check_launcher(self) -> Self:
        for process in self.launches.values():
            if not process.image and (process.host or self.kubernetes):
                place = "on another host" if process.host else "in a Pod"
                raise ValueError(f"only a container can run {place}; add image")
            if process.image and is_image_file(process.image) and not self.uses_apptainer:
                raise ValueError(
                    f"only Apptainer runs {process.image}; add container: {{runtime: apptainer}}"
                )
            if process.host and self.uses_apptainer:
                raise ValueError("Apptainer cannot start a process on another host; use nodes: under Slurm")
        if self.launches and self.all_models and self.kubernetes and not self.kubernetes.claim:
            raise ValueError("a Pod reads its weights from a PersistentVolumeClaim; add kubernetes.claim")
        if self.nodes == 1:
            return self
        if not self.command or self.kubernetes or (self.container and self.container.context):
            raise ValueError(
                "nodes runs one command on the nodes of a Slurm allocation, so it does not go with url, "
                "processes, kubernetes or container.context"
            )
        if not re.search(r"\bNODE_RANK\b", " ".join([self.command, *self.env.values()])):
            raise ValueError(
                "each node would start a server of its own; tell the engine its rank, "
                "as in --nnodes $NNODES --node-rank $NODE_RANK, and where $HEAD_ADDR is"
            )
        return self

    @property
    def named_reference(self) -> str | None:
        """The reference for `fidelity`: the one that is named, or else a candidate's recipe."""
        return self.fidelity.reference or self.recipe or None

    @property
    def uses_apptainer(self) -> bool:
        return bool(self.container and self.container.is_apptainer and not self.kubernetes)

    @cached_property
    def matrix(self) -> list[Case]:
        """The cases of all its families, and then the search for its capacity."""
        stated = [case for name, family in self.cases.items() for case in family.expand(name)]
        return [*stated, self.capacity] if self.capacity else stated

    def replacing(self, **keys: object) -> Self:
        """Return a copy with other keys, which may change its cases."""
        changed = self.model_copy(update=keys)
        vars(changed).pop("matrix", None)  # it is cached
        return changed

    @property
    def cases_with_files(self) -> list[Case]:
        return [case for case in self.matrix if case.dataset or case.trace]

    def rounds_of(self, case: Case) -> int:
        return case.rounds or (1 if case.kind == "soak" else self.rounds)

    @cached_property
    def launches(self) -> dict[str, Process]:
        """Every process to start, with the deployment's image, env and devices filled in."""
        own = self.processes
        if self.command:
            own = {MAIN: Process.model_construct(command=self.command, port=self.port)}
        if self.command and self.nodes > 1:
            own = dict(self._rank(self.command, rank) for rank in [*range(1, self.nodes), 0])
        return {
            name: process.model_copy(
                update={
                    "image": process.image or self.image,
                    "env": self.env | process.env,
                    "devices": self.devices if process.devices is None else process.devices,
                }
            )
            for name, process in own.items()
        }

    def _rank(self, command: str, rank: int) -> tuple[str, Process]:
        variables = {"NODE_RANK": str(rank), "NNODES": str(self.nodes)}
        process = Rank.model_construct(
            command=command, port=self.port, env=variables, wait=False, rank=rank, variables=variables
        )
        return f"rank-{rank}", process

    @property
    def all_models(self) -> dict[str, Model]:
        return ({"model": self.model} if self.model else {}) | self.models

    @cached_property
    def stated_context(self) -> int | None:
        """The `context` key, or else the smallest context that its commands set."""
        processes = self.launches.values()
        limits = (process.parsed.context_length(self.engine, process.env) for process in processes)
        return self.context or min(filter(None, limits), default=None)

    def api_key(self) -> str | None:
        """Return the key in `api_key_env`, or else the one that the command gives the server."""
        if self.api_key_env:
            if not os.environ.get(self.api_key_env):
                raise DayzeroError(
                    f"deployments.{self.name}.api_key_env: export {self.api_key_env}; it is not set"
                )
            return os.environ[self.api_key_env].strip()
        if not self.launches:
            return None
        last = list(self.launches.values())[-1]
        return last.parsed.api_key(last.env, os.environ)

    def endpoint(self) -> Endpoint:
        """Return how its server is addressed. This fails if a variable that requests need is not set."""
        endpoint = Endpoint(
            self.url or "",
            self.engine,
            self.served_name or "",
            self.api_key(),
            context=self.stated_context,
            extra_body=self.extra_body,
            headers=self.headers,
        )
        endpoint.variables()
        return endpoint

    def secrets(self) -> set[str]:
        """Return the values that must reach no record, log or report."""
        named = {self.api_key_env, *request_variables(self.url or "", self.headers.values())}
        found = {value.strip() for name, value in os.environ.items() if is_secret_name(name) or name in named}
        conceal(self.stated(), found)
        return found - {""}

    def settings(self) -> dict[str, Any]:
        """Return how the server is set up, without secrets."""
        keys = SERVER_KEYS | {"context", "prompts", "extra_body"}
        stated = self.stated(exclude=set(Deployment.model_fields) - keys)
        return {key: conceal(value) for key, value in stated.items()}

    def server_settings(self) -> dict[str, Any]:
        return server_part(self.settings())


def server_part(settings: dict[str, Any]) -> dict[str, Any]:
    """Keep only the settings whose change needs a new server."""
    return {key: value for key, value in settings.items() if key in SERVER_KEYS}
