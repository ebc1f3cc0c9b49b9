"""Answers each line of input with one sample, and ends when its input closes."""

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from dayzero.hardware import system
from dayzero.hardware.vendors import find

_SHORTEST_S = 0.2  # CPU time moves in ticks of 10 ms, so a rate over less than this is noise
_CONTEXT_MIB = 256  # less than any process holds on a card that it computes on
_REPEATS = 5
_MODULUS = 2**1279 - 1


class Owners:
    """Separates the server's processes on a GPU from foreign ones.

    Inside a container the driver may list the host's pids, which cannot be matched there. Then only those
    beyond the server's own number count as foreign, so that its own are never reported as foreign.
    """

    def __init__(self, device_files: str) -> None:
        self._device_files = device_files
        self._sees_host_pids = system.sees_host_pids()
        self._seen: tuple[set[int], set[int]] | None = None
        self._pids_with_device_open: set[int] = set()
        self._foreign_pids: set[int] = set()
        self._mib_before_server: dict[int, float] = {}

    def update(self, listed: set[int], tree: set[int]) -> None:
        """`listed` has the pids that the driver reports on any GPU; `tree` has the server's pids."""
        if self._seen == (listed, tree) and (listed or self._pids_with_device_open):
            return  # nothing changed, and scanning the thousands of open files of a busy server is slow
        self._seen = listed, tree
        self._pids_with_device_open = {pid for pid in tree if system.has_open(pid, self._device_files)}
        if self._pids_with_device_open:
            self._foreign_pids &= listed
        else:
            # While the server has no GPU open, every process on a GPU is foreign, whatever its pid.
            self._foreign_pids = listed - tree

    def count(self, pids: list[int] | None, index: int, memory_mib: float | None) -> dict[str, int]:
        """Count the processes on one card."""
        listed, tree = self._seen or (set(), set())
        if not self._pids_with_device_open:
            self._mib_before_server[index] = memory_mib or 0
        if pids is None or (self._pids_with_device_open and not listed and not self._sees_host_pids):
            # The driver hides processes from this namespace, so only the memory shows the server's cards.
            if memory_mib is None or not self._pids_with_device_open:
                return {}
            return {"own_processes": int(memory_mib - self._mib_before_server.get(index, 0) > _CONTEXT_MIB)}
        if self._sees_host_pids or listed & (self._pids_with_device_open or tree):
            own = sum(pid in tree for pid in pids)
        else:
            own = min(sum(pid not in self._foreign_pids for pid in pids), len(self._pids_with_device_open))
        return {"own_processes": own, "foreign_processes": len(pids) - own}


class Cpu:
    """Accumulates the CPU time of a changing set of processes."""

    def __init__(self) -> None:
        self._used: dict[int, float] = {}
        self._total = 0.0
        self._since: tuple[float, float] | None = None

    def read(self, tree: dict[int, system.Stat]) -> dict[str, float]:
        # By process, so that the total does not fall when one of them ends.
        self._total += sum(max(0, stat.cpu_s - self._used.get(pid, 0)) for pid, stat in tree.items())
        self._used = {pid: stat.cpu_s for pid, stat in tree.items()}
        now = time.monotonic()
        found = {
            "cpu_s": round(self._total, 2),
            "memory_mib": round(sum(stat.memory_mib for stat in tree.values())),
        }
        if self._since is None:
            self._since = now, self._total
        elif now - self._since[0] >= _SHORTEST_S:
            found["cpu_percent"] = round(100 * (self._total - self._since[1]) / (now - self._since[0]), 1)
            self._since = now, self._total
        return found if tree else {}


def calibration_ms() -> float:
    """Time a fixed piece of integer arithmetic, about a millisecond, and return the best of five tries.

    It is a single call into C, so that the version of Python matters little.
    """
    times = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        pow(3, 2**200 - 1, _MODULUS)
        times.append(time.perf_counter() - began)
    return round(1e3 * min(times), 4)


def host_state(calibrate: bool) -> dict[str, Any]:
    """Measure how busy and how fast the whole host is. A container sees its host's figures too."""
    boot_id = system.read("/proc/sys/kernel/random/boot_id")
    found: dict[str, Any] = {"id": system.short_hash(boot_id)}
    total, _, others = (system.read("/proc/stat") or "").partition("\n")
    ticks = total.split()[1:]
    if len(ticks) >= 8:
        user, nice, kernel, _, _, _, _, steal = (int(tick) / os.sysconf("SC_CLK_TCK") for tick in ticks[:8])
        found.update(busy_s=round(user + nice + kernel, 2), steal_s=round(steal, 2))
        found["cores"] = sum(line.startswith("cpu") for line in others.splitlines()) or None
    if calibrate:
        found["calibration_ms"] = calibration_ms()
    return found


def serve(pid: int | None, cards: bool) -> Iterator[dict[str, Any]]:
    tree, cpu = system.Tree(pid), Cpu()
    driver = owners = None
    while request := sys.stdin.readline():
        readings, gap = [], None
        try:
            if cards and (found := find()):
                vendor, driver = found
                owners = Owners(vendor.device_files)
            cards = False  # search again only after an error
            readings = driver.read() if driver else []
        except Exception as error:  # the host's figures are still worth having
            gap = f"the cards cannot be read: {error}"
        processes = tree.scan()
        if owners and readings:
            listed = {pid for card in readings for pid in card["pids"] or ()}
            owners.update(listed - {os.getpid()}, set(processes))
            for card in readings:
                card.update(owners.count(card.pop("pids"), card["index"], card.get("memory_mib")))
                card["id"] = system.short_hash(card["identity"])
        host = host_state(calibrate=json.loads(request)["calibrate"])
        yield {"cards": readings, "gap": gap, "host": host, **cpu.read(processes)}
