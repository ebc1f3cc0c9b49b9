"""Real builds: papermill, a kernel, and the files that they leave."""

import getpass
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import psutil
import pytest
from analysis.synthetic_records import HOST, Recorder, case, deployment

from dayzero.analysis import report
from dayzero.analysis.article import article_markdown
from dayzero.analysis.outline import PAGES
from dayzero.analysis.summary import checks_csv, summary_csv
from dayzero.errors import DayzeroError
from dayzero.files import bundled

REPORT = [sys.executable, "-m", "dayzero", "report", "--study"]


@pytest.fixture
def empty(tmp_path):
    return Recorder(tmp_path, deployment("a", [case()])).results


def files_of(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.notebook)
def test_a_template_shows_the_sections_of_the_article_and_holds_no_output(page):
    cells = [
        cell for cell in nbformat.read(bundled("notebooks") / page.notebook, 4).cells if "outputs" in cell
    ]
    calls = [f"show({each.__module__.rpartition('.')[2]}.{each.__name__}(study))" for each in page.sections]
    assert [cell.source for cell in cells[2:]] == calls
    assert not any(cell.outputs for cell in cells)


def test_a_report_has_its_pages_notebooks_article_and_figures(built):
    article = (built.folder / "article.md").read_text()
    assert article == article_markdown(built.results)
    figures = re.findall(r"\]\((figures/[\w-]+)\.png\)", article)
    assert len(figures) > 20
    assert set(files_of(built.folder)) == {
        "article.md",
        *(name for page in PAGES for name in (page.file, page.notebook)),
        *(f"{figure}.{suffix}" for figure in figures for suffix in ("png", "svg")),
    }
    assert (built.results.folder / "summary.csv").read_text() == summary_csv(built.results)
    assert (built.results.folder / "checks.csv").read_text() == checks_csv(built.results)
    assert all(line.startswith("report: executing") for line in built.said)


def test_a_report_tells_nothing_of_this_machine(built):
    private = ["incomplete", HOST, str(built.folder.parents[2]), sys.prefix, f"/{getpass.getuser()}/"]
    for name, content in files_of(built.folder).items():
        assert not [word for word in private if word.encode() in content], name


def test_notebooks_are_executed_and_hold_nothing_for_mathjax(built):
    for page in PAGES:
        notebook = nbformat.read(built.folder / page.notebook, 4)
        nbformat.validate(notebook)
        assert notebook.metadata.papermill == {"parameters": {"results": "../../results/demo"}}
        shown = [output.data for cell in notebook.cells for output in cell.get("outputs", ())]
        assert any("image/png" in data for data in shown)
        html = "".join(data.get("text/html", "") for data in shown)
        assert "<table" in html
        assert not re.search(r"<script|\$x|\\\(", html)


def test_a_reader_can_rerun_a_notebook_with_an_ordinary_kernel(built, tmp_path):
    command = [sys.executable, "-m", "papermill", "correctness.ipynb", tmp_path / "again.ipynb"]
    spec = {"argv": [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"], "language": "python"}
    (tmp_path / "kernels/python3").mkdir(parents=True)
    (tmp_path / "kernels/python3/kernel.json").write_text(json.dumps(spec | {"display_name": "Python"}))
    env = os.environ | {"JUPYTER_PATH": str(tmp_path), "IPYTHONDIR": str(tmp_path)}
    subprocess.run(command, cwd=built.folder, env=env, check=True, capture_output=True)
    assert "Serving faults" in (tmp_path / "again.ipynb").read_text()


def test_two_builds_at_once_leave_one_whole_report_and_nothing_stale(built, empty, tmp_path):
    shutil.copytree(built.folder, empty.report_dir)
    (empty.report_dir / "notes.txt").write_text("mine")
    decoy = tmp_path / "jupyter/kernels/python3/kernel.json"
    decoy.parent.mkdir(parents=True)
    decoy.write_text('{"argv": ["false"], "display_name": "not ours", "language": "python"}')
    env = os.environ | {"JUPYTER_PATH": str(tmp_path / "jupyter")}
    builds = [subprocess.Popen([*REPORT, "demo"], cwd=tmp_path, env=env) for _ in range(2)]
    assert [build.wait() for build in builds] == [0, 0]
    files = files_of(empty.report_dir)
    assert set(files) == {"index.html", "summary.ipynb", "article.md", "notes.txt"}
    assert b"This run is incomplete" in files["index.html"]


def test_the_kernel_opens_no_port_and_dies_with_its_builder(empty, tmp_path):
    def listening_kernel():
        with suppress(psutil.Error):
            for child in psutil.Process(builder.pid).children():
                if "dayzero.analysis.kernel" in child.cmdline() and len(child.net_connections("unix")) >= 5:
                    return child
        return None

    builder = subprocess.Popen([*REPORT, "demo"], cwd=tmp_path)
    while not (kernel := listening_kernel()):
        assert builder.poll() is None
        time.sleep(0.02)
    ports = [each for each in kernel.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    builder.kill()
    builder.wait()
    with suppress(psutil.NoSuchProcess):
        while kernel.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    assert ports == []
    assert (empty.folder / "summary.csv").exists()
    report.build_report(empty, empty.report_dir, print)
    assert (empty.report_dir / "index.html").exists()


@pytest.mark.parametrize(
    ("source", "cause"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(9)", "ended")]
)
def test_a_failed_build_says_why_and_leaves_no_earlier_report(empty, tmp_path, monkeypatch, source, cause):
    template = nbformat.read(bundled("notebooks") / "summary.ipynb", 4)
    template.cells[-1].source = source
    nbformat.write(template, tmp_path / "summary.ipynb")
    monkeypatch.setattr(report, "bundled", lambda _: tmp_path)
    empty.report_dir.mkdir(parents=True)
    (empty.report_dir / "index.html").write_text("This run is complete.")
    with pytest.raises(DayzeroError, match=cause):
        report.build_report(empty, empty.report_dir, print)
    assert files_of(empty.report_dir) == {}
    assert (empty.folder / "summary.csv").exists()


@pytest.mark.parametrize(("name", "fix"), [("dmeo", "the studies here are demo"), ("../demo", "cannot name")])
def test_an_unknown_study_is_refused(empty, tmp_path, name, fix):
    done = subprocess.run([*REPORT, name], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert fix in done.stderr
    assert not (tmp_path / "reports").exists()
