"""Fidelity in a study: the reference, the order of a run, publishing, the audit and `compare`."""

import json
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from analysis.report_text import found
from fidelity.toy_studies import SMALL, scores_of, store, study_of

from dayzero.analysis import load
from dayzero.compare.sides import read_side
from dayzero.compare.text import comparison_csv, comparison_json, comparison_text
from dayzero.compare.verdicts import compare_sides
from dayzero.errors import DayzeroError
from dayzero.judging.slots import Slots
from dayzero.pipeline.tasks import server_starts, work_of
from dayzero.publishing.audits.fidelity import fidelity_problems
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.fidelity import KEEP
from dayzero.publishing.publish import scrub_records
from dayzero.records.layout import ResultsDir
from dayzero.records.scores import SCORES, Scores

CASES = {"one": {"input_tokens": 8, "output_tokens": 2, "requests": {1: 2}}}
SECRET_TEXTS = tuple(f"zebra {number} quokka zebra quokka {number} " * 9 for number in range(4))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def outcomes(results, check="reference"):
    rows = load(results).check_results
    return dict(rows.loc[rows["check"] == check, ["deployment", "outcome"]].to_numpy())


def test_another_reference_or_limit_gives_new_verdicts_and_measures_nothing(folder):
    deployments = {"a": {}, "b": {}, "c": {}}
    results = store(study_of(folder, deployments), a=scores_of(), b=scores_of("weights"), c=scores_of())
    assert outcomes(results) == {"a": "reference", "b": "diverges", "c": "pass"}
    assert [values["deployment"] for values in found(results, "diverges")] == ["b"]
    study = study_of(folder, deployments, fidelity=SMALL | {"reference": "b"})
    assert outcomes(results) == {"a": "diverges", "b": "reference", "c": "diverges"}
    assert not any(task.needs_server for task in work_of(study).wanted)
    study = study_of(folder, deployments | {"b": {"fidelity": {"limit": 5}}})
    assert outcomes(results) == {"a": "reference", "b": "pass", "c": "pass"}
    assert not any(task.needs_server for task in work_of(study).wanted)


@pytest.mark.parametrize(
    ("flag", "faults", "keys", "code"),
    [
        ("--quantization fp8", ["weights"], {}, "quantised"),
        ("--kv-cache-dtype fp8", ["deep"], {}, "quantised"),
        ("--kv-cache-dtype auto", ["weights"], {}, "diverges"),
        ("--quantization fp8", ["weights", "hit"], {}, "diverges"),
        ("--quantization fp8", ["weights", "template"], {}, "diverges"),
        ("--quantization fp8", ["weights", "deep"], {}, "diverges"),
        ("--quantization fp8", ["weights"], {"accept": 2}, "divergence_accepted"),
        ("--quantization fp8", ["weights"], {"accept": 0.3}, "fidelity_unresolved"),
    ],
)
def test_a_quantised_model_is_not_called_broken_unless_more_is_wrong(folder, flag, faults, keys, code):
    own = {"command": f"vllm serve toy --port $PORT {flag}", "fidelity": keys}
    results = store(study_of(folder, {"a": {}, "b": own}), a=scores_of(), b=scores_of(*faults))
    findings = load(results).findings
    assert list(findings.loc[findings["deployment"] == "b", "code"]) == [code]


def test_nothing_is_held_to_the_scores_of_a_reference_that_has_changed(folder):
    results = store(study_of(folder, {"a": {}, "b": {}}), a=scores_of(), b=scores_of())
    study = study_of(folder, {"a": {"command": "vllm serve other --port $PORT"}, "b": {}})
    assert outcomes(results) == {"b": "error"}
    assert [task.name for task in work_of(study).wanted if task.needs_server] == ["a/fidelity"]
    store(study, a=scores_of("weights"))
    assert outcomes(results) == {"a": "reference", "b": "diverges"}


def test_damaged_scores_are_an_error(folder):
    results = store(study_of(folder, {"a": {}, "b": {}}), a=scores_of(), b=scores_of())
    next(results.folder.glob(f"a/**/{SCORES}")).write_text("{")
    assert outcomes(results) == {"a": "error", "b": "error"}


