"""A seeded run of injected faults: faults.py [COUNT [SEED]]. The checks are in tests/bad_day.py.

The seed fixes which faults come and after what delays; where in a run each lands depends on the machine.
"""

import itertools
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from bad_day import FAULTS, KINDS, REPORT_FAULTS, BadDay

FAULTS_A_STUDY = 6
STUDIES_AT_ONCE = 3
LEAST_STRUCK = 0.9


def one_study(seed: int, faults: list[str]) -> list[tuple[str, str]]:
    """The kinds of study take turns, first with one start and then with two."""
    outcomes = []
    kind = KINDS[seed % len(KINDS)]
    starts = 1 + seed // len(KINDS) % 2
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(BadDay(Path(folder, "day"), seed, starts=starts, kind=kind)) as day,
    ):
        for fault in faults:
            # A report takes longer than the rounds, so only every ninth study builds it after each run.
            day.target = "report" if fault in REPORT_FAULTS or seed % 9 == 0 else "measure"
            try:
                struck = any(day.suffer(fault) for _ in range(3))
            except Exception:
                print(f"study {seed} ({kind}), {fault}:\n{traceback.format_exc()[-6000:]}", flush=True)
                return [*outcomes, (fault, "FAILED")]
            outcomes.append((fault, "survived" if struck else "did not strike"))
    return outcomes


def main(count: int = 300, seed: int = 0) -> int:
    began = time.monotonic()
    faults = list(itertools.islice(itertools.cycle(FAULTS + REPORT_FAULTS), count))
    random.Random(seed).shuffle(faults)
    studies = [faults[index : index + FAULTS_A_STUDY] for index in range(0, count, FAULTS_A_STUDY)]
    outcomes: Counter[tuple[str, str]] = Counter()
    with ProcessPoolExecutor(STUDIES_AT_ONCE) as pool:
        for of_one_study in pool.map(one_study, itertools.count(seed * 1000), studies):
            outcomes.update(of_one_study)
            print(f"{outcomes.total()} of {count} faults after {time.monotonic() - began:.0f} s", flush=True)
    for (fault, outcome), times in sorted(outcomes.items()):
        print(f"{fault:22} {outcome:15} {times}")
    survived = sum(times for (_, outcome), times in outcomes.items() if outcome == "survived")
    failed = sum(times for (_, outcome), times in outcomes.items() if outcome == "FAILED")
    print(f"{survived} faults survived and {failed} not, in {time.monotonic() - began:.0f} s")
    return bool(failed) or survived < LEAST_STRUCK * count


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
