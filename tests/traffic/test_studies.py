"""One study with a private data set, sessions and a trace, measured by the real code on a scripted server."""

import gzip
import json
import shutil
import time
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from analysis import synthetic_records as made_up
from analysis.report_text import run_sections
from load import scripted_stream
from pandas.testing import assert_frame_equal
from publishing.test_planted_values import everything_in
from traffic.made_up_logs import ENDED, standard_payload

from dayzero.analysis import load
from dayzero.cli.plan import plan
from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.importers.importing import import_results
from dayzero.judging.slots import Slots
from dayzero.judging.usage import usage
from dayzero.load.measure import measure
from dayzero.pipeline.manifest import store_manifest
from dayzero.pipeline.tasks import work_of
from dayzero.provenance.traffic_files import case_for_round
from dayzero.publishing import site as sites
from dayzero.publishing.audit import audit_results
from dayzero.publishing.publish import scrub_records
from dayzero.records.layout import ResultsDir
from dayzero.records.starts import StartRecord
from dayzero.report.figures import Chart
from dayzero.report.files import csv_files
from dayzero.reproducing.published import PublishedStudy
from dayzero.serving.preparation import prepare_weights
from dayzero.study.reader import read_study

STUDY = """\
study: demo
rounds: 1
validity: {max_lag_ms: 60000}
cases:
  own: {dataset: data/prompts.jsonl, output_tokens: 4, requests: {1: 3}, warmups: 0}
  agent: {turns: 3, system_tokens: 32, input_tokens: {min: 8, max: 16}, output_tokens: 2, sessions: {1: 2}}
  replay: {trace: {path: trace.jsonl, time_unit: ms}, speed: [1, 2]}
deployments:
  main: {engine: openai, command: serve --port $PORT, context: 512}
"""
# Plain words, which the scrubber would let through in any other message.
PROMPTS = ["the merger closes tomorrow", "diagnosis of the patient", "salary of the manager"]
REPLY = " confidential"
TRACE = [(0, 32, [1, 2]), (5, 48, [1, 2, 3]), (8, 1600, [*range(10, 110)]), (10, 16, [4])]


