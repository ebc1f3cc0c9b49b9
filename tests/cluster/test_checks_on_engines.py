"""Studies of every check on both real engines. Small models get many answers wrong; no check may break."""

import csv
import json
import shlex
from pathlib import Path

import pytest

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(3600)]
HERE = Path(__file__).parent
CHECKS = HERE.with_name("checks")
ENGINES = "llama.cpp", "vllm"


@pytest.fixture
def run(workbench, llama, vllm):
    """Runs a study with further flags and keys for each engine, and gives its checks and its summary."""
    serve = shlex.join([str(HERE / "services/vllm-cpu.sh"), "serve", vllm])
    commands = {
        "llama.cpp": f'{shlex.quote(llama)}/bin/llama-server -m "$MODEL" --alias m --host $HOST --port $PORT'
        " -c 4096 -np 2 -t 2 --jinja --no-cache-prompt --cache-ram 0",
        "vllm": f"export PATH={shlex.quote(vllm)}/env/bin:$PATH\n"
        f'{serve} "$MODEL" --port $PORT --served-model-name m',
    }

    def run(study, own):
        bench = workbench(**study, timeouts={"stop": 10})
        bench.study["deployments"] = {
            name: {"engine": name, "command": f"{commands[name]} {flags}", "context": 2048} | keys
            for name, (flags, keys) in own.items()
        }
        bench.run("report")
        checks, summary = (
            list(csv.DictReader((bench.results / name).read_text("utf-8-sig").splitlines()))
            for name in ("checks.csv", "summary.csv")
        )
        # A small model may ramble until max_tokens; nothing else may keep a check from being carried out.
        assert [row for row in checks if row["status"] == "error" and "max_tokens" not in row["detail"]] == []
        page = (bench.folder / "reports/demo/correctness.html").read_text()
        assert "wrong answer" in page
        status = {(row["deployment"], f"{row['group']}.{row['check']}"): row["status"] for row in checks}
        return bench, status, summary

    return run


def test_a_text_model(run, smol):
    template = shlex.quote(str(CHECKS / "tools.jinja"))
    accuracy = {"tasks": ["capitals"], "task_folder": str(CHECKS / "tasks"), "threshold": 0.25}
    # llama.cpp gives no log-probabilities of a prompt, which a multiple-choice task needs.
    with_choice = accuracy | {"tasks": ["capitals", "capitals_choice"]}
    bench, status, _ = run(
        {
            "model": {"path": smol},
            "cases": {},
            "checks": ["text", "reasoning", "tools", "code", "errors", "recall", "agreement", "accuracy"],
            "check_sampling": {"max_tokens": 64, "enable_thinking": False},
            "reasoning": {"repeats": 1, "max_tokens": 24},
            "recall": {"tiers": [512, 2048]},
            "agreement": {"max_tokens": 16},
        },
        {
            "llama.cpp": (
                f"--chat-template-file {template}",
                {"model": {"gguf": "F32"}, "accuracy": accuracy},
            ),
            "vllm": (
                f"--chat-template {template} --enable-auto-tool-choice --tool-call-parser hermes",
                {"accuracy": with_choice},
            ),
        },
    )
    passing = (
        "text.stream tools.single_call errors.overlong_prompt errors.disconnect accuracy.capitals/exact_match"
    )
    for engine in ENGINES:
        assert [name for name in passing.split() if status[engine, name] != "pass"] == []
        results = json.loads((bench.results / engine / "_checks/recall.json").read_text())["results"]
        counts = {
            result["check"]: (result["prompt_tokens"], result["facts"]["local_tokens"]) for result in results
        }
        assert (counts["512/seed1"], counts["2K/seed1"]) == ((448, 448), (1792, 1792))


def test_a_vision_model(run, smolvlm):
    weights = {
        "model": {"path": f"{smolvlm}.gguf"},
        "models": {"projector": {"path": f"{smolvlm}.mmproj.gguf"}},
    }
    # vLLM crashes on this model with any other size, or when it profiles.
    processor = """--mm-processor-kwargs '{"size":{"longest_edge":1024}}' --skip-mm-profiling"""
    _, status, summary = run(
        {
            "cases": {"image": {"media": {"size": 256}, "output_tokens": 8, "requests": {1: 2}}},
            "checks": ["images", "video", "errors"],
            "check_sampling": {"max_tokens": 16},
        },
        {
            "llama.cpp": ('--mmproj "$PROJECTOR_MODEL"', weights),
            "vllm": (f"{processor} --max-num-batched-tokens 2048", {"model": {"path": smolvlm}}),
        },
    )
    for engine in ENGINES:
        assert status[engine, "images.bordered_colour"] == status[engine, "errors.corrupt_image"] == "pass"
    rates = [row for row in summary if row["metric"] == "request_throughput"]
    assert [(row["deployment"], row["rounds"]) for row in rates] == [(engine, "2") for engine in ENGINES]
