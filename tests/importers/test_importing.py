import csv
import io
import json
import statistics
import subprocess
import sys

import numpy as np
import pytest

from dayzero.analysis import load
from dayzero.errors import DayzeroError
from dayzero.importers import sources
from dayzero.importers.importing import import_results
from dayzero.importers.names import study_results
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest
from dayzero.report.files import summary_csv

ROUNDS = """\
engine,case,repeat,input_tokens,output_tokens,concurrency,completed,failed,output_throughput,p95_ttft_ms
vllm,short-c4,1,4096,128,4,16,0,1395.25,96.5
vllm,short-c4,2,4096,128,4,16,0,1370.5,93.125
vllm,short-c4,3,4096,128,4,16,0,1392.75,105.5
"""
RUN = {
    "backend": "vllm",
    "model_id": "org/model",
    "tokenizer_id": "org/model",
    "num_prompts": 3,
    "request_rate": "inf",
    "max_concurrency": 2,
    "duration": 2.0,
    "completed": 3,
    "failed": 0,
    "total_input_tokens": 96,
    "total_output_tokens": 9,
    "output_throughput": 4.5,
    "mean_ttft_ms": 200.0,
}
DETAILS = {"ttfts": [0.1, 0.2, 0.3], "itls": [[0.01, 0.03], [0.02, 0.04], [0.1]], "output_lens": [3, 3, 3]}


@pytest.fixture
def results(tmp_path):
    return ResultsDir(tmp_path / "results" / "old")


