"""Hashing beside sha256sum, on files in the page cache. Exits non-zero if a target is missed.

usage: python benchmarks/hashing.py
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dayzero.provenance.hashing import hash_files

FILES, FILE_MIB, REPEATS = 8, 128, 3
MIN_SPEEDUP, MAX_GROWTH_MIB, MAX_RECHECK_S = 5, 32, 0.1


def timed(work, *arguments, **options):
    began = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - began, result


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(folder):
    names = [f"shard-{number}" for number in range(FILES)]
    for name in names:
        block = os.urandom(1 << 20)
        with (folder / name).open("wb") as file:
            file.writelines(block for _ in range(FILE_MIB))
            os.fsync(file.fileno())
    before, ours, theirs = peak_mib(), [], []
    for repeat in range(REPEATS):
        cache = folder / f"cache-{repeat}"
        seconds, printed = timed(subprocess.check_output, ["sha256sum", *names], cwd=folder, text=True)
        theirs.append(seconds)
        seconds, files = timed(hash_files, folder, names, cache, lambda _: None)
        ours.append(seconds)
        if [file["sha256"] for file in files] != printed.split()[::2]:
            sys.exit("the hashes differ from those of sha256sum")
    recheck, _ = timed(hash_files, folder, names, cache, print)
    growth, speedup = peak_mib() - before, statistics.median(theirs) / statistics.median(ours)

    print(f"{FILES} files of {FILE_MIB} MiB, {os.cpu_count()} cores, median of {REPEATS}")
    for name, times in {"sha256sum": theirs, "dayzero": ours}.items():
        print(f"{name:10} {FILES * FILE_MIB / statistics.median(times):,.0f} MiB/s")
    targets = {
        f"{speedup:.1f} times sha256sum (at least {MIN_SPEEDUP})": speedup >= MIN_SPEEDUP,
        f"peak memory grew by {growth:.1f} MiB (at most {MAX_GROWTH_MIB})": growth <= MAX_GROWTH_MIB,
        f"re-check in {recheck * 1000:.1f} ms (at most {MAX_RECHECK_S * 1000:.0f})": recheck <= MAX_RECHECK_S,
    }
    for text, met in targets.items():
        print("ok  " if met else "MISS", text)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
