"""A quantised deployment diverges by design, so the table of candidates must not call it broken."""

import pytest
from fidelity.toy_studies import SMALL, scores_of, store

from dayzero.report.answer import answer


def test_a_quantised_candidate_diverges_and_is_not_broken(bench):
    keys = "flags: {--quantization: fp8}"
    made = bench(top=f"checks: [fidelity]\nfidelity: {SMALL}", full="", small=keys)
    for name in "full", "small":
        made.ladder(name, {1: 10})
    store(made.study, full=scores_of(), small=scores_of("weights"))
    assert "quantised" in set(made.load().findings["code"])
    assert made.outcomes()["small"] == "diverges"


@pytest.mark.parametrize("gates", ["", "gates: [fidelity]"])
@pytest.mark.parametrize(("keys", "is_offered"), [("flags: {--quantization: fp8}", True), ("", False)])
def test_the_opening_offers_to_accept_only_what_quantisation_explains(bench, gates, keys, is_offered):
    made = bench(top=f"checks: [fidelity]\nfidelity: {SMALL}\n{gates}", full="", small=keys)
    made.ladder("full", {1: 10})
    store(made.study, full=scores_of(), small=scores_of("weights"))
    study = made.load()
    [said] = [
        point.text for point in answer(study, study.recommendation).details if point.lead == "Not small:"
    ]
    assert ("fidelity: {accept: …}" in said) == is_offered