@pytest.fixture
def import_files(tmp_path, results):
    """Imports each of the given texts, bytes or JSON objects as a file."""

    def import_files(*contents, **options):
        files = [tmp_path / f"file{number}" for number in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            content = json.dumps(content) if isinstance(content, dict) else content
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return import_results(files, results, **options)

    return import_files


def medians(results):
    rows = csv.DictReader(io.StringIO(summary_csv(load(results))))
    return {(row["deployment"], row["case"], row["metric"]): float(row["median"]) for row in rows}


def rounds_by_case(results):
    return {f"{case.deployment}/{case.name}": len(case.accepted) for case in load(results).cases}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_every_cell_of_the_published_tables(shared_data, results):
    import_results([shared_data / "published/m31_rounds.csv"], results)
    ours, cells = medians(results), 0
    for table in "comparison", "vllm_c8", "vllm_short":
        for row in csv.DictReader((shared_data / f"published/m31_table_{table}.csv").open()):
            case = row.pop("case")
            for column, published in row.items():
                engine, _, metric = column.partition("_")
                if metric == "tok_s":
                    value = ours[engine, case, "output_throughput"]
                elif metric.endswith("_s"):
                    value = ours[engine, case, metric.removesuffix("_s") + "_ms"] / 1000
                else:
                    value = ours[engine, case, metric]
                assert f"{value:.{len(published.partition('.')[2])}f}" == published, (table, case, column)
                cells += 1
    assert cells == 19 * 4 + 5 * 4 + 5 * 4


def test_real_result_files(shared_data, results):
    imported = import_results(sorted((shared_data / "results").glob("*.json*")), results)
    assert imported.added == 12
    assert all("passed over the fields" in note for note in imported.notes)
    study = load(results)
    assert study.complete and study.manifest.imported
    assert [len(case.accepted) for case in study.cases] == [1] * 12
    by_file = {case.accepted[0].imported_from: case for case in study.cases}

    assert "p95_ttft_ms" not in by_file["vllm_2025-04_summary.json"].stats
    detailed = json.loads((shared_data / "results/vllm_2026_detailed.json").read_text())
    stats = by_file["vllm_2026_detailed.json"].stats
    assert stats["p95_ttft_ms"].median == pytest.approx(np.percentile(detailed["ttfts"], 95) * 1000)
    assert stats["p99_tpot_ms"].median == detailed["p99_tpot_ms"]
    assert stats["median_tpot_ms"].median < stats["p95_tpot_ms"].median < stats["p99_tpot_ms"].median
    sglang = by_file["sglang_2025-12_serverinfo.jsonl"]
    assert (sglang.name, sglang.plan.concurrency) == ("agg_n100_in128_out64_c8", 8)
    assert sglang.stats["mean_e2el_ms"].median == pytest.approx(224.3425)
    assert sglang.stats["total_token_throughput"].median == pytest.approx(3139.1549)
    assert "failed" not in sglang.stats
    assert "30000" not in json.dumps(
        next(deployment for deployment in study.deployments if sglang in deployment.cases).plan.settings
    )


def european(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "saved",
    [
        ROUNDS.replace("\n", "\r\n").encode("utf-8-sig"),
        ROUNDS.replace("\n", "\r"),
        ROUNDS.replace(",", "\t").encode("utf-16"),
        european(ROUNDS),
        "sep=;\n" + european(ROUNDS).replace(";13", ";1.3").replace("4096", "4.096"),
        ROUNDS.replace("1395.25", '"1,395.25"').replace("4096", '"4,096"'),
        "Day 0, all rounds,,\n,,,\n\n" + ROUNDS.replace("\n", "\n,,,\n\n"),
        ROUNDS.replace("engine,case", "Engine, CASE ").replace("p95_ttft_ms", "P95 TTFT (ms)"),
        ROUNDS.replace("vllm", "vLLM"),
        ROUNDS.replace("_ms", "_s").replace("96.5", "0.0965").replace("93.125", ".09").replace("105.5", ".1"),
        ROUNDS.replace("96.5", "96.5 ms"),
        ROUNDS + "Total,,6,12288,384,12,48,0,4158.5,295.125\n",
        ROUNDS + ROUNDS,
    ],
)
def test_a_csv_as_spreadsheets_save_it(import_files, results, saved):
    import_files(saved)
    assert rounds_by_case(results) == {"vllm/short-c4": 3}
    plan = load(results).cases[0].plan
    assert (plan.family, plan.input_tokens, plan.concurrency, plan.requests) == ("short", 4096, 4, 16)
    assert medians(results)["vllm", "short-c4", "output_throughput"] == 1392.75
    assert medians(results)["vllm", "short-c4", "p95_ttft_ms"] == 96.5


@pytest.mark.parametrize(("mark", "value"), [(".", 1.234), (",", 1234)])
def test_an_ambiguous_number_needs_the_option(import_files, results, mark, value):
    text = "engine;case;output_throughput\nvllm;a;1.234\n"
    with pytest.raises(DayzeroError, match=r"line 2: output_throughput is 1\.234.*--decimal"):
        import_files(text)
    import_files(text, decimal=mark)
    assert medians(results) == {("vllm", "a", "output_throughput"): value}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "neither JSON nor a CSV"),
        (ROUNDS.splitlines()[0], {}, "holds no runs"),
        (ROUNDS.replace("96.5", "96,5"), {}, "line 2: 11 cells under 10"),
        (ROUNDS.replace("96.5", "#DIV/0!"), {}, "line 2: p95_ttft_ms is '#DIV/0!'"),
        (ROUNDS.replace("96.5", "96.5 s"), {}, "line 2: p95_ttft_ms is '96.5 s'"),
        (ROUNDS.replace("96.5", "-96.5"), {}, "zero or more"),
        (ROUNDS.replace("96.5", "1e999"), {}, "finite"),
        (ROUNDS.replace("_ms", ""), {}, "has no unit"),
        (ROUNDS.replace("c4,2", "c4,1"), {}, "round 1 of this case has other figures"),
        (ROUNDS.replace("2,4096", "2,512"), {}, "differ from the other rounds"),
        (ROUNDS.replace("short-c4", "../../escape"), {}, "is a path"),
        (ROUNDS.replace("vllm", "/tmp/escape"), {}, "is a path"),
        (ROUNDS.replace("vllm", "manifest.json"), {}, "cannot name a folder"),
        (ROUNDS.replace("vllm", ""), {}, "pass --deployment"),
        (ROUNDS.replace("vllm", "sglang", 1), {"deployment": "one"}, "several deployments"),
        (ROUNDS.replace("short", "短").encode("gbk"), {}, "--encoding"),
        (b"PK\x03\x04\x14\x00\x9b", {}, "save it as CSV"),
        (json.dumps(RUN) + "\n" + json.dumps(RUN)[:50], {}, "line 2: not valid JSON"),
        ('{"a":' * 100_000, {}, "not a usable result"),
        ({"name": "something else"}, {}, "holds no metric"),
        (RUN | {"duration": "long"}, {}, "duration is 'long'"),
        (RUN | DETAILS | {"output_lens": [3]}, {}, "differ in length"),
        (RUN | {"model_id": "other"}, {"deployment": "vllm"}, "its model is other"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refused_import_changes_nothing(import_files, results, content, options, message):
    import_files(RUN)
    before = snapshot(results.folder.parent)
    with pytest.raises(DayzeroError, match=message):
        import_files(RUN | {"duration": 2.01}, content, **options)
    assert snapshot(results.folder.parent) == before


def test_a_refused_first_import_makes_no_folder(import_files, results):
    with pytest.raises(DayzeroError):
        import_files(ROUNDS.replace("vllm", ""))
    assert not results.folder.parent.exists()
    with pytest.raises(DayzeroError, match="cannot name a folder"):
        study_results("../elsewhere")


def test_the_command_writes_a_summary_and_a_report(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(RUN))
    subprocess.run(
        [sys.executable, "-m", "dayzero", "import", "run.json", "--study", "old"], cwd=tmp_path, check=True
    )
    assert "vllm,in32-out3-c2,output_throughput,4.5," in (tmp_path / "results/old/summary.csv").read_text()
    assert "unverified" in (tmp_path / "reports/old/index.html").read_text().lower()


def test_a_huge_file_is_refused_unread(tmp_path, results):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(sources.MAX_MIB * 2**30)
    with pytest.raises(DayzeroError, match="limit of 256 MiB"):
        import_results([tmp_path / "huge.json"], results)


def test_a_measured_study_is_left_alone(import_files, results):
    Manifest(study="old").write(results.manifest_file)
    before = snapshot(results.folder)
    with pytest.raises(DayzeroError, match="was not imported"):
        import_files(RUN)
    assert snapshot(results.folder) == before


def test_more_files_add_and_the_same_file_does_not(import_files, results):
    runs = [RUN | {"mean_ttft_ms": value} for value in (200, 100, 900)]
    import_files(runs[0])
    assert (import_files(*runs).added, import_files(*runs).added, import_files(*runs).known) == (2, 0, 3)
    import_files(RUN | {"max_concurrency": 3}, RUN | {"request_rate": 0.5, "max_concurrency": None})
    import_files(RUN, deployment="other")
    assert rounds_by_case(results) == {
        "vllm/in32-out3-c2": 3,
        "vllm/in32-out3-c3": 1,
        "vllm/in32-out3-r0.5": 1,
        "other/in32-out3-c2": 1,
    }
    assert medians(results)["vllm", "in32-out3-c2", "mean_ttft_ms"] == 200


def test_unlike_runs_never_share_a_median(import_files, results):
    bigger = {"num_prompts": 6, "completed": 6, "total_input_tokens": 192, "total_output_tokens": 18}
    import_files(RUN, RUN | {"model_id": "org/large"}, RUN | bigger, RUN | {"total_input_tokens": 99})
    assert rounds_by_case(results) == {
        "vllm/in32-out3-c2": 1,
        "vllm-large/in32-out3-c2": 1,
        "vllm/in32-out3-c2-n6": 1,
        "vllm/in33-out3-c2": 1,
    }


def test_rounds_of_random_lengths_share_a_case(import_files, results):
    import_files(RUN | {"total_input_tokens": 3001}, RUN | {"total_input_tokens": 3023})
    assert rounds_by_case(results) == {"vllm/in1000-out3-c2": 2}


@pytest.mark.parametrize(
    "load",
    [
        {"api": "chat"},
        {"api": "embeddings"},
        {"arrivals": "constant"},
        {"arrivals": "fixed_schedule"},
        {"total_output_tokens": 13},
    ],
    ids=str,
)
def test_repeats_of_any_load_share_a_case_of_their_own(import_files, results, load):
    runs = [RUN | load | {"mean_ttft_ms": value} for value in (200, 100, 900)]
    import_files(*runs[:2])
    assert import_files(*runs, RUN).known == 2
    assert list(rounds_by_case(results).values()) == [3, 1]


def test_equal_lines_without_round_numbers_are_separate_rounds(import_files, results):
    text = "engine,case,concurrency,output_throughput\nvllm,a,1,10\nvllm,a,1,10\nvllm,a,1,40\nvllm,a,2,7\n"
    import_files(text)
    import_files(text)
    assert rounds_by_case(results) == {"vllm/a-c1": 3, "vllm/a-c2": 1}


@pytest.mark.parametrize(
    "fault",
    [
        {"failed": 1, "completed": 2},
        {"failed": None, "completed": 2},
        {"failed": None, "num_prompts": None, "completed": 2, "errors": ["", "timed out", ""]},
    ],
)
def test_a_run_with_failed_requests_is_on_record_and_in_no_table(import_files, results, fault):
    totals = {"total_input_tokens": 64, "total_output_tokens": 6, "mean_ttft_ms": 1.0}
    notes = import_files(RUN, RUN | fault | totals).notes
    (case,) = load(results).cases
    assert [outcome.state for outcome in case.rounds.values()] == ["done", "failed"]
    assert case.stats["mean_ttft_ms"].min == 200
    assert "1 of its requests failed" in notes[0]


def test_percentiles_come_from_timings_or_not_at_all(import_files, results):
    import_files(RUN | DETAILS, deployment="detailed")
    import_files(RUN | {"mean_tpot_ms": 0.0}, deployment="summary")
    import_files(RUN | DETAILS | {"mean_ttft_ms": 500}, deployment="edited")
    detailed, summary, edited = load(results).cases
    assert detailed.stats["p95_ttft_ms"].median == pytest.approx(290)
    assert detailed.stats["mean_tpot_ms"].median == pytest.approx(statistics.mean([20, 30, 50]))
    assert [key for key in summary.stats if key.endswith("_ms")] == ["mean_ttft_ms"]
    assert "p95_ttft_ms" not in edited.stats
    assert edited.accepted[0].has("timings_disagree")
