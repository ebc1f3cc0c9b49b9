"""What is recommended from made-up records, and what the report shows of it."""

import json
import math
import os
import subprocess

import pytest
from advice.advice_records import DEMAND, OVERLOADED, Bench, batching, metrics, study_text
from analysis.report_text import charts, codes, found, markdown
from analysis.synthetic_records import Recorder, case, deployment
from fidelity.toy_studies import SMALL, scores_of, store

from dayzero.cli.results import _update_presentation
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.tables import audit_tables
from dayzero.records.definitions import CURRENT
from dayzero.records.notes import note
from dayzero.report.answer import answer
from dayzero.report.build import write_tables
from dayzero.study.reader import read_study

RATES = "chat: {input_tokens: 128, output_tokens: 100, rate: [4, 8, 16], requests: 100}"


def opening(made):
    study = made.load()
    return answer(study, study.recommendation)


def test_the_confirmed_capacity_sizes_and_prices_the_fleet(bench):
    made = bench(goal=DEMAND, top="price: {gpu_hour: 2.5, currency: USD}", a="", b="", c="")
    for name, ladder_rate, rate in ("a", 30, 8), ("b", 20, 12), ("c", 20, 11.9):
        made.ladder(name, {1: 2, 8: ladder_rate}, cards=2)
        made.search(name, rate, 1.01 * rate, cards=2)
    stored = made.stored()
    assert "vllm serve $MODEL" in stored.pop("command")
    assert [entry["deployment"] for entry in stored.pop("rejected")] == ["a"]
    assert stored == {
        "status": "tied",
        "deployment": "b",
        "flags": {},
        "request_fields": {},
        "requests_per_second": 12,
        "latencies": {"p95_ttft_ms": 100, "p95_tpot_ms": 10},
        "replicas": 5,
        "gpus": 10,
        "cost_per_hour": 25,
        "cost_per_million_output_tokens": pytest.approx(25 / (50 * 100 * 0.0036)),
        "currency": "USD",
        "tied": ["c"],
        "undecided": [],
    }
    lead = made.load().recommendation.leads["a"]
    assert lead.confirmed
    assert 1.3 < lead.low < lead.ratio == pytest.approx(1.5) and 1.5 < lead.high < 1.7


def test_without_a_demand_the_best_load_is_priced(bench):
    made = bench(top="price: {gpu_hour: 2.5}", a="", b="")
    made.ladder("a", {1: 2, 8: 10}, cards=2)
    made.ladder("b", {1: 2, 8: 12}, cards=2, joules_per_output_token=0.72)
    stored, advice = made.stored(), made.load().recommendation
    assert (stored["status"], stored["deployment"], stored["replicas"]) == ("recommended", "b", None)
    lead, costs = advice.leads["a"], advice.best.costs
    assert 1.17 < lead.low < 1.2 < lead.high < 1.23
    assert (costs.gpu_hours, costs.kwh) == pytest.approx((2 / 4.32, 0.2), rel=0.005)
    assert costs.million_tokens == pytest.approx(5 / 4.32 * 100 / 228, rel=0.005)
    assert opening(made).tone == "good"


@pytest.mark.parametrize(("names", "status"), [("a", "recommended"), ("ab", "undecided")])
def test_a_ladder_gives_no_count_of_replicas(bench, names, status):
    made = bench(goal=DEMAND, **dict.fromkeys(names, ""))
    for name in names:
        made.ladder(name, {8: 47 if name == "a" else 20})
    stored = made.stored()
    assert (stored["status"], stored["replicas"], stored["cost_per_hour"]) == (status, None, None)
    assert "no_capacity" in {*codes(made.results), *made.questions()}
    assert opening(made).tone == "warn"


def test_the_cost_is_that_at_the_demand(bench):
    made = bench(goal="ttft_ms: 500, demand: 0.2", top="price: {gpu_hour: 2.5}", a="")
    made.search("a", 8, total_output_tokens=100 * 16)
    assert made.stored()["cost_per_million_output_tokens"] == pytest.approx(217, rel=0.001)


def test_one_price_for_replicas_of_two_sizes_decides_nothing(bench):
    made = bench(goal=DEMAND, top="price: {hour: 2.5}", small="", big="")
    made.search("small", 10)
    made.search("big", 20, cards=4)
    assert (made.stored()["deployment"], made.questions()) == (None, ["one_price_for_two_sizes"])


