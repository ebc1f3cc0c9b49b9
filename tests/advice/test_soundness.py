"""A deployment that is not sound cannot win. `fast` would, by its rate."""

import shutil

import pytest
from advice.advice_records import DEMAND, metrics
from analysis.report_text import markdown
from analysis.synthetic_records import check
from fidelity.toy_studies import SMALL, scores_of, store

from dayzero.records.manifest import PlannedFidelity
from dayzero.records.notes import note
from dayzero.rules.fidelity import Reference, judge

DATA_SET = "chat: {dataset: builtin, output_tokens: 256, requests: {8: 100}}"
FIDELITY = f"checks: [fidelity]\nfidelity: {SMALL}"


def race(made, fast=None, **fields):
    for name in made.plans:
        if name == "fast":
            made.measure(name, "chat-c8", metrics(30) | (fast or {}), **fields)
        else:
            made.measure(name, "chat-c8", metrics(10, dropped=0))
    return made


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ("env: {SGLANG_SIMULATE_ACC_LEN: 3}", "faked"),
        ("flags: {--load-format: dummy}", "faked"),
        ("flags: {--speculative-config: {synthetic_acceptance_length: 3}}", "faked"),
        ("cases: {chat: {input_tokens: 8, output_tokens: 100, requests: {8: 100}}}", "other workload"),
        ("env: {SGLANG_SIMULATE_ACC_LEN: -1}", "recommended"),
    ],
)
def test_its_settings(bench, keys, outcome):
    made = race(bench(a="", fast=keys))
    assert made.outcomes()["fast"] == outcome
    assert made.stored()["deployment"] == ("fast" if outcome == "recommended" else "a")


def test_checks_that_have_not_run_yet_leave_the_choice_open(bench):
    made = race(bench(top=FIDELITY, a="", fast=""))
    assert (made.stored()["deployment"], made.questions()) == (None, ["incomplete"])


@pytest.mark.parametrize("rounds_left", [1, 2])
def test_a_run_that_was_stopped_is_told_to_go_on_and_not_to_set_what_it_has(bench, rounds_left):
    made = bench(goal=DEMAND, a="", fast="")
    for name, rate in ("a", 10), ("fast", 13):
        made.ladder(name, {8: rate})
        made.search(name, rate)
    assert made.stored()["deployment"] == "fast"
    for number in range(rounds_left):
        shutil.rmtree(made.results.folder / f"fast/chat-capacity/attempts/round{3 - number}-1")
        (made.results.folder / f"fast/chat-capacity/round{3 - number}.json").unlink()
    assert (made.stored()["replicas"], made.questions()) == (None, ["incomplete"])
    # A start of 65 s, and four rounds of 10 s.
    assert made.stored()["undecided"][0]["seconds"] == pytest.approx(rounds_left * 105, rel=0.15)
    assert "not_confirmed" not in set(made.load().findings["code"])


def test_a_search_is_not_said_to_have_only_the_least_requests_of_a_step(bench):
    made = bench(goal=DEMAND, a="")
    made.search("a", 10)
    assert "few_requests" not in set(made.load().findings["code"])


def test_output_that_looks_broken(bench):
    made = race(bench(a="", fast=""), notes=[note("repeated_output", count=9, total=9, said="!")])
    assert (made.flaws(), made.stored()["deployment"]) == ({"fast": "broken_output"}, "a")


@pytest.mark.parametrize(
    ("keys", "others_status", "flaws"),
    [
        ("", "pass", {"fast": "fails_checks"}),
        ("", "fail", {}),  # the model's fault, whoever serves it
        ("gates: [text]", "fail", {"fast": "failed_gate"}),
    ],
)
def test_a_check_that_another_passes(bench, keys, others_status, flaws):
    made = race(bench(top="checks: [text]", a="", fast=keys))
    made.checks("a", "text", check("text", "arithmetic", others_status))
    made.checks("fast", "text", check("text", "arithmetic", "fail", fault="answer"))
    assert (made.flaws(), made.stored()["deployment"]) == (flaws, "a" if flaws else "fast")


