"""How `report`, `publish` and `audit` find their study. The report itself is not built here."""

import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from dayzero.cli.audit import audit
from dayzero.cli.report import publish, report
from dayzero.errors import DayzeroError
from dayzero.publishing import publish as publishing
from dayzero.records.layout import ResultsDir
from dayzero.report import build as reports

RESULTS = ResultsDir.of("quickstart")
STUDY = Path("study.yaml")


@pytest.fixture(autouse=True)
def built(tmp_path, monkeypatch):
    """Works in a finished study, and gives the title of each report that was asked for."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "my study"))
    titles = []
    for module in reports, publishing:
        monkeypatch.setattr(module, "build_report", lambda found, *_: titles.append(found.manifest().title))
    return titles


def run(*words):
    app = typer.Typer()
    for command in report, publish, audit:
        app.command()(command)
    return CliRunner().invoke(app, words, catch_exceptions=False)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_a_new_title_is_picked_up_from_the_file_and_not_by_name(built):
    before = RESULTS.manifest()
    edit(STUDY, before.title, "A new title")
    assert run("report", "--study", "quickstart").exit_code == 0
    assert run("report", "study.yaml").stderr == ""
    edit(STUDY, "A new title", "A newer title")
    assert run("report").exit_code == 0
    assert built == [before.title, "A new title", "A newer title"]
    assert RESULTS.manifest().deployments == before.deployments


def test_a_changed_study_is_reported_as_it_was_run_with_a_warning():
    before = RESULTS.manifest(), RESULTS.study_file.read_text()
    edit(STUDY, "output_tokens: 16", "output_tokens: 17")
    assert "dayzero run" in run("report", "study.yaml").stderr
    assert (RESULTS.manifest(), RESULTS.study_file.read_text()) == before


def test_publish_and_audit_agree_on_the_default_site(built):
    edit(STUDY, RESULTS.manifest().title, "A new title")
    assert run("publish", "study.yaml").exit_code == 0
    assert built == ["A new title"]
    assert "title: A new title" in Path("sites/quickstart/study.yaml").read_text()
    Path("sites/quickstart/README.md").write_text("changed")
    for file in "study.yaml", "sites/quickstart/study.yaml":
        result = run("audit", file)
        assert (result.exit_code, "README.md was changed" in result.stdout) == (1, True)


@pytest.mark.parametrize("target", ["study.yaml", "results/quickstart"])
def test_without_a_site_the_results_are_audited(target):
    result = run("audit", target)
    assert (result.exit_code, "the metrics of 18 rounds" in result.stdout) == (0, True)
    for name in "round2.json", "attempts/round2-1/attempt.json":
        edit(RESULTS.folder / "q8_0/short-c1" / name, '"output_throughput": ', '"output_throughput": 1')
    result = run("audit", target)
    assert (result.exit_code, "round2-1: output_throughput is 1" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["report", "study.yaml", "--study", "quickstart"], "not both"),
        (["report", "quickstart"], "--study quickstart"),
        (["publish", "absent.yaml"], "absent.yaml"),
        (["publish", "--study", "absent"], "the studies here are quickstart"),
        (["report", "other.yaml"], "results/other holds no results"),
        (["audit", "other.yaml"], "results/other holds no results"),
        (["audit", "study.yaml", "--expect", "0" * 64], "no digest"),
    ],
)
def test_a_mistake_is_named(words, message):
    Path("other.yaml").write_text(STUDY.read_text().replace("study: quickstart", "study: other"))
    with pytest.raises(DayzeroError, match=message):
        run(*words)
    assert not Path("results/other").exists()
