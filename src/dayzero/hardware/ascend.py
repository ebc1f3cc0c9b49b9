"""Huawei's Ascend NPUs, read from the tables of npu-smi. A card is one chip, as engines count them."""

import os
import re
import shutil
import subprocess
from typing import Any

from dayzero.hardware import system
from dayzero.hardware.vendor import Collective, Request, Vendor

_VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"
_SHARED_DEVICES = ("davinci_manager", "devmm_svm", "hisi_hdc")
_DRIVER_FILES = (
    "/usr/local/dcmi",
    "/usr/local/bin/npu-smi",
    "/usr/local/Ascend/driver/lib64",
    "/usr/local/Ascend/driver/tools/hccn_tool",
    "/usr/local/Ascend/driver/version.info",
    "/etc/ascend_install.info",
)


class _NpuSmi:
    def read(self) -> list[dict[str, Any]]:
        return _visible(parse_info(_npu_smi()))

    def describe(self) -> dict[str, Any]:
        info = _npu_smi()
        cards = [{**card, "numa": system.numa_node(card["bus"])} for card in _visible(parse_info(info))]
        try:
            links = parse_topology(_npu_smi("-t", "topo"), [card["index"] for card in cards])
        except (OSError, subprocess.SubprocessError):
            links = []
        version = re.search(r"Version: *(\S+)", info)
        return {"driver": version[1] if version else None, "cards": cards, "links": links}


def _npu_smi(*arguments: str) -> str:
    result = subprocess.run(
        ["npu-smi", "info", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
    )
    if result.returncode:
        raise OSError(f"npu-smi: {(result.stdout + result.stderr).strip()[-200:]}")
    return result.stdout


def _visible(cards: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the chips that ASCEND_RT_VISIBLE_DEVICES selects. It counts from 0, whatever the physical ids."""
    wanted = os.environ.get(_VISIBLE)
    if wanted is None:
        return cards
    return [cards[int(word)] for word in re.findall(r"\d+", wanted) if int(word) < len(cards)]


def _number(word: str) -> float | None:
    return float(word) if re.fullmatch(r"\d+(\.\d+)?", word) else None


def parse_info(text: str) -> list[dict[str, Any]]:
    """Parse `npu-smi info`. Each chip has two rows in the first table; the second table lists processes."""
    chips, _, processes = text.partition("Process id")
    rows = [[cell.split() for cell in line.strip().strip("|").split("|")] for line in chips.splitlines()]
    rows = [row for row in rows if len(row) == 3 and all(row) and row[0][0].isdigit()]
    running = re.findall(r"^\s*\| *(\d+) +(\d+) *\| *(\d+) *\|", processes, re.M)
    boot = system.read("/proc/sys/kernel/random/boot_id")
    cards = []
    for position in range(0, len(rows) - 1, 2):
        (npu, health, sensors), (chip, bus, load) = rows[position : position + 2]
        # HBM is the last column where there is any; older chips have only the one before it.
        memory_columns = re.findall(r"(\d+) ?/ ?(\d+)", " ".join(load[1:]))
        used, total = map(int, memory_columns[-1]) if memory_columns else (None, None)
        pids = [int(pid) for npu_id, chip_id, pid in running if (npu_id, chip_id) == (npu[0], chip[0])]
        index = int(chip[1] if len(chip) > 1 else npu[0])
        cards.append(
            {
                "index": index,
                "identity": f"{boot} {bus[0]} {chip[0]}",
                "bus": bus[0],
                "model": "Ascend " + "".join(npu[1:]).removeprefix("Ascend"),
                "health": " ".join(health),
                "power_w": _number(sensors[0]),  # of the whole module, on its first chip
                "temperature_c": _number(sensors[1]),
                "utilization_percent": _number(load[0]),
                "memory_mib": used,
                "total_mib": total,
                "pids": pids if processes else None,
            }
        )
    return cards


def parse_topology(text: str, indices: list[int]) -> list[list[str]]:
    rows = re.findall(r"^\s*(?:NPU|Phy-ID)(\d+)[ \t]+(?!NPU|Phy-ID|CPU)(\S.*)$", text, re.M)
    column = {int(index): position for position, (index, _) in enumerate(rows)}
    try:
        return [[rows[column[one]][1].split()[column[other]] for other in indices] for one in indices]
    except LookupError:
        return []


def _container_options(request: Request) -> list[list[str]]:
    chips = [f"davinci{index}" for index in request.devices or range(request.expected or 1)]
    return [["--device", f"/dev/{name}"] for name in (*chips, *_SHARED_DEVICES)]


ASCEND = Vendor(
    name="ascend",
    noun="NPUs",
    tool="npu-smi",
    visible_variable=_VISIBLE,
    device_files="/dev/davinci",
    control_file="/dev/davinci_manager",
    open_driver=lambda: _NpuSmi() if shutil.which("npu-smi") else None,
    collective=Collective(
        "hccl", "check the links with hccn_tool, and the HCCL_* variables of the command", package="torch-npu"
    ),
    container_options=_container_options,
    kubernetes_resource="huawei.com/Ascend910",
    driver_files=_DRIVER_FILES,
    uses_memory_when_idle=True,  # 3 GiB of a chip's 32 or 64
    direct_links=("HCCS", "SIO", "UB"),
    migration_cost_ns=50_000,  # as in vllm-ascend's tutorial
    packages=("vllm-ascend", "torch-npu"),
    last_causes=(
        (
            r"HCCL (?:function )?error|\bEI000\d\b",
            "HCCL failed between the NPUs; check HCCL_IF_IP, HCCL_SOCKET_IFNAME and the links",
        ),
    ),
)
