"""Reads /proc and /sys, where anything may be missing or forbidden."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel


def read(path: str | Path) -> str | None:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return None


def short_hash(identifier: str | None) -> str | None:
    """Hash an identifier of a host or a GPU, so that it can be compared without being stored."""
    return hashlib.sha256(identifier.encode()).hexdigest()[:8] if identifier else None


def fields(path: str, separator: str = ":") -> dict[str, str]:
    pairs = (line.partition(separator) for line in (read(path) or "").splitlines())
    return {name.strip(): value.strip().strip('"') for name, _, value in pairs}


def numa_node(bus: str | None) -> int | None:
    node = read(f"/sys/bus/pci/devices/{bus[-12:].lower()}/numa_node") if bus else None
    return int(node) if node and node.isdigit() else None


def numa_nodes() -> dict[str, str]:
    """Map each NUMA node that has CPUs to the list of its CPUs."""
    nodes = {node.name[4:]: read(node / "cpulist") for node in Path("/sys/devices/system/node").glob("node*")}
    return {node: cpus for node, cpus in sorted(nodes.items()) if cpus}


def sees_host_pids() -> bool:
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink()) == _FIRST_PID_NAMESPACE
    return False


def has_open(pid: int, prefix: str) -> bool:
    """Whether a process has a file open whose path starts with `prefix`. True if access is denied."""
    try:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if str(descriptor.readlink()).startswith(prefix):
                    return True
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


class Stat(NamedTuple):
    name: str
    parent: int
    session: int
    cpu_s: float
    memory_mib: float


def read_stat(pid: int) -> Stat | None:
    name, _, rest = (read(f"/proc/{pid}/stat") or "").rpartition(") ")
    values = rest.split()
    if len(values) < 22 or values[0] == "Z":
        return None
    cpu_s = (int(values[11]) + int(values[12])) / os.sysconf("SC_CLK_TCK")
    memory_mib = int(values[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    return Stat(name.partition("(")[2], int(values[1]), int(values[3]), cpu_s, memory_mib)


def with_descendants(pids: set[int], stats: dict[int, Stat]) -> set[int]:
    """Return `pids` and all their descendants in `stats`."""
    found = set(pids)
    while children := {pid for pid, stat in stats.items() if stat.parent in found} - found:
        found |= children
    return found


class Tree:
    """The server's processes: those under `root` or in its session, or with None all but this script."""

    def __init__(self, root: int | None) -> None:
        self.root = root
        self._members: set[int] = set()
        self._other_pids = {os.getpid()}  # never read again, because a large host has thousands

    def scan(self) -> dict[int, Stat]:
        alive = {int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()}
        stats = {pid: stat for pid in alive - self._other_pids if (stat := read_stat(pid))}
        members = {
            pid
            for pid, stat in stats.items()
            if pid in self._members or self.root in (None, pid, stat.session)
        }
        members = with_descendants(members, stats)
        self._members, self._other_pids = members, alive - members
        return {pid: stats[pid] for pid in sorted(members)}
