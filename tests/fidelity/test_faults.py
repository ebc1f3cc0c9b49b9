"""Each planted fault fails its own check, and what a server cannot give never passes."""

import pytest
from fidelity.toy_studies import SMALL, scores_of, serving, tokenizer_file

from dayzero.checks.fidelity.scoring import score
from dayzero.checks.fidelity.texts import built_in_texts, read_texts
from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.errors import DayzeroError
from dayzero.records.manifest import PlannedFidelity
from dayzero.rules.check_gates import unmet
from dayzero.rules.fidelity import Reference, judge
from dayzero.study.fidelity import Fidelity

NUMERIC = ["reference", "long", "decode", "under_load", "cached"]
AMPLE = {"budget": 3600}


def verdicts(scores, reference=None, **limits):
    judged = judge(scores, Reference("ref", reference or scores_of()), PlannedFidelity(**limits))
    return {verdict.check: verdict for verdict in judged}


def not_passed(*arguments, **limits):
    return {
        check: verdict.status
        for check, verdict in verdicts(*arguments, **limits).items()
        if verdict.status != "pass"
    }


def opens_gate(scores, reference=None, gate="fidelity", **limits):
    return not unmet([gate], [verdict.result() for verdict in verdicts(scores, reference, **limits).values()])


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llama.cpp"])
def test_one_model_has_no_divergence_across_the_engines(engine):
    found = verdicts(scores_of(engine=engine))
    assert {verdict.status for verdict in found.values()} == {"pass"}
    assert [found[check].facts["mean_kl"] for check in NUMERIC] == [0] * 5
    assert found["reference"].facts["positions"] == 16


@pytest.mark.parametrize(
    ("fault", "engine", "checks"),
    [
        ("weights", "vllm", ["reference", "long"]),
        ("deep", "sglang", ["long"]),
        ("decode", "vllm", ["decode"]),
        ("decode", "llama.cpp", ["decode"]),
        ("batch", "vllm", ["under_load"]),
        ("hit", "vllm", ["cached"]),
        ("hit", "sglang", ["cached"]),
        ("template", "vllm", ["template"]),
        ("accepts_drafts", "vllm", ["decode", "under_load", "cached"]),
        ("accepts_lookups", "vllm", ["decode"]),
    ],
)
def test_a_fault_fails_only_its_own_checks(fault, engine, checks):
    scores = scores_of(fault, engine=engine)
    assert not_passed(scores) == dict.fromkeys(checks, "fail")
    assert not opens_gate(scores)


@pytest.mark.parametrize("fault", ["batch", "hit", "decode"])
def test_a_references_own_fault_does_not_raise_the_floor_that_would_excuse_it(fault):
    assert list(not_passed(scores_of(fault), scores_of(fault)).values()) == ["fail"]


@pytest.mark.parametrize(
    ("fault", "checks", "status"),
    [
        ("no_cache", ["cached"], "skipped"),
        ("silent_cache", ["cached"], "skipped"),
        ("no_logprobs", NUMERIC, "skipped"),
        ("refuses", NUMERIC, "skipped"),
        ("logits", NUMERIC, "skipped"),
        ("nan", NUMERIC, "error"),
        ("breaks", NUMERIC, "error"),
        ("truncates", NUMERIC, "error"),
    ],
)
def test_what_a_server_cannot_give_does_not_pass(fault, checks, status):
    assert not_passed(scores_of(fault)) == dict.fromkeys(checks, status)
    assert opens_gate(scores_of(fault)) == ("reference" not in checks)
    assert not opens_gate(scores_of(fault), gate=f"fidelity.{checks[0]}")


def test_a_cache_that_cannot_be_made_cold_is_not_compared_with_itself():
    with serving("unsalted", "hit") as server:
        endpoint = Endpoint(server.url, "vllm", "toy", tokenizer=tokenizer_file())
        _, second = (score(endpoint, built_in_texts()[:5], Fidelity(**SMALL), 120) for _ in range(2))
    assert verdicts(second)["cached"].status == "skipped"


def test_an_unknown_engine_has_only_its_template_checked():
    assert not_passed(scores_of(engine="openai")) == dict.fromkeys(NUMERIC, "skipped")


def test_agreeing_with_itself_opens_no_gate_when_the_reference_gave_nothing():
    assert not_passed(scores_of(), scores_of("refuses")) == {"reference": "skipped", "long": "skipped"}
    assert not opens_gate(scores_of(), scores_of("refuses"))


def test_other_tokens_are_not_compared():
    assert not_passed(scores_of(seed=1)) == {"reference": "skipped", "long": "skipped"}


def test_vllm_scores_a_very_long_context_position_by_position():
    by_position, whole = (scores_of(engine=engine, long_tokens=2100) for engine in ("vllm", "sglang"))
    long = verdicts(by_position, whole)["long"]
    assert (long.status, long.facts["mean_kl"], long.facts["positions"]) == ("pass", 0, 8)


def test_a_short_context_skips_only_the_long_check():
    assert not_passed(scores_of(context=256)) == {"long": "skipped"}


def test_a_template_does_not_pass_by_the_chats_without_tools():
    template = verdicts(scores_of("no_tools"))["template"]
    assert (template.status, template.facts["chats"]) == ("skipped", 3)


def test_a_server_that_writes_the_default_of_strict_into_its_tools_has_the_same_template():
    scores = scores_of("adds_strict")
    assert scores.chats["tools"].prompt_tokens > scores_of().chats["tools"].prompt_tokens
    assert not_passed(scores) == {}


