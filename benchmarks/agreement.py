"""Do dayzero and `vllm bench serve` report the same of a real, running vLLM?

    python benchmarks/agreement.py --url URL --tokenizer MODEL_DIR [--vllm DIR]

The two take turns, each with its own prompts and its own sums. They agree on a metric when the medians
of their rounds differ by no more than the wider of their spreads, from minimum to maximum.
"""

import argparse
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from dayzero.engines.endpoint import Endpoint
from dayzero.load.measure import measure
from dayzero.records.rounds import Metrics
from dayzero.study.cases import Case

# vLLM's name: ours. Its TTFT is to the first chunk of any kind.
METRICS = {
    "output_throughput": "output_throughput",
    "median_ttft_ms": "median_first_chunk_ms",
    "median_tpot_ms": "median_tpot_ms",
    "median_itl_ms": "median_itl_ms",
    "median_e2el_ms": "median_e2el_ms",
}


def ours(endpoint: Endpoint, case: Case, folder: Path) -> Metrics:
    record = measure(endpoint, case, round=1, folder=folder, seed=secrets.randbits(31))
    if not record.valid:
        sys.exit(f"dayzero's round is invalid: {'; '.join(record.problems)}")
    return {name: record.metrics[own] for name, own in METRICS.items()}


def theirs(program: Path, endpoint: Endpoint, case: Case, folder: Path) -> Metrics:
    options = f"""--backend openai --base-url {endpoint.url} --dataset-name random --ignore-eos
        --random-input-len {case.input_tokens} --random-output-len {case.output_tokens}
        --max-concurrency {case.concurrency} --num-warmups {case.concurrency} --num-prompts {case.requests}
        --seed {secrets.randbits(31)} --ready-check-timeout-sec 0 --percentile-metrics ttft,tpot,itl,e2el
        --temperature 0 --disable-tqdm --save-result --result-filename vllm.json"""
    names = [
        "--model",
        endpoint.model,
        "--tokenizer",
        Path(endpoint.tokenizer).parent,
        "--result-dir",
        folder,
    ]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    done = subprocess.run(
        [program, "bench", "serve", *options.split(), *names], env=env, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"vllm bench serve failed:\n{done.stderr[-2000:]}")
    result = json.loads((folder / "vllm.json").read_text())
    if result["total_output_tokens"] != case.requests * case.output_tokens:
        sys.exit(f"vllm bench serve got {result['total_output_tokens']} output tokens, which is too few")
    return result


def report(rounds: list[tuple[Metrics, Metrics]]) -> bool:
    print("| metric | dayzero | vllm bench serve | difference | agree |\n" + "|---" * 5 + "|")
    verdicts = []
    for name in METRICS:
        sides = [[pair[side][name] for pair in rounds] for side in (0, 1)]
        own, other = map(statistics.median, sides)
        verdicts.append(abs(own - other) <= max(max(side) - min(side) for side in sides))
        cells = [f"{statistics.median(side):,.1f} ({min(side):,.1f} to {max(side):,.1f})" for side in sides]
        print(
            f"| {name} | {' | '.join(cells)} | {own / other - 1:+.1%} | {'yes' if verdicts[-1] else 'NO'} |"
        )
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", required=True, help="a running vLLM with its prefix cache off")
    parser.add_argument("--tokenizer", type=Path, required=True, help="the model's folder")
    parser.add_argument(
        "--vllm", type=Path, default=os.environ.get("DAYZERO_TEST_VLLM"), help="a folder with env/bin/vllm"
    )
    sizes = {"rounds": 5, "input-tokens": 128, "output-tokens": 32, "concurrency": 4, "requests": 8}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if not options.vllm:
        parser.error("give --vllm, or set DAYZERO_TEST_VLLM")
    model = Endpoint(options.url).models()[0]["id"]
    endpoint = Endpoint(options.url, "vllm", model, tokenizer=str(options.tokenizer / "tokenizer.json"))
    shape = {
        key: getattr(options, key) for key in ("input_tokens", "output_tokens", "concurrency", "requests")
    }
    case = Case(name="agreement", family="agreement", **shape)
    with tempfile.TemporaryDirectory() as scratch:
        folder, program = Path(scratch), options.vllm / "env/bin/vllm"
        rounds = []
        for number in range(1, options.rounds + 1):
            rounds.append((ours(endpoint, case, folder), theirs(program, endpoint, case, folder)))
            shown = (" ".join(f"{side[name]:.1f}" for name in METRICS) for side in rounds[-1])
            print(f"round {number}: {' against '.join(shown)}", file=sys.stderr)
    sys.exit(not report(rounds))


if __name__ == "__main__":
    main()
