"""The input of a probe (`Setting`) and its result (`Verdict`)."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from dayzero.engines.registry import ENGINES
from dayzero.hardware.vendor import Vendor
from dayzero.hardware.vendors import vendor_named
from dayzero.progress import Say
from dayzero.records.base import Part
from dayzero.shell import Shell
from dayzero.study.deployments import Deployment


class Device(Part):
    index: int
    model: str
    total_mib: int | None = None
    memory_mib: int | None = None
    power_limit_w: float | None = None
    uncorrected: int | None = None
    corrected: int | None = None
    health: str | None = None
    pids: list[int] | None = None
    numa: int | None = None
    nvlinks: int | None = None


class Host(Part):
    cpu: str
    cpus: int
    memory_gib: float
    kernel: str
    system: str | None = None
    swap_gib: float = 0
    shm_gib: float | None = None
    open_files: int | None = None
    governor: str | None = None
    swappiness: int | None = None
    numa_balancing: int | None = None
    migration_cost_ns: int | None = None
    huge_pages: str | None = None
    rdma_devices: int = 0


class Worker(Part):
    pid: int
    name: str
    cpus: str
    nodes: str | None = None


class Survey(Part):
    """What the survey script read in the server's environment."""

    unseen: str | None = None
    """Why the script did not run."""
    error: str | None = None
    """Why the driver did not answer."""
    accelerator: str | None = None
    driver: str | None = None
    cards: list[Device] = []
    links: list[list[str]] = []
    nodes: dict[str, str] = {}
    host: Host | None = None
    workers: list[Worker] = []
    python: str | None = None
    packages: dict[str, str] = {}
    fingerprint: str = ""
    compat: str | None = None
    """The folder of CUDA's compat libraries, if the engine will load them by itself."""

    @property
    def vendor(self) -> Vendor:
        return vendor_named(self.accelerator)


@dataclass(frozen=True)
class Verdict:
    status: Literal["pass", "warn", "fail", "skipped"]
    summary: str
    remedy: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)


class Setting:
    """The process that is probed, and what the survey found in its environment."""

    def __init__(
        self, shell: Shell, deployment: Deployment, process: str, survey: Survey, say: Say = print
    ) -> None:
        self.shell = with_libraries(shell, survey.compat) if survey.compat else shell
        self.deployment, self.process, self.survey, self.say = deployment, process, survey, say
        self.launch = deployment.launches[process]
        self.expect, self.timeout = deployment.expect, deployment.timeouts.probe
        self.engine = engine = ENGINES[deployment.engine]
        self.is_helper = self.launch.devices == () and len(deployment.launches) > 1
        """Whether this process, such as a proxy, only assists other processes that run the model."""
        needs_package = bool(survey.python and engine.runs_on_python) and not self.is_helper
        self.lacks_engine = needs_package and engine.package not in survey.packages
        """Whether the probes ran in another Python than the engine's, as behind a wrapper script."""
        self.uses_python = engine.runs_on_python is not False and not self.lacks_engine
        """Whether the engine runs on the surveyed Python. llama.cpp does not, even if one is installed."""

    def skipped(self, reason: str = "") -> Verdict:
        return Verdict("skipped", self.survey.unseen or reason)


def with_libraries(shell: Shell, folder: str) -> Shell:
    """The same shell, with `folder` first on LD_LIBRARY_PATH."""
    prepend = ["sh", "-c", 'export LD_LIBRARY_PATH="$0:${LD_LIBRARY_PATH:-}"; exec "$@"', folder]
    return replace(shell, prefix=[*shell.prefix, *prepend])


def uses_cards(deployment: Deployment, process: str) -> bool:
    return deployment.launches[process].devices != () and deployment.expect.accelerator != "none"