def test_a_goal_on_a_search_takes_its_limits(bench):
    search = "chat: {input_tokens: 128, output_tokens: 100, requests: 100, slo: {ttft_ms: 300}}"
    made = bench(goal="demand: 50", cases=search, a="")
    made.search("a", 10, case="chat")
    assert made.load().recommendation.goal.limits == {"ttft": 300}
    assert (made.stored()["latencies"], made.stored()["replicas"]) == ({"p95_ttft_ms": 100}, 6)


@pytest.mark.parametrize(
    ("goal", "prices", "best", "other"),
    [
        ("ttft_ms: 500", ("", ""), "big", "behind"),
        ("ttft_ms: 500, demand: 1000", ("", ""), "big", "behind"),
        ("ttft_ms: 500, demand: 5", ("", ""), "small", "needs more"),
        ("ttft_ms: 500", ("price: {hour: 40}", "price: {gpu_hour: 2}"), "small", "behind"),
        ("ttft_ms: 500", ("", "price: {gpu_hour: 0.01}"), "big", "behind"),
    ],
)
def test_a_rate_is_set_against_what_a_replica_takes(bench, goal, prices, best, other):
    made = bench(goal=goal, big=prices[0], small=prices[1])
    made.ladder("big", {8: 100}, cards=8)
    made.ladder("small", {8: 10})
    if "demand" in goal:
        made.search("big", 120, cards=8)
        made.search("small", 10)
    assert made.outcomes() == {"big": other, "small": other} | {best: "recommended"}


@pytest.mark.parametrize(("rate", "best"), [(10.2, "a"), (10.5, "b")])
def test_the_baseline_is_kept_unless_another_is_ahead_by_the_margin(bench, rate, best):
    made = bench(a="", b="")
    made.measure("a", "chat-c32", metrics(10))
    made.measure("b", "chat-c32", metrics(rate))
    assert made.load().recommendation.best.name == best


def test_twins_near_a_limit_are_tied_although_one_start_missed_it(bench):
    made = bench(b="", a="")
    for name, luck in ("b", (1, 1.01, 1.07)), ("a", (0.99, 1, 0.99)):
        for number, slowness in enumerate(luck, 1):
            start = made.started(name, f"s{number}")
            for load, rate, tpot in ("chat-c8", 1.8, 33), ("chat-c32", 6.5, 38.5):
                values = metrics(rate / slowness, tpot=tpot * slowness)
                made.round(name, load, number, values, start, definitions=CURRENT)
    assert made.stored()["status"] == "tied"


@pytest.mark.parametrize(("rate", "best"), [(10.6, None), (20, "b")])
def test_one_start_decides_only_beyond_the_luck_of_starts(bench, rate, best):
    made = bench(top="starts: 1", a="", b="")
    made.ladder("a", {8: 10})
    made.ladder("b", {8: rate})
    assert (made.stored()["deployment"], made.questions()) == (best, [] if best else ["measured_once"])
    assert all(question["seconds"] > 0 for question in made.stored()["undecided"])


def test_starts_that_differ_widely_decide_nothing(bench):
    made = bench(slow="", fast="")
    for name, rates in ("slow", (5, 10, 20)), ("fast", (8, 15, 40)):
        for number, rate in enumerate(rates, 1):
            start = made.started(name, f"s{number}")
            made.round(name, "chat-c1", number, metrics(rate), start, definitions=CURRENT)
    assert (made.stored()["status"], made.questions()) == ("undecided", ["more_starts"])
    [remedy] = found(made.load(), "undecided")
    assert remedy["rounds"] == remedy["starts"] > 3


def test_rates_that_load_neither_to_its_limit_decide_nothing(bench):
    made = bench(cases=RATES, a="", b="")
    for name, ttft in ("a", 100), ("b", 50):
        for rate in 4, 8, 16:
            made.measure(name, f"chat-r{rate}", metrics(rate, ttft))
    assert (made.stored()["status"], made.questions()) == ("undecided", ["no_load_missed"])


