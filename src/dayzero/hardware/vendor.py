"""What a vendor's file states. A "card" is a GPU or an NPU."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol


class Driver(Protocol):
    """Reads the cards that this process may see. It runs in the server's environment."""

    def read(self) -> list[dict[str, Any]]:
        """For each card, the fields of `records.telemetry.Card`, its `pids` and a lasting `identity`."""

    def describe(self) -> dict[str, Any]:
        """The `driver`, `cards` and `links` of `probes.setting.Survey`."""


class Collective(NamedTuple):
    """How torch adds tensors across cards."""

    backend: str
    """torch's name for it. `remote/scripts/rank.py` has the device of each."""
    remedy: str
    package: str = "torch"


class Request(NamedTuple):
    """The cards that a container is to get."""

    devices: Sequence[int]
    expected: int | None
    """Their number, for when no devices are named."""
    is_podman: bool
    is_on_this_host: bool


class Vendor(NamedTuple):
    name: str
    """The value of `expect.accelerator`."""
    noun: str
    """What the report calls several cards."""
    tool: str
    """The program that shows the cards."""
    visible_variable: str
    device_files: str
    """How the path of each card's device file begins."""
    control_file: str
    """A file that exists on a host with the driver."""
    open_driver: Callable[[], Driver | None]
    """Returns None on a host without the driver, and raises the error of one that does not answer."""
    collective: Collective
    container_options: Callable[[Request], list[list[str]]]
    """The options of `docker run` or `podman run` that give a container its cards."""
    kubernetes_resource: str

    driver_files: tuple[str, ...] = ()
    """The host's files that are mounted in a container, read-only."""
    apptainer_options: tuple[str, ...] = ()
    hiding_variables: tuple[tuple[str, str], ...] = ()
    """Names and values that keep a container runtime from adding cards that were not asked for."""
    is_slurm_gpu: bool = False
    """Whether Slurm's `--gpus` asks for these cards. Others have no fixed name, and need `gres`."""

    list_cards: Callable[[Callable[[str], str]], dict[str, Any]] = lambda run: {}
    """`Driver.describe` for an image without Python. It gets a function that runs a shell script there."""
    has_cuda: bool = False
    """Whether the `driver` and `ptx` probes apply."""
    uses_memory_when_idle: bool = False
    direct_links: tuple[str, ...] = ()
    """How the names of the fast links between two cards begin."""
    migration_cost_ns: int | None = None
    """The value of the kernel's setting that the vendor recommends."""
    packages: tuple[str, ...] = ()
    """The Python packages whose versions the report shows."""
    root_causes: tuple[tuple[str, str], ...] = ()
    """Patterns in the log of a failed start, each with its cause and remedy. They outrank all others."""
    last_causes: tuple[tuple[str, str], ...] = ()
    """The same, for errors that any other fault may bring with it."""
