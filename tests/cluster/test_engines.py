"""Real engines: in an image, behind a real router, side by side, and against their dialects."""

import csv
import re
import shlex
from pathlib import Path

import pytest
from cluster.cluster_images import build_llama, podman
from cluster.test_slurm import PROFILE
from workbench import until

from dayzero.engines.endpoint import Endpoint

pytestmark = pytest.mark.cluster
OPTIONS = (
    "--alias smol --host $HOST --port $PORT -c 1024 -np 2 -t 1 --no-cache-prompt --cache-ram 0 --metrics"
)


@pytest.fixture
def bench(workbench, smol, llama, tmp_path_factory):
    short = {"input_tokens": 16, "output_tokens": 8, "requests": {2: 2}}
    bench = workbench(model={"path": smol, "gguf": "Q8_0"}, cases={"short": short}, timeouts={"stop": 10})
    bench.env["DAYZERO_CACHE"] = str(tmp_path_factory.getbasetemp() / "cache")  # one conversion for all
    command = f'{shlex.quote(llama)}/bin/llama-server -m "$MODEL" {OPTIONS}'
    bench.study["deployments"] = {"a": {"engine": "llama.cpp", "command": command}}
    return bench


def throughputs(bench):
    with (bench.results / "summary.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "output_throughput"]
    assert all(float(row["median"]) > 0 and row["rounds"] == "2" for row in rows)
    return [row["deployment"] for row in rows]


def test_llama_cpp_in_an_image_built_here(bench, llama, busybox, tmp_path, start_records):
    name = "localhost/dayzero-test-llama"
    build_llama(tmp_path, name, busybox, Path(llama))
    bench.study["container"] = {"runtime": "podman"}
    bench.study["deployments"]["a"] |= {"image": name, "command": f"llama-server -m $MODEL {OPTIONS}"}
    bench.run("report")
    assert throughputs(bench) == ["a"]
    [start] = start_records(bench)
    assert start["provenance"]["images"] == {name: "sha256:" + podman("inspect", "--format={{.Id}}", name)}


def test_llama_cpp_on_slurm(bench, slurm):
    bench.run("report", *PROFILE)
    assert throughputs(bench) == ["a"]


def test_two_servers_behind_a_router_and_one_dying_fails_the_round(bench, router):
    server = {"command": bench.study["deployments"]["a"].pop("command")}
    routing = f"""{shlex.quote(router)} --host $HOST --port $PORT --policy round_robin \\
        --prometheus-host $HOST --prometheus-port $((PORT + 1)) --worker-startup-check-interval 1 \\
        --worker-urls http://$ONE_HOST:$ONE_PORT http://$TWO_HOST:$TWO_PORT"""
    processes = {"one": server, "two": server, "router": {"command": routing, "devices": []}}
    bench.study["deployments"]["a"]["processes"] = processes
    bench.run("report")
    assert throughputs(bench) == ["a"]
    for name in "one", "two":
        [log] = bench.results.glob(f"a/_starts/*/{name}.log")
        assert re.search(r"eval time =.* 8 tokens", log.read_text()), f"{name} served no measured request"

    # The router sends what the dead server drops to the other one, so every request succeeds.
    bench.study["cases"] = {
        "long": {"input_tokens": 16, "output_tokens": 16, "requests": {1: 8}, "rounds": 1}
    }
    run = bench.start()
    until(lambda: list(bench.results.glob("a/long-c1/attempts/*/attempt.json")))
    next(process for process in bench.alive("--alias smol") if process.name() == "llama-server").kill()
    assert re.search(r"the server died: (one|two) was killed by signal 9", bench.finish(run, ok=False))
    assert "a/long-c1/round1" not in bench.rounds()
    assert not bench.alive()


def test_vllm_beside_llama_cpp_and_both_speak_their_dialects(bench, vllm, start_records):
    serve = shlex.join([str(Path(__file__).with_name("services") / "vllm-cpu.sh"), "serve", vllm])
    command = f'export VLLM_SERVER_DEV_MODE=1\n{serve} "$MODEL" --port $PORT --served-model-name smol'
    deployments = bench.study["deployments"]
    deployments |= {"v": {"engine": "vllm", "model": {"gguf": None}, "command": command}}
    try:
        for name, deployment in deployments.items():
            url = re.search(r"http://127.0.0.1:\d+", bench.dayzero("up", "study.yaml", name))[0]
            bench.run("measure", "--config", f"only={name}")
            speaks_its_dialect(Endpoint(url, deployment["engine"]))
            bench.dayzero("down")
            assert [bool(start["engine_version"]) for start in start_records(bench, name)] == [True]
    finally:
        bench.dayzero("down")
    bench.run("report")
    assert throughputs(bench) == ["a", "v"]


def speaks_its_dialect(endpoint):
    dialect = endpoint.dialect
    assert endpoint.call(dialect.health).status_code == 200
    assert len(endpoint.call("/tokenize", {dialect.tokenize_field: "one two"}).json()["tokens"]) == 2
    assert not dialect.reset_cache or endpoint.call(dialect.reset_cache, {}).status_code == 200
    served = set(re.findall(r"^[\w:]+", endpoint.call("/metrics").text, re.M))
    assert set(dialect.gauges) <= served
