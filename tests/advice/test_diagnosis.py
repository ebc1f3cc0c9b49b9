"""The findings from chunk times, on real rounds and on the simulated servers of benchmarks/diagnosis.py."""

from dataclasses import replace
from pathlib import Path

import pytest
from analysis.report_text import codes, found, section
from analysis.synthetic_records import Recorder, case, deployment
from batching_server import Server
from diagnosis import closed_loop, open_loop, outcomes, paused
from msgspec.structs import replace as with_fields

from dayzero.analysis import load
from dayzero.analysis.page import Page
from dayzero.metrics import chunks
from dayzero.metrics.chunks import Chunks, chunk_times
from dayzero.metrics.diagnosis import diagnosis_metrics
from dayzero.metrics.round import metrics_of
from dayzero.metrics.timeline import Timeline
from dayzero.records import timings
from dayzero.records.starts import LogFacts

SERVER = Server(10, 0.1, 0.02, slots=64, decodes_during_prefill=True)
SHORT, LONG = [(128, 64)] * 32, [(8192, 64)] * 32
CODES = {"freeze", "prefill_stalls", "running_cap", "merged_chunks"}
H200_STUDY = Path(__file__).parents[1] / "fixtures/h200-study/showcase"


def write(path, requests, **header):
    writer = timings.Writer(path)
    for request in requests:
        writer.add(request)
    writer.close(timings.Header(**header))


def store(study, name, requests, number=1, metrics=None, on="a", **header):
    """Store a round as an earlier release did: its raw times, and none of the metrics of the diagnosis."""
    path = study.slot(on, name, number).folder(1) / timings.MEASURED
    scratch = study.results.folder / timings.MEASURED
    write(scratch, requests, **header)
    study.round(on, name, number, metrics_of(scratch) | (metrics or {}), start=f"s{number}")
    scratch.rename(path)


def one_round(folder, requests, command="vllm serve m", **options):
    study = Recorder(folder, deployment("a", [case(concurrency=8, rounds=1)], settings={"command": command}))
    store(study, "short-c8", requests, **options)
    return study.results


def test_a_sound_server_raises_nothing(tmp_path):
    assert not codes(one_round(tmp_path, closed_loop(SERVER, SHORT, 8))) & CODES


def test_random_servers_get_no_false_freeze_or_cap():
    for seed in range(40):
        assert not [what for what, yes in outcomes(seed).items() if yes and "found" not in what], seed


@pytest.mark.parametrize("decodes", [True, False])
def test_stalls_are_the_time_that_decoding_lost(decodes):
    requests = closed_loop(replace(SERVER, decodes_during_prefill=decodes), LONG, 8)
    timeline, decode_us = Timeline(Chunks(requests)), sum(sum(one.gaps_us[1:]) for one in requests)
    assert timeline.stall_share == pytest.approx(1 - 32 * 63 * 10_800 / decode_us, abs=0.02)
    assert (timeline.decodes_during_prefill, timeline.running_cap, len(timeline.freezes)) == (
        decodes,
        None,
        0,
    )


def test_stalls_follow_the_budget_of_a_step(tmp_path):
    for budget in 2048, 8192:
        results = one_round(tmp_path / str(budget), closed_loop(replace(SERVER, budget=budget), LONG, 8))
        (stalls,) = found(results, "prefill_stalls")
        assert stalls["stall_ms"] == pytest.approx(10 + 0.02 * budget, abs=1)
        assert "--max-num-batched-tokens" in stalls["remedy"]


def test_a_long_round_is_sampled_evenly_and_keeps_every_freeze(monkeypatch):
    requests = open_loop(SERVER, [(2048, 64)] * 600, 5)
    requests = paused(requests, chunk_times(requests[-1])[-2] + 1)
    whole = Timeline(Chunks(requests))
    monkeypatch.setattr(chunks, "_MOST_SAMPLED_CHUNKS", 10_000)
    sample = Chunks(requests)
    assert len(sample.gaps()[0]) <= 10_000 and len(Timeline(sample).freezes) == 1
    assert Timeline(sample).stall_share == pytest.approx(whole.stall_share, abs=0.02)


@pytest.mark.parametrize(("slots", "caps"), [(2, [2]), (7, [7]), (8, [])])
def test_the_cap_in_force_is_found_whatever_the_command_says(tmp_path, slots, caps):
    requests = closed_loop(replace(SERVER, slots=slots), SHORT, 8)
    results = one_round(tmp_path, requests, "vllm serve m --max-num-seqs 16")
    assert [(own["cap"], own["stated"]) for own in found(results, "running_cap")] == [
        (cap, 16) for cap in caps
    ]


def test_streams_that_level_off_behind_prefills_show_no_cap():
    requests = closed_loop(replace(SERVER, budget=512), [(8192, 64)] * 64, 32)
    assert Timeline(Chunks(requests)).running_cap is None


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_pause_is_a_freeze_unless_the_client_paused_too(tmp_path, concurrency):
    requests = paused(closed_loop(SERVER, SHORT, concurrency), 400_000)
    (freeze,) = found(one_round(tmp_path / "server", requests), "freeze")
    assert freeze["longest_ms"] == pytest.approx(310, abs=2) and not freeze["busy_host"]
    assert not codes(one_round(tmp_path / "host", requests, pauses_us=[(390_000, 720_000)])) & CODES
    busy = {"host_steal_percent": 20}
    assert found(one_round(tmp_path / "busy", requests, metrics=busy), "freeze")[0]["busy_host"]
    preempted = codes(one_round(tmp_path / "preempted", requests, metrics={"preemptions": 2}))
    assert preempted & {"freeze", "full_cache"} == {"full_cache"}


