"""reports/example is a published study from a real GPU."""

from workbench import ROOT

from dayzero.analysis import load
from dayzero.publishing.audit import audit_results
from dayzero.records.layout import ResultsDir

EXAMPLE = ROOT / "reports/example"


def test_the_example_is_small_and_its_figures_follow_from_its_raw_times():
    assert sum(file.stat().st_size for file in EXAMPLE.rglob("*") if file.is_file()) < 4_000_000
    results = ResultsDir(EXAMPLE / "results/showcase")
    assert not audit_results(results).problems
    assert load(results).complete
