"""What the pipeline itself costs, at the size of the M3.1 study and at ten times that.

A round's cost is the time from one round's end to the next one's start against a scripted server, so it
includes Snakemake, the job's start-up, the lease, the warm-up and the records. It is taken over the first
rounds of a study, and over its last; the rounds between are filled in, unless --whole is given.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from dayzero.pipeline.tasks import work_of
from dayzero.study.reader import read_study

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from workbench import Workbench, case, until

WINDOW = 20
MAX_PLANNING, MAX_COST, MAX_GROWTH = 20, 1.5, 1.25


def planning(bench: Workbench) -> float:
    began = time.monotonic()
    bench.run("report", "--dry-run")
    return time.monotonic() - began


def cost(records: list[dict]) -> float:
    return statistics.mean(second["started_at"] - first["ended_at"] for first, second in pairwise(records))


def measured(bench: Workbench) -> list[dict]:
    return sorted(
        (attempt for attempt in bench.attempts() if attempt["valid"] and attempt["run"]),
        key=lambda r: r["started_at"],
    )


def fill_in(bench: Workbench) -> None:
    with contextlib.chdir(bench.folder):
        tasks = work_of(read_study(Path("study.yaml"))).wanted
        model = tasks[0].slot.accepted()
        for task in tasks[:-WINDOW]:
            if task.needs_server:
                task.slot.end(task.slot.begin(), model)


def study(rounds: int, whole: bool) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        cases = {f"case{index}": case(11) for index in range(rounds // 6)}
        with contextlib.closing(Workbench(Path(folder), ("a", "b"), rounds=3, cases=cases)) as bench:
            plan = planning(bench)
            if not whole:
                run = bench.start()
                next(line for line in run.stdout if f"round {WINDOW + 1} of" in line)
                run.terminate()
                run.communicate()
                until(lambda: not bench.alive())
                fill_in(bench)
            bench.run()
            records = measured(bench)
            return max(plan, planning(bench)), cost(records[:WINDOW]), cost(records[-WINDOW:])


def main() -> int:
    print("| Rounds | Planning | A round, at first | A round, at the end |\n|---|---|---|---|")
    figures = {}
    for rounds in 132, 1320:
        figures[rounds] = plan, first, last = study(rounds, "--whole" in sys.argv)
        print(f"| {rounds:,} | {plan:.1f} s | {first:.2f} s | {last:.2f} s |", flush=True)
    targets = {
        f"planning under {MAX_PLANNING} s": plan < MAX_PLANNING,
        f"a round under {MAX_COST} s": max(first, last) < MAX_COST,
        "no growth as the study proceeds": last < first * MAX_GROWTH,
        "no growth with the study's size": max(first, last) < max(figures[132][1:]) * MAX_GROWTH,
    }
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
