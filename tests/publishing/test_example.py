"""reports/example is a published study from a real GPU. CONTRIBUTING.md says how to build it again."""

from workbench import ROOT

from dayzero.analysis import load
from dayzero.publishing.audit import audit_site

EXAMPLE = ROOT / "reports/example"


def test_the_example_is_small_and_passes_a_whole_audit():
    assert sum(file.stat().st_size for file in EXAMPLE.rglob("*") if file.is_file()) < 4_000_000
    audit = audit_site(EXAMPLE, print)
    assert not audit.problems
    assert {"plan", "verdict", "check", "table", "recommendation", "report"} <= set(+audit.checked)


def test_the_example_has_the_findings_that_its_text_rests_on():
    study = load(EXAMPLE / "results/fp8-cache")
    assert study.complete
    found = set(study.findings[["code", "deployment"]].itertuples(index=False, name=None))
    assert {("running_cap", "bf16"), ("quantised", "fp8")} <= found
    assert ("running_cap", "fp8") not in found
    assert study.recommendation.best.name == "bf16"
    assert (EXAMPLE / "source/fp8-cache.md").read_text() == (ROOT / "benchmarks/gpu/fp8-cache.md").read_text()
