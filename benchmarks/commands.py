"""The time of every command, on studies of 12, 132 and 1,320 rounds. Exits 1 on a miss.

    python benchmarks/commands.py [COMMAND ...]

The sizes are the quickstart's, the M3.1 study's, and ten times that. The first rounds are measured with the
scripted engine, and the others are copies of them. Each command runs in a process of its own, which
gives two times: the whole process, and the call alone, as Python pays it once the command is imported.
Of several runs, the one with the least CPU time counts, because noise only adds to it. The sizes take turns:
a host's speed drifts, and a tenth of the time that `audit` takes for 12 rounds is what 50 more rounds cost.
`lab` and `reproduce` hand over to JupyterLab and to `run`, so they are timed up to that point. `run` and
`rerun` are dry runs; pipeline.py times their rounds. `load` is the Python API, with its usual frames.
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from load.scripted_stream import Server
from workbench import Workbench, case

from dayzero.cli import COMMANDS
from dayzero.pipeline.manifest import store_manifest
from dayzero.pipeline.tasks import work_of
from dayzero.records import timings
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import Slot
from dayzero.study.reader import read_study

SIZES = (12, 132, 1320)
REPEATS = {12: 5, 132: 5, 1320: 2}
"""By size. The step between the first two is small, so the growth depends most on their noise."""
MOST_HELP_S = 0.3
MOST_GROWTH = 1.5
"""How much more a further round may cost in the largest study than in the middle one, to allow for noise."""
LEAST_STEP_S = 0.1
"""A smaller difference between the first two sizes is noise, and counts as this much."""
FAMILY = case(11) | {"requests": {1: 8, 4: 16}}
"""With three rounds on two deployments, each family has 12 rounds."""
LINES = {
    "--help": "--help",
    "init": "init new{label}/study.yaml",
    "bench": "bench {url} --concurrency 4 --requests {rounds} --output-tokens 4 --output bench.json",
    "lock": "lock study.yaml",
    "plan": "plan study.yaml",
    "up": "up study.yaml a",
    "down": "down",
    "status": "status",
    "run": "run study.yaml --dry-run",
    "rerun": "rerun study.yaml a f0-c1 1 --dry-run",
    "report": "report",
    "load": "load",
    "predict": "predict study.yaml --input-tokens 11 --output-tokens 4 --concurrency 2",
    "lab": "lab --no-browser",
    "compare": "compare demo demo --pair a=b --allow-unresolved",
    "import": "import results/demo/rounds.csv --study imported{label}",
    "publish": "publish --study demo",
    "audit": "audit sites/demo",
    "reproduce": "reproduce sites/demo",
}
CHILD = """
import importlib, os, sys, time
from dayzero import cli
name = sys.argv[1]
if name in cli.COMMANDS:
    importlib.import_module("dayzero.cli." + cli.COMMANDS[name][0].partition(":")[0])
os.execv = lambda *_: sys.exit()  # JupyterLab
began = time.perf_counter()
try:
    if name == "load":
        from dayzero.analysis import load
        study = load("results/demo")
        study.rounds, study.summary, study.matrix, study.comparisons, study.findings, study.recommendation
    else:
        cli.main()
finally:
    print(f"\\ncall: {time.perf_counter() - began}", flush=True)