@pytest.mark.parametrize(("fault", "flaw"), [("weights", "diverges"), ("nan", "unscored")])
def test_probabilities_that_are_wrong(bench, fault, flaw):
    made = race(bench(top=FIDELITY, a="", fast="fidelity: {reference: a}"))
    store(made.study, a=scores_of(), fast=scores_of(fault))
    assert (made.flaws(), made.stored()["deployment"]) == ({"fast": flaw}, "a")


@pytest.mark.parametrize(("unresolved", "reference", "best"), [("fast", "a", None), ("a", "fast", "fast")])
def test_unresolved_fidelity_leaves_the_choice_open_only_if_it_is_the_leaders(
    bench, unresolved, reference, best
):
    kl = judge(scores_of("weights"), Reference("", scores_of()), PlannedFidelity())[0].facts["mean_kl"]
    keys = f"fidelity: {{reference: {reference}, limit: {kl}}}"
    made = race(bench(top=FIDELITY, a=keys, fast=keys))
    store(made.study, **{unresolved: scores_of("weights"), reference: scores_of()})
    assert (made.flaws(), made.stored()["deployment"]) == ({}, best)
    assert made.questions() == ([] if best else ["fidelity_unresolved"])


def test_one_that_an_unresolved_gate_kept_from_being_measured_is_not_ruled_out(bench):
    keys = "fidelity: {reference: a, limit: 0.3}"
    made = bench(top=f"{FIDELITY}\ngates: [fidelity]", a=keys, fast=keys)
    made.measure("a", "chat-c8", metrics(10))
    store(made.study, a=scores_of(), fast=scores_of("weights"))
    assert (made.flaws(), made.stored()["deployment"]) == ({}, None)
    assert made.questions() == ["fidelity_unresolved"]


@pytest.mark.parametrize(("keys", "best"), [("", None), ("fidelity: {reference: fast}", "fast")])
def test_the_first_deployment_is_right_only_if_the_study_says_so(bench, keys, best):
    made = race(bench(top=FIDELITY, fast="", b=keys, c=keys))
    store(made.study, fast=scores_of("weights"), b=scores_of(), c=scores_of())
    assert (made.stored()["deployment"], made.questions()) == (best, [] if best else ["reference_disputed"])


@pytest.mark.parametrize(("code", "best"), [("requests_failed", "a"), ("round_interrupted", "fast")])
def test_a_load_that_failed_before_its_retry(bench, code, best):
    made = bench(a="", fast="")
    said = {"failed": 3, "total": 100, "said": "out of memory"} if code == "requests_failed" else {}
    made.round("fast", "chat-c8", 1, metrics(30, failed=3), valid=False, notes=[note(code, **said)])
    assert race(made).stored()["deployment"] == best


def test_a_capacity_with_more_in_flight_than_once_failed(bench):
    made = bench(goal=DEMAND, a="", fast="")
    made.round("fast", "chat-c8", 1, valid=False, server_died=True, notes=[note("server_died", said="OOM")])
    race(made).search("a", 10)
    made.search("fast", 30, max_concurrent_requests=12)
    assert (made.flaws(), made.stored()["deployment"]) == ({"fast": "failed_under_load"}, "a")


@pytest.mark.parametrize(
    ("figures", "flaw"),
    [({"total_output_tokens": 2500}, "shorter_replies"), ({"dropped": 25}, "dropped_requests")],
)
def test_less_work(bench, figures, flaw):
    made = race(bench(cases=DATA_SET, fast="", a=""), figures)
    assert (made.flaws(), made.stored()["deployment"]) == ({"fast": flaw}, "a")


def test_the_context_that_makes_all_drop_requests(bench):
    made = bench(cases=DATA_SET, a="context: 32k", fast="context: 4k")
    for name, rate in ("a", 10), ("fast", 30):
        made.measure(name, "chat-c8", metrics(rate, dropped=25))
    assert (made.flaws(), made.stored()["deployment"]) == ({"fast": "dropped_requests"}, "a")


def test_a_request_field_that_wins_is_part_of_the_answer(bench):
    made = bench(cases=DATA_SET, a="", fast="extra_body: {enable_thinking: false}")
    stored = race(made, {"total_output_tokens": 2500}).stored()
    assert (stored["deployment"], stored["request_fields"]) == ("fast", {"enable_thinking": False})
    assert "thinking" in markdown(made.results, ["summary"], ["opening"])
