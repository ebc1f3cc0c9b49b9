"""The group `fidelity` on real engines with SmolLM2-135M: sound pairs must pass, and planted faults fail.

usage: python benchmarks/fidelity.py RECORDS [--gpu] [--runs 10] [--threads 2] [--only SERVER ...]

Every server is scored once for each seed, with the default settings. The scores stay in the folder RECORDS,
and what is there is not measured again. DAYZERO_TEST_MODEL names the model's folder. On a CPU the engines are
those of `make test-cluster`, named by DAYZERO_TEST_LLAMA, DAYZERO_TEST_VLLM and DAYZERO_TEST_SGLANG.

With --gpu it runs the `vllm` on the path. All servers share the card and are scored side by side, so each
gets less done within its budget than it would alone.

Exits non-zero if too many verdicts are wrong, or if a scoring took too long.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dayzero.checks.fidelity.scoring import score
from dayzero.checks.fidelity.texts import built_in_texts
from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.records.manifest import PlannedFidelity
from dayzero.records.scores import Scores
from dayzero.rules.fidelity import AGAINST_ITSELF, Reference, judge
from dayzero.study.fidelity import CHECKS, Fidelity

TESTS = Path(__file__).parents[1] / "tests"
MAX_SECONDS = {"cpu": 120, "gpu": 30}
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser=hermes"]
DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2, "prompt_lookup_max": 4}
FAULTY_DRAFTS = DRAFTS | {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 3.5}


def rope_base(base):
    return ["--hf-overrides", json.dumps({"rope_parameters": {"rope_type": "default", "rope_theta": base}})]


# Name: the engine, its weights, and its flags.
ON_CPU = {
    "f32": ("llama.cpp", "F32", []),
    "q8_0": ("llama.cpp", "Q8_0", []),
    "vllm": ("vllm", None, ["--enable-prefix-caching", *TOOLS]),
    "sglang": ("sglang", None, []),
    "batch": ("llama.cpp", "Q8_0", ["--batch-size", "96", "--ubatch-size", "96", "--parallel", "2"]),
    "rope": ("llama.cpp", "Q8_0", ["--rope-freq-base", "10000"]),
    "kv_q4_0": ("llama.cpp", "Q8_0", ["--cache-type-k", "q4_0", "--cache-type-v", "q4_0"]),
    "layer": ("llama.cpp", "damaged", []),
    "template": ("llama.cpp", "Q8_0", ["--chat-template-file", str(TESTS / "checks" / "tools.jinja")]),
}
# Name: the flags of vLLM.
ON_GPU = {
    "bf16": [],
    "triton": ["--attention-backend", "TRITON_ATTN"],
    "eager": ["--enforce-eager"],
    "float32": ["--dtype", "float32"],
    "drafts": ["--speculative-config", json.dumps(DRAFTS)],
    "fp8_cache": ["--kv-cache-dtype", "fp8"],
    "fp8_weights": ["--quantization", "fp8"],
    "rope_10k": rope_base(10_000),
    "rope_50k": rope_base(50_000),
    "faulty_drafts": ["--speculative-config", json.dumps(FAULTY_DRAFTS)],
}
SHARING_A_GPU = """--host 127.0.0.1 --served-model-name m --max-model-len 8192 --max-num-seqs 16
    --kv-cache-memory-bytes 2G --gpu-memory-utilization 0.06 --cudagraph-capture-sizes 1 2 4 8 16 32"""


def passes(*checks):
    """A skipped check is a miss."""
    return f"{', '.join(checks)} passed", lambda runs: sum(
        all(run[check].status == "pass" for check in checks) for run in runs
    )


def fails(*checks):
    return f"{' or '.join(checks)} failed", lambda runs: sum(
        any(run[check].status == "fail" for check in checks) for run in runs
    )


def count_of_commonest_verdict(runs):
    statuses = [{verdict.status for verdict in run.values()} for run in runs]
    verdicts = [next((bad for bad in ("fail", "error") if bad in own), "pass") for own in statuses]
    return max(map(verdicts.count, verdicts))


# The deployment, its reference, what is right, and the share of the seeds that must give it.
PAIRS = [
    ("batch", "q8_0", passes(*CHECKS), 1),
    ("q8_0", "f32", passes(*CHECKS), 1),
    ("vllm", "f32", passes(*CHECKS), 1),
    ("sglang", "f32", passes(*CHECKS), 1),
    ("sglang", "vllm", passes(*CHECKS), 1),
    ("f32", "vllm", passes(*CHECKS), 1),
    ("rope", "q8_0", fails("reference"), 1),
    ("kv_q4_0", "q8_0", fails("reference"), 1),
    ("layer", "q8_0", fails("reference"), 1),
    ("template", "q8_0", fails("template"), 1),
    *((name, "bf16", passes(*CHECKS), 1) for name in ("triton", "eager", "float32", "drafts")),
    ("fp8_weights", "bf16", passes(*AGAINST_ITSELF), 0.95),
    ("fp8_cache", "bf16", ("the same verdict", count_of_commonest_verdict), 0.95),
    ("rope_10k", "bf16", fails("reference", "long"), 0.95),
    ("rope_50k", "bf16", fails("reference", "long"), 0.95),
    ("faulty_drafts", "bf16", fails("decode"), 0.95),
]


def named(what):
    if not (path := os.environ.get(f"DAYZERO_TEST_{what}")):
        sys.exit(f"set DAYZERO_TEST_{what}; see docs/fidelity.md")
    return Path(path)


def weights(records, kind):
    """`damaged` is Q8_0 with zeros for the output of the attention in one of its 30 layers."""
    import gguf  # a GPU host need not have it

    from dayzero.provenance.convert import convert

    target, model = records / f"{kind}.gguf", named("MODEL")
    if target.exists():
        return target
    if kind != "damaged":
        convert(model, [file.name for file in model.iterdir()], target, kind, print)
        return target
    partial = shutil.copy(weights(records, "Q8_0"), records / "damaged.partial")
    [tensor] = [
        candidate
        for candidate in gguf.GGUFReader(partial, "r+").tensors
        if candidate.name == "blk.15.attn_output.weight"
    ]
    tensor.data[:] = 0
    tensor.data.flush()
    return partial.rename(target)


def command(name, records, threads):
    if name in ON_GPU:
        return ["vllm", "serve", named("MODEL"), *SHARING_A_GPU.split(), *TOOLS, *ON_GPU[name]]
    engine, kind, flags = ON_CPU[name]
    if engine != "llama.cpp":
        script = TESTS / "cluster" / "services" / f"{engine}-cpu.sh"
        return [script, "serve", named(engine.upper()), named("MODEL"), "--served-model-name", "m", *flags]
    common = f"--alias m --host 127.0.0.1 --ctx-size 8192 --parallel 4 --threads {threads}".split()
    return [named("LLAMA") / "bin" / "llama-server", "--model", weights(records, kind), *common, *flags]


@contextmanager
def started(name, records, threads):
    """Start a server. Yields a function that waits for it, and returns its endpoint, or None if it died."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    engine = "vllm" if name in ON_GPU else ON_CPU[name][0]
    tokenizer, context = str(named("MODEL") / "tokenizer.json"), 8192 if name in ON_GPU else 2048
    endpoint = Endpoint(f"http://127.0.0.1:{port}", engine, "m", tokenizer=tokenizer, context=context)
    with (records / f"{name}.log").open("w") as log:
        server = subprocess.Popen(
            [*command(name, records, threads), "--port", str(port)],
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def ready():
        while not is_ready(endpoint):
            if server.poll() is not None:
                print(f"MISS {name} did not start; see {log.name}", flush=True)
                return None
            time.sleep(0.5)
        return endpoint

    try:
        yield ready
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_ready(endpoint):
    try:
        return endpoint.call("/health", timeout=60).status_code == 200
    except Unreachable:
        return False


def missing(name, seeds, records):
    return [seed for seed in seeds if not (records / f"{name}-{seed}.json").exists()]


def measure(name, endpoint, seeds, records):
    for seed in missing(name, seeds, records):
        began = time.monotonic()
        scores = score(endpoint, built_in_texts(), Fidelity(seed=seed), timeout=600)
        seconds = time.monotonic() - began
        (records / f"{name}-{seed}.seconds").write_text(f"{seconds:.1f}\n")
        scores.write(records / f"{name}-{seed}.json")
        print(
            f"{name}, seed {seed}: {seconds:.0f} s, {len(scores.named('given').positions)} given", flush=True
        )


def measure_in_turn(names, seeds, records, threads):
    for name in names:
        if missing(name, seeds, records):
            with started(name, records, threads) as ready:
                if endpoint := ready():
                    measure(name, endpoint, seeds, records)


def measure_side_by_side(names, seeds, records, threads):
    names = [name for name in names if missing(name, seeds, records)]
    with ExitStack() as stack:
        servers = {name: stack.enter_context(started(name, records, threads)) for name in names}
        endpoints = {name: endpoint for name, ready in servers.items() if (endpoint := ready())}
        pool = stack.enter_context(ProcessPoolExecutor(len(ON_GPU)))
        jobs = [pool.submit(measure, *server, seeds, records) for server in endpoints.items()]
        for job in jobs:
            job.result()


def report_time(name, records):
    seconds = [float(file.read_text()) for file in records.glob(f"{name}-*.seconds")]
    most = MAX_SECONDS["gpu" if name in ON_GPU else "cpu"]
    figures = f"median {statistics.median(seconds):.0f} s, at most {max(seconds):.0f} s (under {most})"
    print("ok  " if max(seconds) < most else "MISS", f"{name}: {figures}")
    return max(seconds) < most


def report_pair(name, reference, expectation, share, seeds, records):
    runs = []
    for seed in seeds:
        own, theirs = (Scores.read(records / f"{side}-{seed}.json") for side in (name, reference))
        verdicts = judge(own, Reference(reference, theirs), PlannedFidelity())
        runs.append({verdict.check: verdict for verdict in verdicts})
    outcome, count_right = expectation
    right = count_right(runs)
    met = right >= share * len(runs)
    print("ok  " if met else "MISS", f"{name} against {reference}: {outcome} in {right} of {len(runs)} runs")
    for check in CHECKS:
        print(f"       {check:10} {summary([run[check] for run in runs])}")
    return met


def summary(verdicts):
    codes = [verdict.code for verdict in verdicts]
    words = ", ".join(f"{codes.count(code)} {code}" for code in sorted(set(codes)))
    if measured := [verdict.facts for verdict in verdicts if verdict.pairs]:
        means = [facts["mean_kl"] for facts in measured]
        words += f"; mean KL {statistics.median(means):.2g} ({min(means):.2g} to {max(means):.2g})"
        words += f", P99 {statistics.median(facts['p99_kl'] for facts in measured):.2g}"
        words += f", same top {statistics.median(facts['top_agreement'] for facts in measured):.0%}"
        floors = [facts["floor"] or 0 for facts in measured]
        words += f", floor {min(floors):.2g} to {max(floors):.2g}"
    reasons = [verdict.detail for verdict in verdicts if verdict.status in ("skipped", "error")]
    return "; ".join([words, *reasons[:1]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("records", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=[*ON_CPU, *ON_GPU])
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    records, seeds = options.records.absolute(), range(options.first_seed, options.first_seed + options.runs)
    records.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    names = options.only or list(ON_GPU if options.gpu else ON_CPU)
    (measure_side_by_side if options.gpu else measure_in_turn)(names, seeds, records, options.threads)
    scored = [name for name in names if not missing(name, seeds, records)]
    met = [report_time(name, records) for name in scored]
    met += [report_pair(*pair, seeds, records) for pair in PAIRS if set(pair[:2]) <= set(scored)]
    return 0 if all(met) and scored == names else 1


if __name__ == "__main__":
    sys.exit(main())