@pytest.mark.parametrize(
    ("source", "requests", "status"),
    [
        ("input_tokens: 8", 2, "undecided"),
        ("input_tokens: 8", 20, "recommended"),
        ("dataset: builtin", 20, "undecided"),
    ],
)
def test_only_distinct_requests_show_a_percentile(bench, source, requests, status):
    made = bench(cases=f"chat: {{{source}, output_tokens: 100, requests: {{1: {requests}}}}}", a="")
    made.measure("a", "chat-c1", metrics(4, completed=requests))
    assert made.stored()["status"] == status
    assert made.questions() == (["too_few_requests"] if status == "undecided" else [])


@pytest.mark.parametrize(
    ("load", "slow", "fast", "named"),
    [
        # Both keep up, and the arrivals in their windows decide what they complete.
        ("rate: 4, requests: 12", 3.7, [(3.2, 50)] * 3, False),
        ("requests: {4: 12}", 4, [(6, 50), (6, 900), (6, 50)], False),
        ("requests: {4: 12}", 4, [(6, 50)] * 3, True),
    ],
    ids=["arrivals", "one slow reply", "clear lead"],
)
def test_a_dozen_requests_name_only_a_leader_that_is_shown_to_be_ahead(bench, load, slow, fast, named):
    made = bench(cases=f"chat: {{input_tokens: 128, output_tokens: 100, {load}}}", slow="", fast="")
    [planned] = made.plans["slow"].cases
    made.measure("slow", planned.name, metrics(slow, completed=12))
    for number, (rate, ttft) in enumerate(fast, 1):
        start = made.started("fast", f"s{number}")
        made.round(
            "fast", planned.name, number, metrics(rate, ttft, completed=12), start, definitions=CURRENT
        )
    assert "too_few_requests" in made.questions()
    assert made.outcomes()["slow"] == ("behind" if named else "undecided")
    assert opening(made).text.partition(" has the best figures")[0] == ("fast" if named else "")


def test_every_limit_has_a_chart(bench):
    made = bench(a="")
    made.ladder("a", {1: 2, 8: 10})
    drawn = [chart.figure.axes[0].lines for chart in charts(made.results, ["summary"], ["recommendation"])]
    limits = [line.get_ydata()[0] for lines in drawn for line in lines if line.get_label() == "limit"]
    assert limits == [500, 40]


def test_a_load_with_a_failed_round_does_not_count(bench):
    made = bench(a="")
    made.measure("a", "chat-c1", metrics(2))
    made.round("a", "chat-c8", 1, metrics(10))
    made.round("a", "chat-c8", 2, valid=False, notes=[note("server_died", said="it died")])
    assert made.stored()["requests_per_second"] == pytest.approx(2, rel=0.01)
    assert opening(made).tone == "warn"


def test_when_none_meets_the_goal_the_nearest_is_named(bench):
    made = bench(far="", near="", faked="flags: {--load-format: dummy}")
    for name, tpot in {"far": 80, "near": 44, "faked": 41}.items():
        made.ladder(name, {1: 2, 8: 10}, tpot=tpot)
    found = made.stored()
    assert [entry["deployment"] for entry in found.pop("rejected")] == ["far", "near", "faked"]
    assert found.pop("status") == "none"
    assert not any(found.values())
    assert "44 ms, 10% over" in markdown(made.results, ["summary"], ["opening", "recommendation"])


def test_an_overloaded_rate_is_not_kept_and_equal_rates_are_tied(bench):
    made = bench(cases=RATES, slow="", fast="", alike="")
    for name, highest, ttft in ("slow", 5, 100), ("fast", 10, 100), ("alike", 12, 200):
        for rate in 4, 8, 16:
            doubts = OVERLOADED if rate > highest else []
            made.measure(name, f"chat-r{rate}", metrics(min(rate * 0.98, highest), ttft), notes=doubts)
    assert made.outcomes() == {"slow": "behind", "fast": "recommended", "alike": "tied"}
    assert made.stored()["requests_per_second"] == 8
    gain = made.load().recommendation.leads["slow"]
    assert (gain.ratio, gain.low, gain.high) == pytest.approx((2, 1, 4), rel=1e-3)


