"""Finds the accelerators, whichever maker's they are."""

from __future__ import annotations

import shutil
from pathlib import Path

from dayzero.remote.scripts.ascend import Ascend
from dayzero.remote.scripts.nvidia import Nvidia


def find() -> Nvidia | Ascend | None:
    """None where there is no accelerator. One whose driver does not answer raises the driver's error."""
    if shutil.which("npu-smi"):
        return Ascend()
    try:
        return Nvidia()
    except Exception:
        if Path("/dev/nvidiactl").exists():
            raise
        return None