def test_chunks_that_the_client_read_late_show_no_freeze():
    requests = paused(closed_loop(SERVER, SHORT, 8), 400_000)
    for request in requests:
        request.lags_us = {chunk: gap for chunk, gap in enumerate(request.gaps_us) if gap > 300_000}
    assert not Timeline(Chunks(requests)).freezes.size


def test_an_idle_server_and_tokens_without_chunks_are_no_freeze():
    assert not Timeline(Chunks(open_loop(SERVER, SHORT, 0.2))).freezes.size
    first, *others = closed_loop(SERVER, SHORT, 1)
    first.gaps_us[10:50] = [sum(first.gaps_us[10:50])]
    assert not Timeline(Chunks([first, *others])).freezes.size


@pytest.mark.parametrize("gaps", [[], [5], [0, 0], [5, 0, 0]])
def test_a_round_with_next_to_nothing(tmp_path, gaps):
    write(tmp_path / timings.MEASURED, [timings.Request(0, 0, 5, 0, gaps_us=gaps, output_tokens=len(gaps))])
    assert not diagnosis_metrics(tmp_path / timings.MEASURED).get("freezes")


@pytest.mark.parametrize(("light", "drafts", "cases"), [(1, 1, ["short-c8"]), (2, 1, []), (1, 2, [])])
def test_chunks_are_merged_only_if_they_grew_with_the_load(tmp_path, light, drafts, cases):
    study = Recorder(tmp_path, deployment("a", [case(concurrency=c, rounds=1) for c in (1, 8)]))
    for concurrency, tokens, accepted in (1, light, 1), (8, 2, drafts):
        requests = [
            with_fields(one, output_tokens=64 * tokens) for one in closed_loop(SERVER, SHORT, concurrency)
        ]
        store(study, f"short-c{concurrency}", requests, metrics={"spec_acceptance_length": accepted})
    assert [own["case"] for own in found(study.results, "merged_chunks")] == cases


def test_a_freeze_that_sets_a_percentile_is_named_in_place_of_more_starts(tmp_path):
    study = Recorder(tmp_path, *(deployment(name, [case(concurrency=8, starts=3)]) for name in "ab"))
    for number, pause_us in enumerate([200_000, 400_000, 1_600_000], 1):
        requests = closed_loop(SERVER.slowed(1 + number / 100), SHORT, 8)
        store(study, "short-c8", requests, number)
        store(study, "short-c8", paused(requests, requests[8].start_us + 100, pause_us), number, on="b")
    (freeze,) = found(study.results, "freeze")
    assert (freeze["deployment"], freeze["rounds"], freeze["round"]) == ("b", 3, 3)
    assert freeze["sets"]["ttft"][0] > 400 > 35 > freeze["sets"]["ttft"][1]
    assert "unresolved; a freeze sets it on b |" in section(study.results, "performance", "comparisons")


@pytest.mark.parametrize(("ready_s", "warmup_s", "extras"), [(0.3, 0, []), (2.03, 0, [2]), (0.1, 3, [3])])
def test_the_extra_time_of_a_first_request(tmp_path, ready_s, warmup_s, extras):
    study, requests = Recorder(tmp_path, deployment("a", [case(rounds=1)])), closed_loop(SERVER, SHORT, 8)
    study.start("a", first_token_s=ready_s)
    store(study, "short-c1", requests)
    write(
        study.slot("a", "short-c1", 1).folder(1) / "warmup1.jsonl.gz",
        paused(requests[:8], 10, warmup_s * 1e6),
    )
    assert [round(own["seconds"], 1) for own in found(study.results, "slow_first_request")] == extras


def test_only_what_the_command_leaves_open_is_the_engines_choice(tmp_path):
    command = "vllm serve m --dtype auto --attention_backend=TRITON_ATTN"
    study = Recorder(tmp_path, deployment("a", [case(rounds=1)], settings={"command": command}))
    chosen = {"--dtype": "bfloat16", "--attention-backend": "TRITON_ATTN", "--moe-backend": "MARLIN"}
    study.start("a", log_facts={"server": LogFacts(chosen=chosen)})
    assert found(study.results, "engine_choices")[0]["chosen"] == ["--dtype bfloat16", "--moe-backend MARLIN"]


def test_a_real_study_has_a_freeze_merged_chunks_and_stalls_each_with_a_timeline():
    study, shown = load(H200_STUDY), []
    own = study.findings[study.findings["code"].isin(CODES)]
    assert set(own[["code", "deployment", "case"]].itertuples(index=False, name=None)) == {
        ("freeze", "sglang", "short-c128"),
        ("merged_chunks", "vllm", "short-c128"),
        ("prefill_stalls", "vllm", "long-c8"),
        ("prefill_stalls", "sglang", "long-c8"),
    }
    Page(study, shown.append).show("timelines", study.findings)
    assert [chart.name for chart in shown[:-1]] == [
        "timeline-freeze",
        "timeline-merged-chunks",
        "timeline-prefill-stalls",
    ]


def test_vllm_on_an_h200_has_no_freeze_and_meets_its_64_slots_under_overload(shared_data):
    paths = (shared_data / "results/h200_3b").glob("*.jsonl.gz")
    timelines = {path.name.split(".")[0]: Timeline.read(path) for path in paths}
    caps = {name: own.running_cap for name, own in timelines.items() if own.running_cap}
    assert caps == {"open-r36": 64, "open-r42": 64, "open-r48": 64}
    assert not any(own.freezes.size or own.decodes_during_prefill is False for own in timelines.values())
