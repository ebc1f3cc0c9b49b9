"""The shipped notebooks are short, and use only what docs/python.md lists."""

import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from analysis.synthetic_records import Recorder, case, deployment

from dayzero.analysis import figures, load
from dayzero.analysis.families import Family
from dayzero.analysis.page import Page
from dayzero.analysis.study import Study
from dayzero.cli.lab import _offer_copy
from dayzero.records.catalogue import Metric
from dayzero.report.page import VIEWS

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/python.md").read_text()
IMPORTS = {
    "dayzero.analysis.load",
    "dayzero.analysis.figures",
    "dayzero.analysis.page.Page",
    "dayzero.records.catalogue.metric",
}
OWNERS = {"study": Study, "page": Page, "figures": figures, "family": Family, "shown": Metric}
"""By the name that the notebooks and the manual give to such an object."""


def cells_of(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def listed(owner):
    return set(re.findall(rf"`{owner}\.(\w+)", MANUAL))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_has_short_cells_and_uses_only_the_listed_names(path):
    cells = cells_of(path)
    assert max(len(cell.splitlines()) for cell in cells) <= 15
    for node in ast.walk(ast.parse("\n".join(cells))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = {
                ".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names
            }
            assert {name for name in names if name.startswith("dayzero")} <= IMPORTS
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in OWNERS:
            assert node.attr in listed(node.value.id)


@pytest.mark.parametrize("owner", OWNERS)
def test_every_listed_name_exists(owner):
    study = load(ROOT / "reports/example/results/fp8-cache")
    made = {"study": study, "family": study.families()[0]}.get(owner, OWNERS[owner])
    assert listed(owner) <= {*dir(made), *getattr(made, "__annotations__", ())}


def test_the_manual_lists_every_view():
    assert all(f"`{view}`" in MANUAL for view in VIEWS)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("is_measured", [True, False])
def test_the_notebook_for_exploring_runs(tmp_path, is_measured):
    measured = ROOT / "reports/example/results/fp8-cache"
    variables = {
        "results": measured if is_measured else Recorder(tmp_path, deployment("a", [case()])).results
    }
    plt.close("all")
    for cell in cells_of(ROOT / "notebooks/explore.ipynb")[1:]:
        exec(cell, variables)
    assert len(plt.get_fignums()) == (2 if is_measured else 0)
    assert variables["study"].names == load(variables["results"]).names
    plt.close("all")


def test_lab_offers_it_with_the_studys_results_and_keeps_an_edit(tmp_path, monkeypatch):
    results = Recorder(tmp_path, deployment("a")).results
    results.report_dir.mkdir(parents=True)
    source, file = ROOT / "notebooks/explore.ipynb", results.report_dir / "lab/explore.ipynb"
    assert _offer_copy(source, file.parent, results)
    monkeypatch.chdir(file.parent)
    variables = {}
    exec(cells_of(file)[0], variables)
    assert load(variables["results"]).names == ["a"]
    file.write_text("edited")
    assert not _offer_copy(source, file.parent, results)
    assert file.read_text() == "edited"
