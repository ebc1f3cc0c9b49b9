"""Reads everything about the environment that can be read without starting a device."""

import hashlib
import os
import platform
import re
import resource
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from dayzero.hardware import system
from dayzero.hardware.vendors import find
from dayzero.remote.scripts.cuda import compat_folder_of_vllm


def before_load(cards: bool) -> dict[str, Any]:
    found = {**_accelerator(cards), "host": _host(), "nodes": system.numa_nodes(), **_packages()}
    return {**found, "compat": compat_folder_of_vllm() if "vllm" in found["packages"] else None}


def once_ready(pid: int | None, cards: bool) -> dict[str, Any]:
    workers = []
    for member, stat in system.Tree(pid).scan().items():
        status = system.fields(f"/proc/{member}/status")
        if cpus := status.get("Cpus_allowed_list"):
            nodes = status.get("Mems_allowed_list")
            workers.append({"pid": member, "name": stat.name, "cpus": cpus, "nodes": nodes})
    return {**_accelerator(cards), "workers": workers, "nodes": system.numa_nodes()}


def _accelerator(wanted: bool) -> dict[str, Any]:
    try:
        if not (wanted and (found := find())):
            return {}
        vendor, driver = found
        return {"accelerator": vendor.name, **driver.describe()}
    except Exception as error:
        return {"error": str(error) or type(error).__name__}


def _host() -> dict[str, Any]:
    memory = {name: int(value.split()[0]) for name, value in system.fields("/proc/meminfo").items()}
    governors = map(system.read, Path("/sys/devices/system/cpu/cpufreq").glob("policy*/scaling_governor"))
    huge_pages = re.search(r"\[(\w+)]", system.read("/sys/kernel/mm/transparent_hugepage/enabled") or "")
    return {
        "cpu": system.fields("/proc/cpuinfo").get("model name") or platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
        "memory_gib": memory["MemTotal"] / 2**20,
        "swap_gib": memory.get("SwapTotal", 0) / 2**20,
        "shm_gib": shutil.disk_usage("/dev/shm").total / 2**30 if Path("/dev/shm").is_dir() else None,
        "system": system.fields("/etc/os-release", "=").get("PRETTY_NAME"),
        "kernel": platform.release(),
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "governor": ", ".join(sorted(set(filter(None, governors)))) or None,
        "swappiness": system.read("/proc/sys/vm/swappiness"),
        "numa_balancing": system.read("/proc/sys/kernel/numa_balancing"),
        "migration_cost_ns": system.read("/proc/sys/kernel/sched_migration_cost_ns")
        or system.read("/sys/kernel/debug/sched/migration_cost_ns"),
        "rdma_devices": len(list(Path("/dev/infiniband").glob("uverbs*"))),
        "huge_pages": huge_pages[1] if huge_pages else None,
    }


def _packages() -> dict[str, Any]:
    """List the packages from the names of their metadata folders. Parsing hundreds would take a second."""
    packages: dict[str, str] = {}
    state = hashlib.sha256(f"{sys.executable} {sys.version}".encode())
    for folder in sys.path:
        for info in sorted(Path(folder).glob("*.*-info")):
            with suppress(OSError):
                metadata = info / "METADATA" if (info / "METADATA").exists() else info
                state.update(f"{info} {metadata.stat().st_ctime_ns}".encode(errors="replace"))
            name, _, version = info.stem.partition("-")
            if version:
                packages.setdefault(re.sub(r"[_.]+", "-", name).lower(), version.partition("-py")[0])
    return {"python": platform.python_version(), "packages": packages, "fingerprint": state.hexdigest()}


def conflicts(pip: bool, limit: float) -> list[str] | None:
    """Return the problems that `pip check` reports, or None if there is neither pip nor uv."""
    if pip:
        command = [sys.executable, "-m", "pip", "check", "--disable-pip-version-check"]
    elif shutil.which("uv"):
        command = ["uv", "pip", "check", "--offline", "--no-cache", "--python", sys.executable]
    else:
        return None
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=limit)
    report = result.stdout if pip else "\n".join(re.findall(r"^The package .*", result.stderr, re.M))
    if result.returncode and not report.strip():
        raise RuntimeError(result.stderr.strip()[-200:])
    return report.strip().splitlines() if result.returncode else []
