"""A site that version 0.1.0 published, with its executed notebooks. Never edit the fixture: add another.

It holds the first two rounds of the family `short` and the text checks of fixtures/format-1.
"""

import re
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from dayzero.publishing import site as sites
from dayzero.publishing.audit import audit_site

FIXTURES = Path(__file__).parents[1] / "fixtures"
RESULTS = "results/quickstart"
NOTEBOOKS = ("summary", "performance", "correctness", "environment")
# As docs/report.md of 0.1.0 gives it.
SNIPPET = """\
from dayzero.analysis.notebook import load, show
from dayzero.analysis.plots import side_by_side
from dayzero.analysis.quantities import latency

study = load("../../results/quickstart")
show(side_by_side(study, "Gaps between chunks", study.cases, [latency("p99", "itl")]))
study.cases[0].stats["output_throughput"]  # median, min, max and rounds
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(FIXTURES / "site-0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "site"


@pytest.fixture
def site(released, tmp_path):
    return shutil.copytree(released, tmp_path / "site")


@pytest.fixture(scope="module")
def run_cells(released):
    """Runs code in the site's folder and gives its outputs. One kernel serves all, with its names reset."""
    client = NotebookClient(nbformat.v4.new_notebook(), resources={"metadata": {"path": str(released)}})

    def run(sources):
        client.nb.cells = [nbformat.v4.new_code_cell(source) for source in ["%reset -f", *sources]]
        return [client.execute_cell(cell, index).outputs for index, cell in enumerate(client.nb.cells)][1:]

    with client.setup_kernel():
        yield run


def pictures(outputs):
    return [output.data["image/png"] for output in outputs if "image/png" in output.get("data", {})]


def html(outputs):
    return "".join(output.get("data", {}).get("text/html", "") for output in outputs)


def table_numbers(outputs):
    cells = re.findall(r"<td[^>]*>(.*?)</td>", html(outputs), re.S)
    return Counter(re.findall(r"\d[\d,]*(?:\.\d+)?", re.sub(r"<[^>]*>", " ", " ".join(cells))))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_released_notebook_still_shows_its_tables_and_figures(released, run_cells, name):
    notebook = nbformat.read(released / f"{name}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert any(table_numbers(cell.outputs) for cell in cells)
    for cell, outputs in zip(cells, run_cells(cell.source for cell in cells), strict=True):
        # A start's two readings, CPU and memory, are now panels of one figure.
        panels = 2 if "resources.resources" in cell.source else 1
        assert panels * len(pictures(outputs)) >= len(pictures(cell.outputs)), cell.source
        assert html(outputs).count("<table") >= html(cell.outputs).count("<table"), cell.source
        assert set(table_numbers(cell.outputs)) <= set(table_numbers(outputs)), cell.source


def test_the_snippet_of_the_released_manual_still_runs(released, run_cells):
    report = released.parent / "reports/quickstart"
    report.mkdir(parents=True)
    (released.parent / "results").symlink_to(released / "results")
    change_folder = "import os; os.chdir({!r})".format
    _, outputs, _ = run_cells([change_folder(str(report)), SNIPPET, change_folder(str(released))])
    summary = (released / RESULTS / "summary.csv").read_text()
    gaps = re.findall(r"p99_itl_ms,([\d.]+)", summary)
    assert len(gaps) == 4 and {f"{float(gap):.2f}" for gap in gaps} <= set(table_numbers(outputs))
    median = re.search(r"q8_0,short-c1,output_throughput,([\d.]+)", summary)[1]
    assert f"median={median}" in outputs[-1].data["text/plain"]


def test_a_released_site_passes_the_audit_without_its_pages(released):
    found = audit_site(released, print, expect=sites.Seal.read(released / sites.SEAL).digest)
    assert found.problems == []
    assert "every metric of 8 rounds" in found.verified[1]
    assert any("summary.csv and checks.csv" in text for text in found.verified)
    assert "the pages" in found.unverified[-1] and "0.1.0" in found.unverified[-1]


ROUND = ["q8_0/short-c1/round2.json", "q8_0/short-c1/attempts/round2-1/attempt.json"]


@pytest.mark.parametrize(
    ("names", "pattern", "forged", "said"),
    [
        (ROUND, r'"output_throughput": ', r"\g<0>1", "output_throughput is 1"),
        (["summary.csv"], r"output_throughput,", r"\g<0>1", "summary.csv: it has"),
        (["summary.csv"], r"f32,short-c4,p95_ttft_ms,.*\n", "", "summary.csv: it lacks"),
        (["summary.csv"], r"(?s).*", "", "summary.csv: it lacks"),
        (["checks.csv"], r",fail,", ",pass,", "checks.csv: it has"),
        (["checks.csv"], r",(?:pass|fail),[^\d\n]*(?=\d)", r"\g<0>1", "checks.csv: it has"),
    ],
)
def test_a_changed_figure_fails_even_in_a_released_site(site, monkeypatch, names, pattern, forged, said):
    for name in names:
        path = site / RESULTS / name
        text, changes = re.subn(pattern, forged, path.read_text(), count=1)
        assert changes
        path.write_text(text)
    assert f"was changed, by {sites.SUMS}" in audit_site(site, print).problems[0]
    monkeypatch.setattr(sites, "version", lambda _: "0.1.0")
    sites.seal_site(site, "quickstart")
    assert said in "\n".join(audit_site(site, print).problems)
