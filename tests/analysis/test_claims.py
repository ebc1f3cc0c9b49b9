"""A claim names what else could explain it, and a doubtful figure wins nothing."""

import pytest
from analysis.report_text import codes, found, section
from analysis.synthetic_records import Recorder, case, deployment

from dayzero.analysis import load
from dayzero.importers.importing import import_results
from dayzero.records.layout import ResultsDir
from dayzero.records.notes import note
from dayzero.records.rounds import SloStep
from dayzero.records.starts import LogFacts, ProbeResult
from dayzero.rules.host import slowdown, was_disturbed

SPEEDS = {"a": (99, 100, 101), "b": (149, 150, 151)}
DRAFTS = {
    "spec_decode_accepted_tokens": 91,
    "spec_acceptance_rate": 0.91,
    "spec_acceptance_length": 2.82,
    "spec_acceptance_rate_at_1": 0.95,
    "spec_acceptance_rate_at_2": 0.87,
}
SIMULATED = {"command": "sglang serve --model-path $MODEL", "env": {"SGLANG_SIMULATE_ACC_LEN": "3"}}


def recorded(folder, plans=None, starts=None, metrics=None, rounds=None, several_starts=False, **manifest):
    """b is half as fast again as a. Each keyword gives further fields, by deployment."""
    plans, starts, metrics, rounds = (given or {} for given in (plans, starts, metrics, rounds))
    planned = (deployment(name, [case()], **plans.get(name, {})) for name in SPEEDS)
    recorder = Recorder(folder, *planned, **manifest)
    for name, speeds in SPEEDS.items():
        for number, speed in enumerate(speeds, 1):
            start = f"s{number if several_starts else 1}"
            if several_starts or number == 1:
                recorder.start(name, start, **starts.get(name, {}))
            own = {"output_throughput": speed, "p95_ttft_ms": 1e4 / speed} | metrics.get(name, {})
            recorder.round(name, "short-c1", number, own, start, **rounds.get(name, {}))
    return recorder


def gpus(model):
    return {"probes": [ProbeResult(name="gpus", status="pass", summary="", facts={"GPUs": model})]}


def test_the_report_shows_the_acceptance_of_drafts_by_position(tmp_path):
    study = load(recorded(tmp_path, metrics={"b": DRAFTS}).results)
    assert study.acceptance.values.tolist() == [["b", "short-c1", 1, 0.95], ["b", "short-c1", 2, 0.87]]
    text = section(study, "performance", "speculation")
    assert "2.82" in text and "91.0" in text
    assert not section(recorded(tmp_path / "plain").results, "performance", "speculation").strip()


def test_speculation_that_reports_no_drafts_is_a_caveat(tmp_path):
    settings = {"command": 'vllm serve $MODEL --speculative-config \'{"method": "ngram"}\''}
    study = load(recorded(tmp_path, plans={"b": {"settings": settings}}).results)
    assert {"speculation_on_random_words", "drafts_unreported"} <= codes(study)


@pytest.mark.parametrize(
    ("doubted", "verdicts"), [("b", ["better", "unresolved"]), ("a", ["better", "better"])]
)
def test_a_doubted_deployment_wins_nothing_by_it_and_can_still_lose(tmp_path, doubted, verdicts):
    doubt = note("overloaded", rate=5, growth_s=9, span_s=10)
    study = load(recorded(tmp_path, rounds={doubted: {"notes": [doubt]}}, several_starts=True).results)
    assert list(study.comparisons["verdict"]) == verdicts
    assert [values["deployment"] for values in found(study, "overloaded")] == [doubted]
    assert section(study, "summary", "matrix").count("‡ |") == 1


def test_an_unconfirmed_difference_comes_with_the_line_and_the_cost_of_confirming_it(tmp_path):
    [cost] = found(recorded(tmp_path).results, "not_confirmed")
    # Four starts of 65 s and four rounds of 10 s.
    assert (cost["starts"], cost["rounds"], cost["seconds"]) == (4, 4, 300)


def test_several_starts_confirm_unless_the_server_is_not_ours(tmp_path):
    ours = load(recorded(tmp_path / "ours", several_starts=True).results)
    assert ours.comparisons["confirmed"].all()
    assert "not_confirmed" not in codes(ours)
    url = {"b": {"settings": {"url": "http://127.0.0.1:1"}}}
    assert not load(recorded(tmp_path, url, several_starts=True).results).comparisons["confirmed"].any()


def test_the_margin_is_the_studys(tmp_path):
    assert set(load(recorded(tmp_path, margin=0.6).results).comparisons["verdict"]) == {"same"}


def test_two_identical_deployments_on_one_h200_have_no_winner(shared_data, tmp_path):
    results = ResultsDir(tmp_path / "results/h200")
    import_results([shared_data / "results/identical_vllm_h200.csv"], results)
    study = load(results)
    assert not study.comparisons["confirmed"].any()
    assert "**" not in section(study, "summary", "matrix").partition("\n|")[2]
    assert "not_confirmed" in codes(study) and "ahead" not in codes(study)