def test_a_check_fails_only_above_both_the_limit_and_the_multiple_of_the_floor():
    noisy = scores_of("rounding", **AMPLE)
    facts = verdicts(scores_of(**AMPLE), noisy)["reference"].facts
    assert 0.01 < facts["mean_kl_low"] < facts["mean_kl_high"] < 3 * facts["floor"]

    def code(*faults, **limits):
        return verdicts(scores_of(*faults, **AMPLE), noisy, **limits)["reference"].code

    assert code() == "within"
    assert code(floor_multiple=0) == "diverges"
    assert code(limit=0.1, floor_multiple=0) == "within"
    assert code("weights") == "diverges"
    assert code(limit=0.001) == "too_noisy"
    assert verdicts(noisy, limit=0.001)["cached"].code == "too_noisy"
    assert verdicts(noisy, limit=0.001, accept=0.05)["cached"].code == "within"


@pytest.mark.parametrize("seed", range(3))
def test_coarse_rounding_is_held_to_its_own_floor_and_not_to_the_references(seed):
    rounded, exact = (scores_of(*faults, seed=seed, **AMPLE) for faults in (["rounding"], []))
    assert verdicts(rounded, exact)["cached"].facts["mean_kl"] > 0.01
    assert list(not_passed(rounded, exact)) == ["reference", "long"]


def test_accepting_a_divergence_from_the_reference_excuses_no_other():
    assert verdicts(scores_of("weights"), accept=2)["reference"].code == "accepted"
    assert opens_gate(scores_of("weights"), accept=2)
    assert not_passed(scores_of("weights"), accept=0.05) == {"reference": "fail", "long": "fail"}
    assert not_passed(scores_of("hit"), accept=2) == {"cached": "fail"}


def test_an_interval_that_holds_the_limit_is_no_pass():
    mean = verdicts(scores_of("weights"))["reference"].facts["mean_kl"]
    for limit in 0.99 * mean, 1.01 * mean:
        assert verdicts(scores_of("weights"), limit=limit)["reference"].code == "unresolved"
        assert not opens_gate(scores_of("weights"), limit=limit)


def test_scores_of_release_0_2_are_judged_by_their_mean():
    series = scores_of().series
    earlier = scores_of().model_copy(update={"series": series | {"given_again": series["given"]}})
    mean = verdicts(scores_of("weights"))["reference"].facts["mean_kl"]
    judged = [verdicts(scores_of("weights"), earlier, limit=share * mean) for share in (0.99, 1.01)]
    assert [one["reference"].status for one in judged] == ["fail", "pass"]


def test_only_an_unresolved_check_gets_samples_past_the_budget():
    first = verdicts(scores_of("hit"))
    more = verdicts(scores_of("hit", limit=first["cached"].facts["mean_kl"]))
    assert more["cached"].facts["texts"] > first["cached"].facts["texts"]
    assert more["decode"].facts["positions"] == first["decode"].facts["positions"]


@pytest.mark.parametrize(
    ("context", "depth"), [(None, 320), (1000, 320), (2000, 960), (4000, 2240), (6000, 4800)]
)
def test_time_is_spent_on_contexts_as_long_as_the_server_holds(context, depth):
    sound, faulty = (scores_of(*own, engine="sglang", context=context, **AMPLE) for own in ([], ["deeper"]))
    long = verdicts(faulty, sound)["long"]
    assert depth < long.facts["depth"] < depth + 100
    assert long.status == ("fail" if depth > 320 else "pass")


def test_sides_with_different_budgets_are_compared_on_what_both_scored():
    more = scores_of(**AMPLE)
    assert verdicts(more, more)["reference"].facts["positions"] == 64
    for sides in (more, scores_of()), (scores_of(), more):
        assert verdicts(*sides)["reference"].facts["positions"] == 16


def test_a_server_that_breaks_only_in_a_longer_context_does_not_pass():
    assert not_passed(scores_of("breaks_deeper", context=2000, **AMPLE)) == {"long": "error"}


def test_a_server_that_stops_answering_is_asked_only_once():
    asked = []

    class Silent(Endpoint):
        def call(self, route, *_body, **_options):
            asked.append(route)
            raise Unreachable("no answer")

    scores = score(Silent("", "vllm"), built_in_texts(), Fidelity(), 1)
    assert len(asked) == 1
    assert {verdict.status for verdict in verdicts(scores).values()} == {"error"}


def test_texts_that_are_too_short_are_an_error():
    assert verdicts(scores_of(own_texts=("One.", "Two.")))["reference"].status == "error"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a b.txt", "One é\nline.\n\nTwo.\n".encode()),
        ("bom.md", "\ufeffOne é\r\nline.\r\n \r\n\r\nTwo.\r\n\r\nTwo.".encode()),
        ("wide.txt", "One é\nline.\n\nTwo.".encode("utf-16")),
        ("rows.JSONL", '\ufeff{"text": "One é\\nline."}\r\n\r\n"Two."\r\n'.encode()),
    ],
)
def test_the_users_texts_are_read_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_texts(tmp_path / name) == ["One é\nline.", "Two."]


def test_a_folder_has_one_text_in_each_file(tmp_path):
    for name, text in {"b.md": "Two.\n\nThree.", "a.txt": "One.", "._a.txt": "x", "c.png": "x"}.items():
        (tmp_path / name).write_text(text)
    assert read_texts(tmp_path) == ["One.", "Two.\n\nThree."]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("one.txt", b"Only one.", "fewer than two"),
        ("rows.jsonl", b'"One."\n{"body": "Two."}', "line 2"),
        ("latin.txt", "é\n\nè".encode("cp1252"), "UTF-8"),
        ("absent.txt", None, "cannot read"),
    ],
)
def test_bad_texts_are_refused_with_the_cause(tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DayzeroError, match=cause):
        read_texts(tmp_path / name)