def test_a_gain_rests_on_the_completed_rate_where_the_offered_one_is_not_proved(bench):
    made = bench(cases=RATES, slow="", fast="")
    for name, kept, completed in ("slow", 4, 4), ("fast", 8, 6):
        for rate in 4, 8, 16:
            doubts = OVERLOADED if rate > kept else []
            made.measure(name, f"chat-r{rate}", metrics(min(rate, completed)), noise=0, notes=doubts)
    assert made.stored()["requests_per_second"] == 6
    assert made.load().recommendation.leads["slow"].ratio == pytest.approx(6 / 4)


@pytest.mark.parametrize(
    ("keys", "gpus", "cost"),
    [
        ("price: {gpu_hour: 2}", 0, None),
        ("price: {hour: 3.6}", 0, 1),
        ("price: {gpu_hour: 1.8}, devices: [0, 1]", 10, 1),
        ("price: {gpu_hour: 3.6}, command: null, url: 'http://127.0.0.1:9', expect: {count: 1}", 5, 1),
        ("price: {gpu_hour: 3.6}, command: null, url: 'http://127.0.0.1:9'", None, None),
    ],
)
def test_without_telemetry_of_gpus(tmp_path, keys, gpus, cost):
    text = study_text(DEMAND, a=keys)
    if "url" in keys:
        text = text.replace("command: null, ", "").replace("command: '", "served_name: '")
    made = Bench(tmp_path, text)
    made.search("a", 12, cards=0)
    found = made.stored()
    assert (found["gpus"], found["cost_per_million_output_tokens"]) == (gpus, pytest.approx(cost))
    assert (found["command"] is None) == ("url" in keys)


def test_the_command_runs_as_pasted_and_holds_no_secret(tmp_path):
    keys = 'devices: [2, 3], env: {NOTE: "it\'s $(id) in $PORT", HF_TOKEN: swordfish1}'
    text = study_text(a=f"{keys}, flags: {{--api-key: swordfish2}}")
    made = Bench(tmp_path, text.replace("{repo: example/model, revision: abc}", "{path: my-$weights}"))
    made.ladder("a", {8: 10})
    command = made.stored()["command"]
    assert "swordfish" not in command
    script = f'vllm() {{ printf "%s\\n" "$@" "$CUDA_VISIBLE_DEVICES" "$NOTE" "$HF_TOKEN"; }}\n{command}'
    env = {"PATH": os.environ["PATH"], "HF_TOKEN": "mine"}
    printed = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == [
        *("serve", "my-$weights", "--host", "127.0.0.1", "--port", "8000", "--api-key", "[redacted]"),
        *("2,3", "it's $(id) in 8000", "mine"),
    ]


def test_a_sweep_is_recommended_from_its_finalists_and_shows_what_each_value_did(bench):
    made = bench(top="starts: 3", a="sweep: {--max-num-seqs: [64, 256], FAST: [0, 1, 2]}")
    speeds = {
        name: {None: 1, 64: 1, 256: 1.2}[plan.swept["--max-num-seqs"]] * (1.5 if plan.swept["FAST"] else 1)
        for name, plan in made.plans.items()
        if plan.swept["FAST"] != 2
    }
    for name in made.plans.keys() - speeds.keys():
        made.started(name, "screen", error="out of memory", ready_at=None)
    made.sweep(speeds)
    study, found = made.load(), made.stored()
    assert study.complete
    assert found["flags"] == {"--max-num-seqs": 256, "FAST": 1}
    assert study.recommendation.leads["a"].ratio == pytest.approx(1.8, rel=0.01)
    assert study.candidates["outcome"].value_counts().to_dict() == {
        "dropped": 2,
        "failed": 2,
        "behind": 2,
        "recommended": 1,
    }
    assert set(study.rounds["max-num-seqs"].dropna()) == {64, 256}
    effects = study.effects.set_index(["setting", "value", "against"])
    assert effects["output_throughput_ratio"].to_dict() == {
        ("--max-num-seqs", "256", "64"): pytest.approx(1.2, rel=0.01),
        ("FAST", "1", "0"): pytest.approx(1.5, rel=0.01),
        ("FAST", "2", "0"): pytest.approx(math.nan, nan_ok=True),
    }
    assert effects["failed"].to_list() == [1, 0, 2]

    chart, _ = charts(made.results, ["summary"], ["recommendation", "sweep"])
    lines = {line.get_label(): line for line in chart.figure.axes[0].lines}
    assert lines["recommended"].get_xdata()[0] == pytest.approx(found["requests_per_second"])