def test_a_candidate_is_held_to_its_recipe(folder):
    study = study_of(folder, {"a": {}, "b": {"sweep": {"--max-num-seqs": [8]}}})
    assert study.fidelity_references() == {"a": "a", "b": "a", "b+max-num-seqs-8": "b"}


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"fidelity": {"reference": "nobody"}}, "nobody is no deployment"),
        ({"fidelity": {"seed": 3}}, "fidelity.seed of b differs"),
        ({"gates": ["fidelity.cache"]}, "fidelity.cached"),
        ({"retests": {"r": {"of": "fidelity.long", "prompt": "x"}}}, "no prompt"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(folder, own, cause):
    with pytest.raises(DayzeroError, match=cause):
        study_of(folder, {"a": {}, "b": own})


@pytest.mark.parametrize("starts", [1, 2, 3])
@pytest.mark.parametrize("reference_gates", [[], ["fidelity"]])
def test_the_reference_is_scored_first_at_the_cost_of_no_start(folder, starts, reference_gates):
    deployments = {"a": {}, "b": {"gates": []}, "ref": {"gates": reference_gates}}
    keys = {"cases": CASES, "starts": starts, "gates": ["fidelity"], "fidelity": SMALL | {"reference": "ref"}}
    study = study_of(folder, deployments, **keys)
    tasks = work_of(study).wanted
    names = [task.name for task in tasks]
    assert names.index("ref/fidelity") < min(names.index(name) for name in names if name.startswith("a/"))
    visits = [(task.deployment, task.turn) for task in tasks]
    changes = 1 + sum(one != other for one, other in pairwise(visits))
    assert changes == len(server_starts(study, tasks)) == 3 * starts


def private_results(folder):
    (folder / "own.txt").write_text("\n\n".join(SECRET_TEXTS))
    study = study_of(folder, {"a": {}, "b": {}, "c": {}}, fidelity=SMALL | {"texts": "own.txt"})
    faults = {"a": (), "b": ("weights",), "c": ("refuses",)}
    return study, store(
        study, **{name: scores_of(*own, own_texts=SECRET_TEXTS) for name, own in faults.items()}
    )


def test_a_site_has_the_divergences_of_private_texts_but_nothing_that_spells_them(folder):
    _, results = private_results(folder)
    copy = ResultsDir(folder / "site" / "results" / "s")
    scrub_records(results, copy)
    figures = ["deployment", "check", "status", "mean_kl", "p99_kl", "top_agreement", "mean_kl_high", "floor"]
    assert load(copy).fidelity[figures].equals(load(results).fidelity[figures])
    published = "".join(file.read_text() for file in copy.folder.rglob("*") if file.is_file())
    assert "zebra" not in published and "quok" not in published and "122, 101, 98" not in published
    ours, theirs = (Scores.read(next(side.folder.glob(f"a/**/{SCORES}"))) for side in (results, copy))
    for name, series in theirs.series.items():
        assert not {position.context for position in series.positions} & {
            position.context for position in ours.series[name].positions
        }
        assert min(token for position in series.positions for token in position.ids) > 255
        assert {tuple(position.logprobs) for position in series.positions} == {(0,)}
    assert load(copy).fidelity_positions["found_probability"].isna().all()
    assert compare_sides(*[read_side(str(copy.folder))] * 2, 0.05, ["b"]).status == 1
    positions = {position.context: position for position in theirs.series["given"].positions}.values()
    ids = [token for position in positions for token in position.ids]
    assert len(set(ids)) == len(ids), "a token can be recognised at another position"


def test_private_texts_are_published_on_request(folder):
    _, results = private_results(folder)
    copy = ResultsDir(folder / "site" / "results" / "s")
    scrub_records(results, copy, keep=[KEEP])
    assert load(copy).fidelity_positions["before"].str.contains("zebra").any()


def test_an_edit_of_the_texts_makes_the_scores_stale(folder):
    study, _ = private_results(folder)
    (folder / "own.txt").write_text("Other.\n\nTexts.")
    assert {task.state for task in work_of(study).wanted} == {"stale"}


def test_the_audit_finds_scores_that_were_swapped_or_a_verdict_that_was_written_in(folder):
    study = study_of(folder, {"a": {}})
    results = store(study, a=scores_of("weights"))
    slot = Slots(results, results.manifest().deployments[0]).checks("fidelity")
    [receipt] = slot.accepted().results

    def problems(result):
        return list(fidelity_problems(study.deployments["a"].fidelity, slot.folder(1), [result], Audit()))

    assert not problems(receipt)
    assert problems(receipt.model_copy(update={"status": "pass"}))
    file = slot.folder(1) / SCORES
    file.write_text(file.read_text().replace('"depth":', '"kl":0,"depth":'))
    assert problems(receipt)
    scores_of().write(slot.folder(1) / SCORES)
    assert problems(receipt)


@pytest.mark.parametrize(
    ("scores", "passed", "statuses"),
    [
        (lambda: scores_of(engine="sglang"), True, ["pass", "pass", "pass"]),
        (lambda: scores_of("deep", engine="sglang"), False, ["pass", "fail", "pass"]),
        (lambda: scores_of(seed=1), False, ["skipped", "skipped", "pass"]),
        (lambda: None, False, []),
    ],
)
def test_compare_holds_a_study_to_an_earlier_ones_scores_and_limit(folder, scores, passed, statuses):
    store(study_of(folder, {"a": {}, "b": {}}, "old"), a=scores_of(), b=scores_of())
    new = study_of(folder, {"b": {}}, "new", fidelity=SMALL | {"limit": 9})
    if new_scores := scores():
        store(new, b=new_scores)
    comparison = compare_sides(read_side("old"), read_side("new"), 0.05, ["b"])
    assert comparison.status == (0 if passed else 1)
    assert [
        row["status"] for row in json.loads(comparison_json(comparison))["pairs"][0]["fidelity"]
    ] == statuses
    assert comparison_text(comparison).splitlines()[-1].startswith("PASS" if passed else "FAIL")
    assert comparison_csv(comparison).count(",fidelity.") == len(statuses)


def test_compare_cannot_tell_while_fidelity_is_unresolved(folder):
    store(study_of(folder, {"b": {}}, "old", fidelity=SMALL | {"limit": 0.3}), b=scores_of())
    store(study_of(folder, {"b": {}}, "new"), b=scores_of("weights"))
    assert compare_sides(read_side("old"), read_side("new"), 0.05, ["b"]).status == 3


def test_a_gate_stops_the_broken_deployment_though_its_reference_comes_last(workbench):
    script = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("scoring_server.py"))])
    bench = workbench(rounds=1, cases=CASES, checks=["fidelity"], gates=["fidelity"])
    bench.study["fidelity"] = SMALL | {"reference": "ref"}
    bench.study["deployments"] = {
        "broken": {"engine": "vllm", "command": f"{script} $PORT weights"},
        "ref": {"engine": "vllm", "command": f"{script} $PORT"},
    }
    output = bench.run("measure", ok=False)
    assert "gate fidelity: reference: fail" in output
    assert list(bench.rounds()) == ["ref/one-c1/round1"]
    assert outcomes(bench.results) == {"broken": "diverges", "ref": "reference"}