def write_lines(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def trace_rows(rows):
    return [{"timestamp": t, "input_length": n, "output_length": 2, "hash_ids": ids} for t, n, ids in rows]


def answer(call):
    call.stream(
        [*[call.token(REPLY)] * call.tokens, call.token("", "length"), call.usage(0), b"data: [DONE]\n\n"]
    )


def quote(call):
    if not any(prompt in call.prompt for prompt in PROMPTS):
        answer(call)
    elif call.number % 2:
        call.reply(400, {"error": {"message": f"cannot serve {call.prompt}"}})
    else:
        call.stream([call.token(REPLY), scripted_stream.event(error={"message": f"{call.prompt}{REPLY}"})])


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("traffic")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAYZERO_CACHE", str(folder / "cache"))
        scripted_stream.store_punctual_times(patch)
        Path("study.yaml").write_text(STUDY)
        write_lines("data/prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
        write_lines("trace.jsonl", trace_rows(TRACE))
        study = read_study(Path("study.yaml"))
        store_manifest(study, STUDY, [])
        results, deployment = ResultsDir.of("demo"), study.deployments["main"]
        (planned,) = results.manifest().deployments
        start = StartRecord.begin("run", planned.server_key)
        for case, case_plan in zip(deployment.matrix, planned.cases, strict=True):
            for script in [quote, answer] if case.dataset else [answer]:
                slot, server = Slots(results, planned).round(case_plan, 1), scripted_stream.Server(script)
                opened, local = slot.begin("run", start.id), case_for_round(study, case, slot.pins)
                options = {"round": 1, "folder": slot.folder(opened.attempt), "validity": deployment.validity}
                record = measure(Endpoint(server.url, model="m"), local, **options)
                server.close()
                metrics, caveats = usage([], record)
                update = {"metrics": record.metrics | metrics, "notes": record.notes + caveats}
                slot.end(opened, record.model_copy(update=update))
        died = f"the server died: code 1\nThe end of server.log:\n  | got {PROMPTS[0]}"
        ended = start.model_copy(update={"ended_at": time.time(), "died": died})
        ended.write(results.start_dir("main", start.id) / "start.json")
    return folder


@pytest.fixture
def results(measured, tmp_path, monkeypatch):
    """A copy in the working folder."""
    monkeypatch.chdir(shutil.copytree(measured, tmp_path / "my study"))
    monkeypatch.setenv("DAYZERO_CACHE", str(tmp_path / "cache"))
    return ResultsDir.of("demo")


def not_done(text=STUDY):
    Path("study.yaml").write_text(text)
    return {task.subject for task in work_of(read_study(Path("study.yaml"))).wanted if task.state != "done"}


def test_a_changed_file_makes_only_its_own_rounds_stale(results):
    assert not_done() == set()
    write_lines("data/prompts.jsonl", [{"prompt": f"{prompt}!"} for prompt in PROMPTS])
    assert not_done() == {"own-c1"}
    write_lines("trace.jsonl", trace_rows([*TRACE[:3], (11, 16, [4])]))
    assert not_done() == {"own-c1", "replay-x1", "replay-x2"}


def test_a_moved_or_saved_again_or_absent_file_changes_nothing(results):
    Path("data/prompts.jsonl").unlink()
    assert not_done() == set()
    moved = STUDY.replace("data/prompts.jsonl", "{path: mine.csv, field: Frage}")
    assert not_done(moved) == {"own-c1"}
    Path("mine.csv").write_bytes(
        "\r\n".join(["Nr;Frage", *(f"1;{prompt}" for prompt in PROMPTS)]).encode("utf-16")
    )
    assert not_done(moved) == set()


@pytest.mark.parametrize(
    ("text", "added", "named"),
    [
        (STUDY, "{oops\n", "trace.jsonl, line 5"),
        (STUDY.replace("speed:", "requests: 9, speed:"), "", "has 4"),
    ],
    ids=["a bad line", "too few rows"],
)
def test_a_bad_file_fails_while_preparing(results, text, added, named):
    Path("trace.jsonl").write_text(Path("trace.jsonl").read_text() + added)
    assert not_done(text) == {"replay-x1", "replay-x2"}
    study = read_study(Path("study.yaml"))
    with pytest.raises(DayzeroError, match=named):
        prepare_weights(study, study.deployments["main"], print)


def test_plan_shows_what_a_trace_would_send(results, capsys):
    plan(Path("study.yaml"))
    shown = capsys.readouterr().out.partition("replay-x2")[2]
    assert all(figure in shown for figure in ["of 3 requests", "16 to 48", "33.33%", "1 of 4 requests"])


def test_no_prompt_or_reply_is_published_and_the_audit_passes(results, tmp_path):
    private = [word for prompt in PROMPTS for word in prompt.split() if len(word) > 3] + [REPLY.strip()]
    stored = str(everything_in(results.folder / "main"))
    assert all(word in stored for word in private)
    scrub_records(results, copy := ResultsDir(tmp_path / "site" / "demo"))
    published = str(everything_in(copy.folder))
    assert [word for word in [*private, "hash_ids"] if word in published] == []
    audit = audit_results(copy)
    assert (audit.problems, audit.checked["round"]) == ([], 4)


@pytest.mark.parametrize("metric", ["ideal_cached_ratio", "dropped", "p99_schedule_lag_ms"])
def test_the_audit_derives_a_replay_s_figures_again(results, metric):
    for path in (results.folder / "main/replay-x1").rglob("*.json"):
        if metric in (record := json.loads(path.read_text())):
            record[metric] += 1
            path.write_text(json.dumps(record))
    assert [metric in problem for problem in audit_results(results).wrong_metrics] == [True]


@pytest.mark.parametrize("prompts", [True, False])
def test_files_that_were_published_on_request_are_reproduced(results, tmp_path, prompts):
    site = tmp_path / "site"
    scrub_records(results, sites.site_results(site, "demo"), prompts=prompts)
    sites.seal_site(site, "demo")
    published = PublishedStudy(site, with_author_files=False)
    study = published.prepare(
        tmp_path / "again", {name: f"my-{name[-1]}" for name in published.withheld_values()}
    )
    assert len(published.absent_traffic()) == len(published.other_traffic(study)) == (0 if prompts else 2)


def test_the_report_shows_lengths_turns_and_hits(results):
    study = load(results)
    assert study.matrix["load"].tolist() == [1, 1, 1, 2]
    replay = study.requests("main", "replay-x1")
    assert replay[["input_tokens", "ideal_cached_tokens"]].to_numpy().tolist() == [[32, 0], [48, 32], [16, 0]]
    sessions = study.requests_of(study.matrix[study.matrix["multi_turn"]])
    assert sorted(set(sessions["turn"])) == [1, 2, 3]
    # No request misses more hits than one page of a cache holds.
    assert study.matrix["max_cached_shortfall"].max() <= 64
    assert {"hits_below_ideal", "requests_dropped"} & set(study.findings["code"]) == {"requests_dropped"}
    outputs = run_sections(study, "performance", ["lengths", "turns", "replay"])
    plt.close("all")
    drawn = {output.name.partition("-")[0] for output in outputs if isinstance(output, Chart)}
    assert drawn == {"turns"}
    tables = " ".join(output.name for output in outputs if getattr(output, "kind", "") == "table")
    assert all(word in tables for word in ("-lengths", "-first-turns", "hits-lag"))


def test_its_rounds_csv_is_imported_whole(results):
    Path("rounds.csv").write_text(csv_files(load(results))["rounds.csv"])
    copy = ResultsDir.of("copy")
    assert import_results([Path("rounds.csv")], copy).notes == []
    assert_frame_equal(load(copy).rounds, load(results).rounds, check_like=True)
    assert load(copy).matrix["family_title"].tolist() == load(results).matrix["family_title"].tolist()
    run_sections(load(copy), "performance", ["lengths", "turns", "replay"])
    plt.close("all")


@pytest.mark.parametrize(
    ("other", "dropped", "is_comparable"),
    [
        ({"settings": {"dataset": {"path": "moved.csv"}, "max_context": 9}}, 0, True),
        ({"pins": {"dataset": "sha256:b"}}, 0, False),
        ({}, 1, False),
        ({"settings": {"dataset": {"path": "a.jsonl"}, "output_tokens": {"min": 1, "max": 9}}}, 0, False),
    ],
)
def test_only_the_same_requests_are_compared(tmp_path, other, dropped, is_comparable):
    own = {"settings": {"dataset": {"path": "a.jsonl"}}, "pins": {"dataset": "sha256:a"}}
    cases = [made_up.case("own", 1, (None, None), **fields) for fields in (own, own | other)]
    recorder = made_up.Recorder(
        tmp_path, made_up.deployment("a", cases[:1]), made_up.deployment("b", cases[1:])
    )
    for name, count in ("a", 0), ("b", dropped):
        recorder.rounds(name, "own-c1", output_throughput=[10, 11, 12], dropped=[count] * 3)
    assert load(recorder.results).comparisons.empty != is_comparable


@pytest.mark.parametrize("name", ["gateway.json", "gateway.jsonl.gz"])
def test_a_log_is_published_only_on_request(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    content = json.dumps([standard_payload(*request) for request in ENDED]).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    trace = f"{{path: {name}, only_model: big-2, columns: {{session: customer-tier}}}}"
    text = (
        STUDY.partition("  own:")[0] + f"  prod: {{trace: {trace}}}\n" + STUDY[STUDY.index("deployments") :]
    )
    Path("study.yaml").write_text(text)
    store_manifest(read_study(Path("study.yaml")), text, [])
    published = {}
    for prompts in False, True:
        scrub_records(ResultsDir.of("demo"), copy := ResultsDir(Path(f"{prompts}/demo")), prompts=prompts)
        published[prompts] = str(everything_in(copy.folder))
    assert [word for word in ("clerk", "big-2", "customer-tier") if word in published[False]] == []
    assert "clerk" in published[True]
