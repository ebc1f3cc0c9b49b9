"""Settings, staleness, users' own checks, retests, gates and agreement."""

import pytest
from checks.checks_server import media_of, text_of

from dayzero.analysis.check_results import with_agreement
from dayzero.checks.run import prepare_groups
from dayzero.errors import DayzeroError
from dayzero.media import pictures
from dayzero.records.checks import CheckResult
from dayzero.rules.check_gates import unmet
from dayzero.study.checks import Checking, require_all_used

OWN = {"prompt": "这是什么颜色", "media": "a.png", "expect": "green"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"checks": ["txet"]}, "did you mean text"),
        ({"gates": ["text.streem"]}, "did you mean text.stream"),
        ({"gates": ["tools"]}, "tools is never run"),
        ({"checks": "accuracy", "gates": "accuracy"}, "cannot fail without"),
        ({"checks": "agreement", "gates": "agreement"}, "only after every deployment"),
        ({"recall": {"tiers": "4k", "reserve": "4k"}}, "lower reserve"),
        ({"recall": {"tiers": "huge"}}, "not a count"),
        ({"recall": {"depths": [0.5, "50%"]}}, "listed twice"),
        ({"recall": {"seeds": [1, 1]}}, "listed twice"),
        ({"recall": {"depht": 1}}, "did you mean depths"),
        ({"reasoning": {"prompt": "Why?"}}, "prompt and expect together"),
        ({"custom_checks": {"a": {"prompt": "x"}}}, "expect: missing"),
        ({"custom_checks": {"a": OWN | {"expect": " "}}}, "expected some text"),
        ({"custom_checks": {"a": OWN | {"expect": {"excludes": "x"}}}}, "what a right answer is"),
        ({"custom_checks": {"a": OWN | {"expect": {"matches": ".*"}}}}, "even an empty answer"),
        ({"custom_checks": {"a": OWN | {"expect": {"matches": "("}}}}, "no regular expression"),
        ({"custom_checks": {"a": OWN | {"media": "notes.txt"}}}, "no image or video"),
        ({"custom_checks": {"stream": OWN | {"group": "text"}}}, "named stream"),
        (
            {"retests": {"again": {"of": "images.plain_color", "prompt": "x"}}},
            "did you mean images.plain_colour",
        ),
        ({"retests": {"arithmetic": {"of": "text.arithmetic", "prompt": "x"}}}, "named arithmetic"),
        ({"retests": {"again": {"of": "errors.disconnect", "prompt": "x"}}}, "no prompt to change"),
        ({"retests": {"again": {"of": "recall", "prompt": "x", "expect": 1}}}, "remove expect"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(study_with, keys, message):
    with pytest.raises(DayzeroError, match=message):
        study_with(**{"checks": ["text"], **keys})


def test_a_check_that_no_deployment_runs_is_refused():
    idle = Checking(checks="text", custom_checks={"a": OWN})
    require_all_used([idle, Checking(checks="custom", custom_checks={"a": OWN})])
    with pytest.raises(ValueError, match="add custom to checks"):
        require_all_used([idle])


def test_an_edit_makes_only_its_own_group_stale(study_with, tmp_path):
    base = {"checks": ["text", "recall", "custom", "agreement", "accuracy"], "custom_checks": {"a": OWN}}
    base["accuracy"] = {"task_folder": "tasks"}
    (tmp_path / "tasks").mkdir()
    before = study_with(**base).deployments["d"].check_groups()

    def stale(**edit):
        after = study_with(**base | edit).deployments["d"].check_groups()
        return {job for job in after if after[job] != before.get(job)}

    assert stale(gates="text", recall={"control": True}) == set()
    assert stale(recall={"seeds": 2}) == {"recall"}
    assert stale(custom_checks={"a": OWN | {"expect": "red"}}) == {"custom"}
    assert stale(check_sampling={"temperature": 1}) == {"text", "recall", "custom"}
    assert stale(retests={"again": {"of": "text.arithmetic", "prompt": "38+47"}}) == {"text+retests"}
    (tmp_path / "a.png").write_bytes(b"new")
    (tmp_path / "tasks" / "t.yaml").write_text("task: t")
    assert stale() == {"custom", "accuracy"}


def test_a_users_check_sends_its_messages_and_media(run, server, tmp_path):
    (tmp_path / "a.png").write_bytes(image := pictures.png(pictures.plain("green")))
    messages = [{"role": "system", "content": "Отвечай кратко."}, {"role": "user", "content": "Цвет?"}]
    written = {"颜色": OWN, "цвет": {"messages": messages, "expect": "зелёный", "extra_body": {"top_k": 1}}}
    results = run("custom", custom_checks=written)
    assert {name: (result.status, result.fault) for name, result in results.items()} == {
        "颜色": ("pass", None),
        "цвет": ("fail", "answer"),
    }
    assert media_of(server.bodies[0]) == [("image_url", image)]
    assert (server.bodies[1]["messages"], server.bodies[1]["top_k"]) == (messages, 1)


def test_missing_media_is_found_before_the_server_starts(study_with, run):
    study = study_with(checks="custom", custom_checks={"a": OWN})
    with pytest.raises(DayzeroError, match=r"custom_checks.a.media: cannot read .*a.png"):
        prepare_groups(study, study.deployments["d"], print)
    assert run("custom", custom_checks={"a": OWN})["a"].status == "error"


def test_a_retest_that_passes_neither_replaces_the_original_nor_opens_its_gate(run, server, study_with):
    server.fault = lambda body, right: right.but(content="black") if "one word" in text_of(body) else right
    keys = {"retests": {"again": {"of": "images.plain_colour", "prompt": "主色是什么"}}}
    results = run("images", **keys) | run("images+retests", **keys)
    again = results["again"]
    assert results["plain_colour"].status == "fail"
    assert (again.group, again.status, again.retest_of) == ("images", "pass", "plain_colour")
    assert media_of(server.bodies[-1]) == media_of(server.bodies[4])
    gates = ["images", "images.plain_colour", "images.again", "images.chart"]
    assert [(note.code, note.values["gate"]) for note in unmet(gates, [*results.values()])] == [
        ("gate_failed", "images"),
        ("gate_failed", "images.plain_colour"),
    ]
    deployment = study_with(checks="images", gates=gates, **keys).deployments["d"]
    assert deployment.gate_groups() == list(deployment.check_groups()) == ["images", "images+retests"]


@pytest.mark.parametrize(
    ("statuses", "met"),
    [
        (["pass", "skipped"], True),
        ([], False),
        (["skipped"], False),
        (["pass", "error"], False),
        (["fail"], False),
    ],
)
def test_a_gate_needs_a_pass_and_no_failure(statuses, met):
    results = [
        CheckResult(group="recall", check=f"4K/seed{n}", status=outcome) for n, outcome in enumerate(statuses)
    ]
    results.append(CheckResult(group="text", check="4K", status="pass"))
    assert len(unmet(["recall", "recall.4K"], results)) == (0 if met else 2)


def test_agreement_says_where_greedy_outputs_diverge(run, server):
    def outputs(text, **settings):
        server.fault = lambda body, right: right.but(content=text)
        keys = {"agreement": {"prompts": {"p": "Go on."}, **settings}, "check_sampling": {"temperature": 1}}
        return list(run("agreement", **keys).values())

    rows = with_agreement(
        {
            "down": outputs(""),
            "first": outputs("The sky is blue."),
            "same": outputs("The sky is blue."),
            "other": outputs("The sky is green."),
            "shorter": outputs("The sky"),
            "lenient": outputs("The sky is green.", min_characters=11),
            "unlike": outputs("The", max_tokens=1),
        }
    )
    assert [row.status for [row] in rows.values()] == [
        "error",
        "skipped",
        "pass",
        "fail",
        "fail",
        "pass",
        "skipped",
    ]
    assert rows["other"][0].detail == (
        "diverges from first at character 12, after 'The sky is ': 'green.' here, 'blue.' there"
    )
    assert {body["temperature"] for body in server.bodies} == {0}
