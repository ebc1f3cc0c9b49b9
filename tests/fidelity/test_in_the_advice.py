"""The opening of a report says how far the choice diverges, whichever side of the pair is chosen."""

import pytest
from advice.advice_records import Bench, study_text
from fidelity.toy_studies import SMALL, scores_of, store

from dayzero.report.answer import figures_of


@pytest.mark.parametrize("fastest", ["full", "small"])
def test_the_advice_gives_the_divergence(tmp_path, monkeypatch, fastest):
    monkeypatch.chdir(tmp_path)
    bench = Bench(tmp_path, study_text(top=f"checks: [fidelity]\nfidelity: {SMALL}", full="", small=""))
    for name in "full", "small":
        bench.ladder(name, {1: 20 if name == fastest else 10})
    store(bench.study, full=scores_of(), small=scores_of())
    study = bench.load()
    found = study.recommendation
    assert found.best.name == fastest
    other = "small" if fastest == "full" else "full"
    assert "100%" in figures_of(study, found, found.best).loc[f"Answers against {other}", "value"]


def test_the_advice_gives_no_small_divergence_of_one_that_fails_in_a_long_context(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = Bench(tmp_path, study_text(top=f"checks: [fidelity]\nfidelity: {SMALL}", full="", small=""))
    for name in "full", "small":
        bench.ladder(name, {1: 10})
    store(bench.study, full=scores_of(), small=scores_of("deep"))
    study = bench.load()
    assert study.fidelity.query("status == 'fail'")["check"].tolist() == ["long"]
    found = study.recommendation
    assert "Answers against small" not in figures_of(study, found, found.candidates["full"]).index
