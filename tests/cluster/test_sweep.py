"""A sweep of real llama.cpp, whose fastest candidate is broken on purpose."""

import json
import shlex
from pathlib import Path

import gguf
import pytest

from dayzero.analysis import load
from dayzero.provenance.convert import convert
from dayzero.records.layout import ResultsDir

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(2400)]
OPTIONS = "--alias smol --host $HOST --port $PORT -c 1024 -np 1 -t 1 --no-cache-prompt --cache-ram 0"
LAYERS = 3


def keep_first_layers(source, target):
    """Three of the 30 layers. It loads, answers quickly, and is another model."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(target, "llama")
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            value = LAYERS if name == "llama.block_count" else field.contents()
            writer.add_key_value(
                name, value, field.types[0], field.types[1] if len(field.types) > 1 else None
            )
    for tensor in reader.tensors:
        if not tensor.name.startswith("blk.") or int(tensor.name.split(".")[1]) < LAYERS:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_the_fastest_candidate_is_rejected_by_its_fidelity_gate(workbench, smol, llama):
    bench = workbench(
        rounds=1,
        cases={"chat": {"input_tokens": 64, "output_tokens": 16, "requests": {1: 3}}},
        goal={"case": "chat", "ttft_ms": 60_000},
        timeouts={"stop": 10},
    )
    whole, cut = bench.folder / "whole.gguf", bench.folder / "cut.gguf"
    convert(Path(smol), [file.name for file in Path(smol).iterdir()], whole, "Q8_0", print)
    keep_first_layers(whole, cut)
    command = f"{shlex.quote(llama)}/bin/llama-server --model whole.gguf {OPTIONS}"
    sweep = [{"--model": "cut.gguf"}, {"--ubatch-size": 96}]
    bench.study["deployments"] = {"a": {"engine": "llama.cpp", "command": command, "sweep": sweep}}
    broken, sound = "a+model-cut.gguf", "a+ubatch-size-96"

    bench.run("screening")
    ungated = load(ResultsDir(bench.results)).screening.decisions
    assert ungated[broken].status == "finalist"
    assert ungated[broken].rate > 1.5 * max(ungated["a"].rate, ungated[sound].rate)

    small = {"passages": 2, "positions": 8, "long_tokens": 256, "new_tokens": 4, "concurrency": 2}
    bench.study |= {"checks": ["fidelity"], "gates": ["fidelity"], "fidelity": small}
    bench.run("report")
    gated = load(ResultsDir(bench.results)).screening.decisions
    assert gated[broken].reason == "failed_gate"
    assert gated[broken].detail.startswith("gate fidelity: reference: fail")
    assert gated[sound].reason in ("contender", "measured", "cannot_win")
    assert not any(name.startswith(broken) for name in bench.rounds())
    recommendation = json.loads((bench.results / "recommendation.json").read_text())
    assert recommendation["status"] == "undecided"  # three requests show no percentile
    assert recommendation["undecided"][0]["deployments"] in (["a"], [sound])
    assert broken in [rejected["deployment"] for rejected in recommendation["rejected"]]
