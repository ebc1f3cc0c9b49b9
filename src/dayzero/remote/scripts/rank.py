"""One rank of the AllReduce probe. torch.distributed.run starts it, with its backend and deadline."""

import importlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

SIZES_MIB = (1, 16, 128)
WARMUPS = 5
TIMED = 20
DEVICES = {"nccl": "cuda", "hccl": "npu", "gloo": "cpu"}


def measure(backend: str) -> dict[str, Any]:
    torch: Any = importlib.import_module("torch")
    if backend == "hccl":
        importlib.import_module("torch_npu")
    distributed = importlib.import_module("torch.distributed")
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = DEVICES[backend]
    synchronize: Callable[[], None] = (
        (lambda: None) if device == "cpu" else getattr(torch, device).synchronize
    )
    if device != "cpu":
        getattr(torch, device).set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group(backend)
    expected = ranks * (ranks + 1) // 2
    problems, mean_ms = [], {}
    for size in SIZES_MIB:
        tensor = torch.empty(size * 2**20 // 4, dtype=torch.float32, device=device)
        seconds, wrong = [], 0
        for _ in range(WARMUPS + TIMED):
            tensor.fill_(rank + 1)
            synchronize()
            began = time.perf_counter()
            distributed.all_reduce(tensor)
            synchronize()
            seconds.append(time.perf_counter() - began)
            if not tensor.min().item() == tensor.max().item() == expected:
                wrong += 1
        mean_ms[str(size)] = 1000 * sum(seconds[WARMUPS:]) / TIMED
        if wrong:
            problems.append(f"{wrong} of {len(seconds)} sums of {size} MiB were not {expected} throughout")
    matrix = torch.randn(256, 256, device=device).to(torch.bfloat16)
    if not torch.isfinite((matrix @ matrix).float()).all().item():
        problems.append("a BF16 matrix product was not finite")
    distributed.destroy_process_group()
    return {"rank": rank, "mean_ms": mean_ms, "problems": problems}


if __name__ == "__main__":
    signal.alarm(int(sys.argv[2]))  # ends a rank that hangs in the driver and outlives its launcher
    os.write(1, f"\nrank:{json.dumps(measure(sys.argv[1]))}\n".encode())