@pytest.mark.parametrize(
    ("brackets", "verdict"),
    [
        ({"a": (8, 12), "b": (10, 14)}, "unresolved"),
        ({"a": (8, 12), "b": (8, 12)}, "unresolved"),
        ({"a": (8, None), "b": (20, 22)}, "unresolved"),
        ({"a": (8, 9), "b": (20, None)}, "better"),
    ],
)
@pytest.mark.parametrize("released", [False, True])
def test_capacities_differ_only_where_their_brackets_are_apart(tmp_path, brackets, verdict, released):
    recorder = Recorder(tmp_path, *(deployment(name, [case("search", None, kind="slo")]) for name in "ab"))
    for name, (low, high) in brackets.items():
        steps = [SloStep(rate=rate, met=rate == low) for rate in (low, high) if rate]
        metrics = {"slo_max_rate": low} if released else {"slo_max_rate": low, "slo_upper_rate": high}
        for number in 1, 2, 3:
            recorder.round(name, "search", number, metrics, steps=steps)
    assert list(load(recorder.results).comparisons["verdict"]) == [verdict]


def test_the_method_says_how_prompts_were_sent_and_what_was_loosened(tmp_path):
    rounds = {name: {"prompts": "ids"} for name in "ab"}
    recorder = recorded(tmp_path, {"b": {"validity": {"max_cached": 1}}}, rounds=rounds)
    text = section(recorder.results, "environment", "method").replace("\\", "")
    assert "token ids" in text
    assert "max_cached: 1" in text


@pytest.mark.parametrize(
    ("differing", "code", "values"),
    [
        (
            {"starts": {"a": gpus("H100"), "b": gpus("H200")}},
            "unlike_conditions",
            {"hardware": ["H200"], "other_hardware": ["H100"]},
        ),
        ({"starts": {"b": {"host": "another"}}}, "unlike_conditions", {"what": "hosts"}),
        (
            {"metrics": {"a": {"host_calibration_ms": 15}, "b": {"host_calibration_ms": 10}}},
            "unlike_conditions",
            {"deployment": "a", "share": 0.5},
        ),
        (
            {"starts": {"a": {"log_facts": {"server": LogFacts(compile_s=45)}}}},
            "unlike_conditions",
            {"seconds": 45},
        ),
        (
            {"plans": {"b": {"validity": {"max_cached": 1}}}},
            "unlike_conditions",
            {"limits": ["max_cached: 1"]},
        ),
        ({"metrics": {"a": {"host_other_cpu_percent": 180}}}, "busy_host", {"other_cores": 1.8, "rounds": 3}),
        ({"metrics": {"a": {"host_steal_percent": 20}}}, "busy_host", {"stolen_percent": 20}),
        ({"metrics": {"b": DRAFTS}}, "speculation_on_random_words", {"deployment": "b", "accepted": 0.91}),
        ({"plans": {"b": {"settings": SIMULATED}}}, "faked", {"settings": ["SGLANG_SIMULATE_ACC_LEN"]}),
    ],
)
def test_what_else_differed_is_found_once(tmp_path, differing, code, values):
    [finding] = found(recorded(tmp_path, **differing).results, code)
    assert values.items() <= finding.items()


def test_like_circumstances_are_not_named(tmp_path):
    alike = {"starts": dict.fromkeys("ab", gpus("H100")), "plans": {"b": {"validity": {"max_cached": 0.1}}}}
    metrics = {"a": {"host_calibration_ms": 10.5}, "b": {"host_calibration_ms": 10}}
    assert "unlike_conditions" not in codes(recorded(tmp_path, metrics=metrics, **alike).results)


def test_a_calibration_that_flips_on_both_deployments_shows_no_slower_host():
    assert slowdown([1.45, 1.45, 1.0, 1.45], [1.0, 1.45, 1.0, 1.0]) is None
    assert slowdown([1.45], [1.0]) is None
    assert slowdown([1.45] * 4, [1.0] * 4) == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("other_percent", "cores", "disturbed"),
    [(60, 2, True), (40, 2, False), (60, None, True), (60, 384, False), (4000, 384, True)],
)
def test_other_load_is_held_against_the_size_of_the_host(other_percent, cores, disturbed):
    assert was_disturbed({"host_other_cpu_percent": other_percent, "host_cores": cores}) == disturbed


def test_failed_requests_stay_a_finding_after_a_rerun(tmp_path):
    recorder = Recorder(tmp_path, deployment("a", [case(rounds=1)]))
    recorder.round("a", "short-c1", 1, {"completed": 45, "failed": 15}, problems=["15 failed: HTTP 500"])
    recorder.round("a", "short-c1", 1, {"completed": 60, "failed": 0})
    assert [values["failed"] for values in found(recorder.results, "failed_requests")] == [15]


def test_a_familys_table_names_the_metric_whose_rounds_differ_most(tmp_path):
    recorder = Recorder(tmp_path, *(deployment(name, [case()]) for name in "abc"))
    recorder.rounds("a", "short-c1", output_throughput=[99, 100, 101], p95_ttft_ms=[8, 10, 11])
    recorder.rounds("b", "short-c1", output_throughput=[80, 100, 130], p95_ttft_ms=[0, 0, 0])
    recorder.rounds("c", "short-c1", output_throughput=[100])
    rows = [line.strip("| ") for line in section(recorder.results, "performance", "families").splitlines()]
    spreads = [row.rpartition(" | ")[2] for row in rows if row.startswith(("a |", "b |", "c |"))]
    assert spreads == ["30% (P95 TTFT)", "50% (Output throughput)", "–"]
