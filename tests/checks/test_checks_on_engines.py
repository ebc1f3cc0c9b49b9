"""The whole suite on real engines. The small models get many answers wrong; no check may break on them.

DAYZERO_TEST_MODELS holds SmolLM2/, SmolVLM/ and their GGUF files; DAYZERO_TEST_LLAMA is llama.cpp's prefix;
DAYZERO_TEST_VLLM is the folder of a CPU build of vLLM. lm-eval is installed from envs/lm-eval.yaml.
"""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from dayzero.checks.run import run_group
from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.study.reader import read_study

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800), pytest.mark.usefixtures("lm_eval")]
HERE = Path(__file__).parent
GROUPS = {
    "SmolLM2": ["text", "reasoning", "tools", "code", "errors", "recall", "agreement", "accuracy"],
    "SmolVLM": ["images", "video", "errors"],
}
VLLM_ON_A_CPU = {
    "VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo",
}  # fmt: skip


def folder_in(variable):
    return Path(os.environ.get(variable) or pytest.skip(f"{variable} is not set"))


def command(engine, model, models):
    template = ["--chat-template" + "-file" * (engine == "llama.cpp"), HERE / "tools.jinja"]
    if engine == "llama.cpp":
        own = template if model == "SmolLM2" else ["--mmproj", models / "SmolVLM.mmproj.gguf"]
        server = folder_in("DAYZERO_TEST_LLAMA") / "bin/llama-server"
        return [
            server,
            "-m",
            models / f"{model}.gguf",
            "-c",
            "2048",
            "-t",
            "1",
            "--alias",
            "m",
            "--jinja",
            *own,
        ]
    own = [*template, "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    if model == "SmolVLM":
        own = ["--mm-processor-kwargs", '{"size":{"longest_edge":512}}', "--skip-mm-profiling"]
        own += ["--max-num-batched-tokens", "2048"]
    server = [folder_in("DAYZERO_TEST_VLLM") / "env/bin/vllm", "serve", models / model, "--dtype", "float32"]
    return [*server, "--max-model-len", "2048", "--enforce-eager", "--served-model-name", "m", *own]


@contextmanager
def serving(engine, model, log):
    models = folder_in("DAYZERO_TEST_MODELS")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = [*command(engine, model, models), "--host", "127.0.0.1", "--port", str(port)]
    env = (
        os.environ
        | VLLM_ON_A_CPU
        | {"OMP_NUM_THREADS": "1", "PATH": f"{argv[0].parent}:{os.environ['PATH']}"}
    )
    tokenizer = str(models / model / "tokenizer.json")
    endpoint = Endpoint(f"http://127.0.0.1:{port}", engine, "m", tokenizer=tokenizer, context=2048)
    with (
        log.open("w") as file,
        subprocess.Popen(argv, env=env, stdout=file, stderr=file, start_new_session=True) as server,
    ):
        try:
            while not healthy(endpoint):
                assert server.poll() is None, log.read_text()[-3000:]
                time.sleep(0.5)
            yield endpoint
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def healthy(endpoint):
    with suppress(Unreachable):
        return endpoint.call("/health").status_code == 200


def study_for(engine, model, folder):
    # llama.cpp gives no log-probabilities of a prompt, which a multiple-choice task needs.
    tasks = ["capitals", "capitals_choice"] if engine == "vllm" else ["capitals"]
    settings = {
        "study": "real",
        "checks": GROUPS[model],
        "check_sampling": {"max_tokens": 64 if model == "SmolLM2" else 16, "enable_thinking": False},
        "reasoning": {"repeats": 1, "max_tokens": 24},
        "recall": {"tiers": [512]},
        "agreement": {"max_tokens": 16},
        "accuracy": {"tasks": tasks, "task_folder": str(HERE / "tasks"), "threshold": 0.25},
        "deployments": {"d": {"engine": engine, "url": "http://127.0.0.1:1"}},
    }
    (folder / "study.yaml").write_text(json.dumps(settings))
    return read_study(folder / "study.yaml")


@pytest.mark.parametrize("model", GROUPS)
@pytest.mark.parametrize("engine", ["llama.cpp", "vllm"])
def test_the_suite_reports_what_a_real_engine_does(engine, model, tmp_path):
    study = study_for(engine, model, tmp_path)
    deployment = study.deployments["d"]
    results = []
    with serving(engine, model, tmp_path / "server.log") as endpoint:
        for group in GROUPS[model]:
            results += run_group(endpoint, study, deployment, group, tmp_path / group, print)
            (tmp_path / "results.json").write_text(
                json.dumps([each.model_dump() for each in results], indent=1)
            )
    by_name = {f"{result.group}.{result.check}": result for result in results}

    # A small model may ramble until max_tokens; nothing else may keep a check from being carried out.
    assert [each for each in results if each.status == "error" and "max_tokens" not in each.detail] == []
    assert by_name["errors.overlong_prompt"].status == by_name["errors.disconnect"].status == "pass"
    assert (by_name["errors.corrupt_image"].status == "pass") == (model == "SmolVLM")
    if model == "SmolVLM":
        assert by_name["images.bordered_colour"].status == "pass"
        return
    for name in ("text.model_listed", "text.stream", "tools.single_call", "accuracy.capitals/exact_match"):
        assert by_name[name].status == "pass"
    recall = by_name["recall.512/seed1"]
    assert recall.prompt_tokens == recall.facts["local_tokens"] == 448