"""
MAY_END_WITH = {
    "reproduce": "nothing was run",
    "lab": "JupyterLab is not installed",
    "compare": "FAIL: ",
    "predict": "no prediction",
}
"""Failures that come after all the work that is timed, or that only mean a package is absent."""
ONLY_ONCE = ("up", "down", "lab")
"""A second run of these would find its work done."""


class Took(NamedTuple):
    process_s: float
    call_s: float
    cpu_s: float

    def __str__(self) -> str:
        return f"{self.process_s:.2f} ({self.call_s:.2f})"


def grow(bench: Workbench, rounds: int) -> None:
    """Give the study more families like its first, and fill in their rounds."""
    bench.study["cases"] = {f"f{number}": FAMILY for number in range(rounds // SIZES[0])}
    bench.dayzero("lock", "study.yaml")
    with contextlib.chdir(bench.folder):
        file = Path("study.yaml")
        study = read_study(file)
        store_manifest(study, file.read_text(), [])
        slots = {task.name: task.slot for task in work_of(study).wanted}
        for place, (name, slot) in enumerate(slots.items(), 2 * rounds):
            if not slot.accepted():
                copy_round(slots[re.sub(r"/f\d+", "/f0", name)], slot, later_s=place * 1e-6)


def copy_round(original: Slot[RoundRecord], slot: Slot[RoundRecord], later_s: float) -> None:
    """The audit would stop at two rounds that began at one moment, so the copy begins a little later."""
    record = original.accepted()
    opened = slot.begin(record.run, record.start)
    for file in original.folder(record.attempt).glob(f"*{timings.SUFFIX}"):
        writer, header = timings.Writer(slot.folder(opened.attempt) / file.name), timings.read_header(file)
        for request in timings.read_requests(file):
            writer.add(request)
        writer.close(replace(header, started_at=header.started_at + later_s))
    slot.end(opened, record.model_copy(update={"started_at": record.started_at + later_s}))


def children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def timed(bench: Workbench, name: str, words: list[str]) -> Took:
    began, cpu_before = time.perf_counter(), children_cpu_s()
    done = subprocess.run(
        [sys.executable, "-c", CHILD, *words],
        cwd=bench.folder,
        env=bench.env,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    seconds = time.perf_counter() - began
    if done.returncode and not (name in MAY_END_WITH and MAY_END_WITH[name] in done.stdout):
        sys.exit(f"{name} failed:\n{done.stdout[-2000:]}")
    call_s = float(done.stdout.rpartition("\ncall: ")[2].split()[0])
    return Took(seconds, call_s, children_cpu_s() - cpu_before)


def least_of_repeats(benches: dict[int, Workbench], name: str, url: str) -> list[Took]:
    """Time one command at each size."""
    runs: dict[int, list[Took]] = {rounds: [] for rounds in SIZES}
    for repeat in range(1 if name in ONLY_ONCE else max(REPEATS.values())):
        for rounds in SIZES:
            if repeat < REPEATS[rounds]:
                line = LINES[name].format(url=url, rounds=rounds, label=f"{rounds}-{repeat}")
                runs[rounds].append(timed(benches[rounds], name, line.split()))
    return [min(own, key=lambda took: took.cpu_s) for own in runs.values()]


def measure(names: list[str]) -> dict[str, list[Took]]:
    keys = {"rounds": 3, "starts": 1, "cases": {"f0": FAMILY}, "goal": {"case": "f0"}}
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Server()))
        benches = {}
        for rounds in SIZES:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            benches[rounds] = stack.enter_context(contextlib.closing(Workbench(folder, ("a", "b"), **keys)))
            benches[rounds].run()
            grow(benches[rounds], rounds)
        return {name: least_of_repeats(benches, name, server.url) for name in names}


def growth(small: Took, usual: Took, large: Took) -> float:
    """The CPU time of a further round in the largest study, over that in the middle one. 1 is linear."""
    first = max(usual.cpu_s - small.cpu_s, LEAST_STEP_S) / (SIZES[1] - SIZES[0])
    return (large.cpu_s - usual.cpu_s) / (SIZES[2] - SIZES[1]) / first


def main() -> bool:
    if untimed := COMMANDS.keys() - LINES.keys():
        sys.exit(f"add a line for {', '.join(untimed)}")
    names = [name for name in LINES if name in (sys.argv[1:] or [*COMMANDS, "--help", "load"])]
    by_name = measure(names)
    print("Seconds of the process, and in brackets of the call alone.\n")
    print(f"| Command | {' | '.join(f'{rounds:,} rounds' for rounds in SIZES)} | Its CPU | Growth |")
    print("|---|--:|--:|--:|--:|--:|")
    missed = []
    for name, times in by_name.items():
        print(f"| `{name}` | {' | '.join(map(str, times))} | {times[-1].cpu_s:.1f} | {growth(*times):.1f} |")
        if growth(*times) > MOST_GROWTH:
            missed.append(f"{name} grows faster than its input")
        if name == "--help" and statistics.median(took.process_s for took in times) > MOST_HELP_S:
            missed.append(f"--help takes over {MOST_HELP_S} s")
    for target in missed:
        print("MISSED:", target)
    return not missed


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
