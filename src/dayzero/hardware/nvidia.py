"""NVIDIA's GPUs, which are read through NVML."""

import ctypes
import importlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dayzero.hardware import system
from dayzero.hardware.vendor import Collective, Request, Vendor

_CONTROL_FILE = "/dev/nvidiactl"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_RESOURCE = "nvidia.com/gpu"
# Idle and application clocks are left out: they lower the clocks without holding any work back.
_THROTTLE_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "temperature", 0x80: "power brake"}
_PCIE_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}  # as nvidia-smi names them


class _Nvml:
    def __init__(self) -> None:
        ctypes.CDLL("libnvidia-ml.so.1")  # fails in microseconds; compiling pynvml takes a tenth of a second
        self._nvml: Any = importlib.import_module("dayzero.hardware.pynvml")
        self._nvml.nvmlInit()
        self._handles = self._visible()

    def _get(self, name: str, *arguments: Any, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        """Call nvmlDeviceGet<name> and convert its result. None if this GPU or driver does not support it."""
        try:
            return convert(getattr(self._nvml, f"nvmlDeviceGet{name}")(*arguments))
        except self._nvml.NVMLError:
            return None

    def _visible(self) -> list[Any]:
        """Find the visible GPUs. NVML ignores CUDA_VISIBLE_DEVICES, so this applies CUDA's rules."""
        handles = [self._get("HandleByIndex", index) for index in range(self._nvml.nvmlDeviceGetCount())]
        by_uuid = {self._get("UUID", handle) or "": handle for handle in handles if handle}
        wanted = os.environ.get(_VISIBLE)
        if wanted is None:
            return list(by_uuid.values())
        if len({self._get("Name", handle) for handle in by_uuid.values()}) > 1:
            # With different models, CUDA numbers the fastest GPU first, and only CUDA knows which that is.
            wanted = ",".join(_cuda_uuids()) or wanted
        visible = []
        for word in map(str.strip, wanted.split(",")):
            if word.isdigit():
                matches = handles[int(word) : int(word) + 1]
            elif word.startswith("MIG-"):
                matches = [self._get("HandleByUUID", word)]
            else:
                matches = [handle for name, handle in by_uuid.items() if word and name.startswith(word)]
            if len(matches) != 1 or not matches[0]:
                break  # CUDA drops a bad entry and all that follow it
            visible.append(matches[0])
        return visible

    def _memory(self, handle: Any) -> Any:
        # The first version counts the driver's own reserve as used.
        return self._get("MemoryInfo", handle, self._nvml.nvmlMemory_v2) or self._get("MemoryInfo", handle)

    def read(self) -> list[dict[str, Any]]:
        return [self._read(position, handle) for position, handle in enumerate(self._handles)]

    def _read(self, position: int, handle: Any) -> dict[str, Any]:
        memory, index = self._memory(handle), self._get("Index", handle)
        processes = self._get("ComputeRunningProcesses", handle)
        return {
            "index": position if index is None else index,
            "identity": self._get("UUID", handle),
            "utilization_percent": self._get("UtilizationRates", handle, convert=lambda rates: rates.gpu),
            "memory_mib": memory.used // 2**20 if memory else None,
            "power_w": self._get("PowerUsage", handle, convert=lambda milliwatts: milliwatts / 1000),
            "temperature_c": self._get("Temperature", handle, self._nvml.NVML_TEMPERATURE_GPU),
            "clock_mhz": self._get("ClockInfo", handle, self._nvml.NVML_CLOCK_SM),
            "max_clock_mhz": self._get("MaxClockInfo", handle, self._nvml.NVML_CLOCK_SM),
            "energy_j": self._get("TotalEnergyConsumption", handle, convert=lambda milli: milli / 1000),
            "throttled": self._get(
                "CurrentClocksThrottleReasons",
                handle,
                convert=lambda bits: [name for bit, name in _THROTTLE_REASONS.items() if bits & bit],
            ),
            "pids": None if processes is None else [process.pid for process in processes],
            "hidden_mib": _hidden_mib(memory, processes),
        }

    def describe(self) -> dict[str, Any]:
        return {
            "driver": self._nvml.nvmlSystemGetDriverVersion(),
            "cards": [self._describe(position, handle) for position, handle in enumerate(self._handles)],
            "links": [[self._link(one, other) for other in self._handles] for one in self._handles],
        }

    def _describe(self, position: int, handle: Any) -> dict[str, Any]:
        nvml, memory = self._nvml, self._memory(handle)
        uncorrected = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
        corrected = (nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC)
        return {
            **self._read(position, handle),
            "model": self._get("Name", handle) or "unknown",
            "total_mib": memory.total // 2**20 if memory else None,
            "power_limit_w": self._get("EnforcedPowerLimit", handle, convert=lambda milli: milli / 1000),
            "uncorrected": self._get("TotalEccErrors", handle, *uncorrected),
            "corrected": self._get("TotalEccErrors", handle, *corrected),
            "health": self._get("RemappedRows", handle, convert=_remapping_health),
            "numa": system.numa_node(self._get("PciInfo", handle, convert=lambda pci: pci.busId)),
            "nvlinks": self._nvlinks(handle),
        }

    def _nvlinks(self, handle: Any) -> int | None:
        states = [self._get("NvLinkState", handle, link) for link in range(self._nvml.NVML_NVLINK_MAX_LINKS)]
        known = [state for state in states if state is not None]
        return sum(map(bool, known)) if known else None

    def _link(self, one: Any, other: Any) -> str:
        if one is other:
            return "X"
        nvml = self._nvml
        if self._get("P2PStatus", one, other, nvml.NVML_P2P_CAPS_INDEX_NVLINK) == nvml.NVML_P2P_STATUS_OK:
            return "NVLink"
        return _PCIE_PATHS.get(self._get("TopologyCommonAncestor", one, other), "?")


def _hidden_mib(memory: Any, processes: list[Any] | None) -> int | None:
    """The GPU memory that processes outside this container hold.

    Recent drivers list only a container's own processes, so this memory is the only sign of the others.
    """
    held = [process.usedGpuMemory for process in processes or ()]
    if system.sees_host_pids() or not held or None in held or not hasattr(memory, "reserved"):
        return None
    return int(max(0, memory.used - sum(held)) // 2**20)


def _remapping_health(rows: tuple[int, int, int, int]) -> str:
    _, _, pending, failed = rows
    if failed:
        return "row remapping failed"
    if pending:
        return "row remapping pending"
    return "OK"


def _cuda_uuids() -> list[str]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    cuda.cuInit(0)
    found: list[str] = []
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    while cuda.cuDeviceGet(ctypes.byref(device), len(found)) == 0 and cuda.cuDeviceGetUuid(raw, device) == 0:
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


def _open_driver() -> _Nvml | None:
    try:
        return _Nvml()
    except Exception:
        if Path(_CONTROL_FILE).exists():
            raise
        return None


# The container runtime adds nvidia-smi to every image.
_LIST_CARDS = (
    'exec nvidia-smi ${CUDA_VISIBLE_DEVICES+"--id=$CUDA_VISIBLE_DEVICES"} '
    "--query-gpu=index,name,memory.total,memory.used,ecc.errors.uncorrected.volatile.total,driver_version "
    "--format=csv,noheader,nounits"
)


def _list_cards(run: Callable[[str], str]) -> dict[str, Any]:
    rows = [line.split(", ") for line in run(_LIST_CARDS).splitlines()]
    rows = [row for row in rows if len(row) == 6 and row[0].isdigit()]
    cards = []
    for index, model, total, used, errors, _ in rows:
        figures = {"index": index, "total_mib": total, "memory_mib": used, "uncorrected": errors}
        known = {name: int(text) for name, text in figures.items() if text.isdigit()}
        cards.append({"model": model, **known})
    return {"driver": rows[0][-1], "cards": cards} if rows else {}


def _container_options(request: Request) -> list[list[str]]:
    allowed = os.environ.get(_VISIBLE, "") if request.is_on_this_host else ""
    chosen = ",".join(map(str, request.devices)) or allowed
    if request.is_podman:
        return [["--device", f"{_RESOURCE}={card}"] for card in (chosen or "all").split(",")]
    return [["--gpus", f'"device={chosen}"' if chosen else "all"]]


NVIDIA = Vendor(
    name="nvidia",
    noun="GPUs",
    tool="nvidia-smi",
    visible_variable=_VISIBLE,
    device_files="/dev/nvidia",
    control_file=_CONTROL_FILE,
    open_driver=_open_driver,
    collective=Collective(
        "nccl",
        "export NCCL_DEBUG=INFO for NCCL's own account; check the links, /dev/shm and the fabric manager",
    ),
    container_options=_container_options,
    kubernetes_resource=_RESOURCE,
    apptainer_options=("--nv",),
    # Where NVIDIA's runtime is the default, a CUDA image would see every GPU of the host.
    hiding_variables=(("NVIDIA_VISIBLE_DEVICES", "void"),),
    is_slurm_gpu=True,
    list_cards=_list_cards,
    has_cuda=True,
    direct_links=("NVLink",),
    packages=("nvidia-nccl-cu12", "nvidia-nccl-cu13"),
    root_causes=(
        (
            r"unsupported toolchain|UNSUPPORTED_PTX_VERSION|cudaErrorUnsupportedPtxVersion"
            r"|Unsupported \.version",
            "the engine's PTX is newer than the loaded CUDA driver can compile; put the image's compat "
            "folder first on LD_LIBRARY_PATH, or use a build for the driver's CUDA version",
        ),
        (
            r"driver version is insufficient|NVIDIA driver on your system is too old"
            r"|unsupported display driver / cuda driver|forward compatibility was attempted",
            "the CUDA driver does not match this build; use a build for the host's driver, or matching "
            "compat libraries",
        ),
        (
            r"no kernel image is available",
            "this build has no kernels for this GPU; use a build for its architecture",
        ),
        (
            r"uncorrectable (?:ECC|NVLink) error|GPU has fallen off the bus",
            "a GPU has a hardware fault; leave it out with `devices:` and tell the host's operator",
        ),
    ),
    last_causes=(
        (
            r"NCCL error|nccl(?:System|Internal|UnhandledCuda|Remote)Error|ncclInvalidUsage"
            r"|collective operation timeout",
            "NCCL failed between the GPUs; export NCCL_DEBUG=INFO, and check /dev/shm, the fabric manager "
            "and NCCL_SOCKET_IFNAME",
        ),
    ),
)
