"""Whether telemetry moves the client's figures on a server whose timing is known (paced.c).

python benchmarks/sampling.py [--repeats N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from client import OURS, WAVES, Bench, median

from dayzero.load.client.driver import most_connections

STREAMS = 256
MOST_TTFT_MS, MOST_TPOT, MOST_THROUGHPUT = 0.5, 0.001, 0.005


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs whose median is taken")
    repeats = parser.parse_args().repeats
    most_connections()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), None)
        pairs = [  # in turns, so that a busy spell falls on both
            [bench.run(OURS, STREAMS, WAVES * STREAMS, telemetry=sampled) for sampled in (False, True)]
            for _ in range(repeats)
        ]
    columns = [list(runs) for runs in zip(*pairs, strict=True)]
    print("| sampling | added TTFT, ms | its range | TPOT error | tokens/s |\n" + "|---" * 5 + "|")
    for name, runs in zip(("off", "every second"), columns, strict=True):
        run, added = median(runs), [repeat.added_ttft_ms for repeat in runs]
        print(
            f"| {name} | {run.added_ttft_ms:.3f} | {min(added):.3f} to {max(added):.3f} "
            f"| {run.tpot_error:.3%} | {run.tokens_per_s:,.0f} |"
        )
    off, on = map(median, columns)
    for name, run in (("off", off), ("on", on)):
        for problem in run.problems:
            print(f"with sampling {name}: {problem}")
    targets = {
        f"TTFT rises by at most {MOST_TTFT_MS} ms": on.added_ttft_ms - off.added_ttft_ms <= MOST_TTFT_MS,
        f"the TPOT error rises by at most {MOST_TPOT:.1%}": on.tpot_error - off.tpot_error <= MOST_TPOT,
        f"throughput falls by at most {MOST_THROUGHPUT:.1%}": on.tokens_per_s / off.tokens_per_s
        >= 1 - MOST_THROUGHPUT,
        "every round is valid": not (on.problems or off.problems),
    }
    for target, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