def test_a_screened_value_is_compared_with_the_recipes_screening_and_not_its_later_rounds(bench):
    made = bench(goal="ttft_ms: 5000", a="sweep: {A: [1]}")
    made.sweep({"a": 1, "a+a-1": 0.5})
    for concurrency in 1, 8, 32:  # the host has since become much slower
        made.measure("a", f"chat-c{concurrency}", batching(concurrency, 0.25))
    assert made.load().effects["output_throughput_ratio"].item() == pytest.approx(0.5)


@pytest.mark.parametrize(("other_cpu_percent", "attempts"), [(5, 1), (160, 2)])
def test_a_screening_round_on_a_busy_host_is_repeated_once(bench, other_cpu_percent, attempts):
    made = bench(goal="ttft_ms: 5000", a="sweep: {A: [1]}")
    made.sweep({"a": 1, "a+a-1": 0.5}, host_other_cpu_percent=other_cpu_percent)
    assert len(list(made.results.folder.glob("a+a-1/chat-c1/attempts/screening-*"))) == attempts
    assert ("screened_on_busy_host" in codes(made.results)) == (attempts == 2)


def test_screening_counts_the_stated_gpus_as_the_recommendation_does(bench):
    made = bench(
        goal="ttft_ms: 500",
        big="devices: [0, 1, 2, 3], sweep: {A: [1]}",
        small="devices: [0], sweep: {A: [1]}",
    )
    made.sweep({"big": 2, "big+a-1": 2, "small": 1, "small+a-1": 1.3}, cards_used=None)
    assert made.stored()["deployment"] == "small+a-1"


def test_an_overloaded_replay_is_reported_without_an_offered_rate(tmp_path):
    replay = case("chat", None, rounds=1, kind="trace", settings={"trace": {"path": "t.jsonl"}, "speed": 2})
    made = Recorder(tmp_path, deployment("a", [replay]))
    made.round("a", "chat", 1, metrics(5), notes=OVERLOADED)
    assert [values["case"] for values in found(made.results, "overloaded")] == ["chat"]


def test_candidates_beyond_the_budget_are_named_as_untried(bench):
    made = bench(goal="ttft_ms: 500, budget: 5m", a="sweep: {--max-num-seqs: [64, 256]}")
    made.sweep(dict.fromkeys(made.plans, 1))
    assert list(made.outcomes().values()) == ["recommended", "untried", "untried"]
    assert [len(values["names"]) for values in found(made.results, "candidates_untried")] == [2]
    assert opening(made).tone == "warn"


def test_a_new_demand_or_price_needs_only_a_report_and_an_audit_finds_a_forged_file(bench, tmp_path):
    made = bench(goal="ttft_ms: 300, demand: 100", a="")
    made.search("a", 2)
    file, path = tmp_path / "study.yaml", made.results.folder / "recommendation.json"
    file.write_text(study_text(goal="ttft_ms: 300, demand: 7", top="price: {hour: 0.72}", a=""))
    _update_presentation(read_study(file), made.results)
    write_tables(made.results)
    found = json.loads(path.read_text())
    assert (found["replicas"], found["cost_per_million_output_tokens"]) == (4, pytest.approx(8 / 7))

    for text, problems in (json.dumps(found), 0), (json.dumps(found | {"gpus": 3}), 1), ("[]", 1):
        path.write_text(text)
        audit_tables(made.results, audit := Audit(), required=True)
        assert len(audit.problems) == problems

    _update_presentation(read_study(file, {"goal": None}), made.results)
    write_tables(made.results)
    assert not path.exists()


@pytest.mark.parametrize(("recipe_faults", "warns"), [((), False), (("refuses",), True)])
def test_agreeing_with_itself_is_no_comparison_with_the_recipe(tmp_path, monkeypatch, recipe_faults, warns):
    monkeypatch.chdir(tmp_path)
    made = Bench(tmp_path, study_text(top=f"checks: [fidelity]\nfidelity: {SMALL}", a="sweep: {B: [1]}"))
    made.sweep({"a": 1, "a+b-1": 2})
    store(made.study, **{"a": scores_of(*recipe_faults), "a+b-1": scores_of()})
    assert made.stored()["deployment"] == "a+b-1"
    assert ("answers_not_compared" in codes(made.results)) == warns
