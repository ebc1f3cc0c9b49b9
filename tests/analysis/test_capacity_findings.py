import math

from analysis.report_text import codes, found, markdown, section
from analysis.synthetic_records import Recorder, case, deployment

from dayzero.analysis import load
from dayzero.records.notes import note
from dayzero.records.rounds import SloStep


def test_a_search_shows_its_bracket_and_every_outcome(tmp_path):
    search = case("search", None, rounds=1, kind="slo", settings={"slo": {"ttft_ms": 500}})
    study = Recorder(tmp_path, deployment("a", [search]))
    steps = [
        SloStep(rate=12, met=False, metrics={"p95_ttft_ms": 900}),
        SloStep(rate=9, met=False, unresolved=True, metrics={"p95_ttft_ms": 300}),
        SloStep(rate=9, met=True, metrics={"p95_ttft_ms": 310}),
    ]
    study.round("a", "search", 1, {"slo_max_rate": 9, "slo_upper_rate": 12}, steps=steps)
    assert found(study.results, "slo_capacity") == [
        {"deployment": "a", "case": "search", "rate": 9, "missed": 12, "shape": "128 tokens in, 128 out"}
    ]
    assert not codes(study.results) & {"no_rate_confirmed", "no_rate_missed", "short_search"}
    assert list(load(study.results).steps["outcome"]) == ["missed", "unresolved", "met"]
    assert "| unresolved" in section(study.results, "performance", "slo")


def upper_ends(study):
    frames = load(study.results)
    return frames.values(frames.matrix, ["slo_max_rate"])["upper"].tolist()


def test_an_unresolved_step_is_no_upper_bound_of_the_capacity(tmp_path):
    study = Recorder(tmp_path, deployment("a", [case("search", None, rounds=1, kind="slo")]))
    steps = [SloStep(rate=9, met=True), SloStep(rate=10, met=False, unresolved=True)]
    study.round("a", "search", 1, {"slo_max_rate": 9, "slo_upper_rate": None}, steps=steps)
    assert upper_ends(study) == [math.inf]


def test_the_finding_names_only_rates_that_were_tried(tmp_path):
    study = Recorder(tmp_path, deployment("a", [case("search", None, rounds=2, kind="slo")]))
    study.round("a", "search", 1, {"slo_max_rate": 9, "slo_upper_rate": 12})
    study.round("a", "search", 2, {"slo_max_rate": 8, "slo_upper_rate": 15})
    [values] = load(study.results).findings.query("code == 'slo_capacity'")["values"]
    assert (values["rate"], values["missed"]) == (8, 12)


def test_a_search_of_the_first_version_keeps_its_upper_bound_beside_a_new_search(tmp_path):
    study = Recorder(tmp_path, deployment("a", [case("search", None, rounds=2, kind="slo")]))
    steps = [SloStep(rate=9, met=True), SloStep(rate=12, met=False)]
    study.round("a", "search", 1, {"slo_max_rate": 9}, steps=steps)
    study.round("a", "search", 2, {"slo_max_rate": 9, "slo_upper_rate": 12}, steps=steps)
    assert upper_ends(study) == [12, 12]


def test_a_soak_that_was_run_again_keeps_its_failures(tmp_path):
    study = Recorder(tmp_path, deployment("a", [case("steady", None, rounds=1, kind="soak")]))
    study.round("a", "steady", 1, {"completed": 45, "failed": 15}, valid=False, problems=["15 of 60 failed"])
    study.round("a", "steady", 1, {"completed": 60, "failed": 0})
    assert [values["failed"] for values in found(study.results, "failed_requests")] == [15]


def test_only_an_overloaded_open_loop_is_named(tmp_path):
    cases = [case(name, None, rounds=1, kind="rate", rate=rate) for name, rate in (("calm", 5), ("rush", 40))]
    study = Recorder(tmp_path, deployment("a", cases))
    study.round("a", "calm", 1, {"request_throughput": 5})
    study.round(
        "a", "rush", 1, {"request_throughput": 10}, notes=[note("overloaded", rate=40, growth_s=9, span_s=10)]
    )
    assert [values["case"] for values in found(study.results, "overloaded")] == ["rush"]


def test_a_search_that_confirmed_no_rate_shows_no_rate(tmp_path):
    search = case("search", None, rounds=1, kind="slo", settings={"slo": {"ttft_ms": 500}})
    study = Recorder(tmp_path, deployment("a", [search]))
    study.round(
        "a", "search", 1, {"slo_max_rate": 0, "slo_upper_rate": 1}, steps=[SloStep(rate=1, met=False)]
    )
    assert codes(study.results) & {"no_rate_confirmed", "slo_capacity"} == {"no_rate_confirmed"}
    text = markdown(study.results, ["summary", "performance"])
    assert "| none confirmed |" in text and "0.00" not in text
