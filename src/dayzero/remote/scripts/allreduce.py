"""Starts the ranks of the AllReduce probe, and kills them if they hang."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from dayzero.hardware import system


def probe(
    rank_source: str,
    backend: str,
    ranks: int,
    limit: float,
    nodes: int = 1,
    node_rank: int = 0,
    head: tuple[str, int] | None = None,
) -> dict[str, Any]:
    """Run this node's `ranks`. With several nodes, each calls this with the same `head`."""
    address, port = head or ("127.0.0.1", _free_port())
    interface = {} if head else {"GLOO_SOCKET_IFNAME": "lo"}
    # Only NCCL's own log says whether it fell back from InfiniBand to sockets.
    folder = tempfile.TemporaryDirectory()
    is_quiet = os.environ.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE")
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{folder.name}/%p"} if head and is_quiet else {}
    # Images may lack the torchrun program, and old versions know only these spellings.
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}", "--no_python"]
    launcher += [f"--nnodes={nodes}", f"--node_rank={node_rank}"]
    launcher += [f"--master_addr={address}", f"--master_port={port}"]
    process = subprocess.Popen(
        [*launcher, sys.executable, "-c", rank_source, backend, str(int(limit) + 2)],
        env={**interface, "OMP_NUM_THREADS": "1", **os.environ, **logging},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    hung = False
    try:
        output = process.communicate(timeout=limit)[0]
    except subprocess.TimeoutExpired as expired:
        hung = True
        output = (expired.stdout or b"").decode(errors="replace")
        for pid in system.Tree(process.pid).scan():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
    with folder:
        nccl_log = "".join(file.read_text(errors="replace") for file in Path(folder.name).iterdir())
    networks = sorted(set(re.findall(r"NCCL INFO Using network (\w[\w ]*)", nccl_log + output)))
    reports = [json.loads(report) for report in re.findall(r"^rank:(.*)$", output, re.M)]
    # What follows the launcher's own summary names the host, and adds nothing.
    log = "".join(re.findall(r"NCCL WARN .*\n", nccl_log)) + output.partition("ChildFailedError")[0]
    ending = {"hung": hung, "status": process.returncode, "log": log[-6000:]}
    return {"reports": reports, "networks": networks, **ending}


def _free_port() -> int:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return int(free.getsockname()[1])
