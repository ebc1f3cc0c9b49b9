"""The author's files, from the study file to the built report."""

import base64
import codecs
import json
import re
import shutil
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import nbformat
import pytest
from advice.advice_records import Bench, study_text
from analysis.small_notebooks import (
    chart,
    encoded_png,
    executed,
    library,
    other_sections,
    png,
    prose,
    save,
    sentence,
    shown,
    write_generated,
)
from analysis.synthetic_records import Recorder
from bs4 import BeautifulSoup

from dayzero.cli.results import results_to_report
from dayzero.cli.studies import init
from dayzero.errors import DayzeroError
from dayzero.findings.registry import KINDS, Kind
from dayzero.importers.importing import import_results
from dayzero.pipeline.manifest import planned_deployment
from dayzero.publishing import site as sites
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.report import compare_reports
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedReport
from dayzero.report import build as report
from dayzero.report.blocks import Block
from dayzero.report.export.author_files import store_author_files
from dayzero.report.export.exporters import data_address
from dayzero.report.export.folder import page_file, write_files
from dayzero.report.export.outside_html import markdown_parser
from dayzero.report.export.site import text_functions
from dayzero.report.export.templating import NO_RESULT
from dayzero.study.reader import read_study
from dayzero.study.report import NOTEBOOKS, SINGLE_FILE

STUDY = """
study: demo
rounds: 1
cases: {chat: {input_tokens: 8, output_tokens: 8, requests: {1: 4}}}
deployments: {vllm: {engine: openai, url: "http://127.0.0.1:1"}}
"""
SPEED = '{{ value("vllm", "chat-c1", "output_throughput") }}'


class Project:
    """A study file in its own folder, with results."""

    def __init__(self, root):
        self.folder = root / "my study"
        self.folder.mkdir()
        study = self.study()
        self.recorder = Recorder(root, planned_deployment(study, study.deployments["vllm"]))
        self.results = self.recorder.results
        self.output = self.results.report_dir

    def study(self, **keys):
        (self.folder / "study.yaml").write_text(f"{STUDY}report: {json.dumps(keys)}\n")
        return read_study(self.folder / "study.yaml")

    def measure(self):
        self.recorder.round("vllm", "chat-c1", 1, {"output_throughput": 42.5})

    def store(self, text=None, notebooks=(), **keys):
        if text is not None:
            (self.folder / "post.md").write_bytes(text.encode())
        study = self.study(text=None if text is None else "post.md", notebooks=notebooks, **keys)
        planned = store_author_files(study, self.results)
        self.results.manifest().model_copy(update={"report": planned}).write(self.results.manifest_file)

    def export(self):
        """Only the last step, over small notebooks that look executed."""
        write_generated(self.output)
        report.write_site(self.results, self.output, print)

    def page(self, name="index.html"):
        return BeautifulSoup((self.output / name).read_text(), "html.parser")

    def article(self):
        return (self.output / "article.md").read_text()

    def files(self):
        return {
            path.relative_to(self.output).as_posix(): path.read_bytes()
            for path in self.output.rglob("*")
            if path.is_file()
        }


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def headings(article):
    return re.findall("^#+ .*", article, re.M)


def test_the_article_is_the_summary_then_the_chapters_then_the_method(project):
    project.export()
    assert headings(project.article()) == [
        "# Title of summary",
        "## About findings",
        "## Performance",
        f"### About {other_sections()[0]}",
        "## About method",
    ]
    assert [link["href"] for link in project.page().header.find_all("a")] == [
        "index.html",
        "performance.html",
    ]
    figure = project.page("performance.html").figure
    assert [image["src"] for image in figure.div.find_all("img")] == [
        "figures/speed.svg",
        "figures/delay.svg",
    ]
    assert figure.figcaption.get_text() == "Both charts."


def test_the_text_follows_the_status_and_what_it_places_is_not_repeated(project):
    first, empty = other_sections()
    project.measure()
    project.store(
        f"\ufeff# My title\r\n\r\n## Advice\r\nIt gave {SPEED} tok/s, says [the card].\r\n"
        f'{{{{ section("method") }}}}\n{{{{ section("{first}") }}}}\n{{{{ section("{empty}") }}}}\n'
        '{{ table("All cases") }}\n{{ figure("delay") }}\n\n[the card]: https://example.invalid/card\n'
    )
    project.export()
    assert headings(project.article()) == [
        "# My title",
        "## Advice",
        "## About method",
        f"## About {first}",
        "## About findings",
    ]
    assert "It gave 42.5 tok/s, says [the card](https://example.invalid/card)." in project.article()
    page = project.page()
    assert page.title.get_text() == "My title"
    assert page.main.p.get_text() == "The status."
    assert len(page.find_all("table")) == 2
    placed = page.find_all("figure")[-1]
    assert [image["src"] for image in placed.find_all("img")] == ["figures/delay.svg"]
    assert placed.figcaption.get_text() == "Both charts."
    assert project.page("performance.html").table


@pytest.mark.parametrize("text", ["<details>", "```", "<div hidden style='display:none'>", "<table><tr><td>"])
def test_an_open_tag_in_the_text_swallows_nothing_generated(project, text):
    project.store(f"Mine.\n\n{text}\nmore")
    project.export()
    assert project.page().find("h2", string="About findings").parent.name == "main"
    assert project.article().count("```") % 2 == 0
    assert "<" not in project.article()


def test_a_run_without_results_still_gets_its_report_with_marks(project):
    project.store(f'It gave {SPEED}.\n\n{{{{ figure("absent") }}}}')
    project.export()
    assert f"It gave {NO_RESULT}." in project.page().get_text()
    assert "absent" in project.page().select_one(".notice.warn").get_text()


def test_an_unknown_figure_of_a_complete_run_is_an_error_that_loses_nothing_else(project):
    project.measure()
    project.store('Mine.\n\n{{ figure("absent") }}')
    with pytest.raises(DayzeroError, match=r"post\.md, line 3: .*speed, delay"):
        project.export()
    assert "A finding." in project.article()
    assert project.page().select_one(".notice.bad")


def test_pictures_travel_with_the_results_and_go_with_their_text(project):
    (project.folder / "my rack.png").write_bytes(png("red"))
    (project.folder.parent / "my rack.png").write_bytes(png("blue"))
    project.store('![near](<my rack.png>) <img src="../my rack.png" alt="far">')
    shutil.rmtree(project.folder)
    project.export()
    pictures = [image["src"] for image in project.page().find_all("img")]
    assert [project.files()[name] for name in pictures] == [png("red"), png("blue")]
    assert re.findall(r"\]\((author/.*?)\)", project.article()) == pictures
    project.folder.mkdir()
    (project.output / "author/mine.png").write_bytes(b"mine")
    project.store()
    project.export()
    assert [name for name in project.files() if name.startswith("author/")] == ["author/mine.png"]
    assert not [path for path in project.results.author_dir.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('\n{{ value("vllm", "chat", "failed") }}', "line 2: .*chat-c1"),
        ("\n![](lost.png)", "line 2: .*lost.png"),
        ("\n![](study.yaml)", "line 2: .*not a PNG"),
        ("\n![](/pictures/a.png)", "line 2: .*relative"),
        ("x" * 300_000, "256 KiB"),
    ],
    ids=["case", "lost", "no picture", "absolute", "size"],
)
def test_a_mistake_is_found_before_a_run_and_the_stored_text_stays(project, text, cause):
    project.store("Earlier.")
    with pytest.raises(DayzeroError, match=rf"my study/post\.md.*{cause}"):
        project.store(text)
    assert (project.results.author_dir / "post.md").read_text() == "Earlier."


@pytest.mark.parametrize(
    "notebooks", [["Summary.ipynb"], ["index.ipynb"], ["a/x.ipynb", "b/X.ipynb"], ["x.py"], ["_site.ipynb"]]
)
def test_a_notebook_needs_a_name_of_its_own(project, notebooks):
    with pytest.raises(DayzeroError, match=r"line 6: report\.notebooks"):
        project.study(notebooks=notebooks)


@pytest.mark.parametrize(
    "content", ["", "[]", '{"cells": 3, "nbformat": 4}', '{"nbformat": 4, "metadata": {}, "cells": [{}]}']
)
def test_a_file_that_is_no_notebook_is_refused(project, content):
    (project.folder / "mine.ipynb").write_text(content)
    with pytest.raises(DayzeroError, match=r"mine\.ipynb: not a valid notebook"):
        project.store(notebooks=["mine.ipynb"])


def test_a_text_where_the_build_would_overwrite_it_is_refused(project):
    project.export()
    with pytest.raises(DayzeroError, match="overwrites"):
        store_author_files(project.study(text="../reports/demo/article.md"), project.results)


@pytest.mark.parametrize(
    "names",
    [
        {"text": "../a.md"},
        {"pictures": ["../a.png"]},
        {"notebooks": ["../a.ipynb"]},
        {"notebooks": ["index.ipynb"]},
        {"standalone": True},
    ],
)
def test_a_manifest_cannot_name_other_files_as_the_authors(names):
    with pytest.raises(ValueError, match="validation error"):
        PlannedReport(**names)


def test_the_report_key_makes_no_round_stale(project):
    studies = project.study(), project.study(text="post.md", notebooks="mine.ipynb")
    before, after = (planned_deployment(study, study.deployments["vllm"]) for study in studies)
    assert before == after


def test_a_page_never_overwrites_a_file_of_the_users(project):
    save(project.folder / "mine.ipynb", "1")
    project.store(notebooks=["mine.ipynb"])
    save(project.output / "mine.ipynb", executed(sentence("Mine.")))
    (project.output / "mine.html").write_text("by hand")
    with pytest.raises(DayzeroError, match=r"mine\.html"):
        project.export()
    assert project.files()["mine.html"] == b"by hand"


def test_the_authors_notebooks_run_become_pages_and_can_be_taken_as_data(project, tmp_path):
    ran = tmp_path / "ran"
    mine = project.folder / "my plots.ipynb"
    save(
        mine,
        prose("# My plots\n\n## Speed"),
        "import sys, matplotlib.pyplot as plt\nfrom dayzero.analysis import load\n"
        f"open({str(ran)!r}, 'a').write('ran')\nrounds = load(results).rounds\n"
        "print('rounds:', len(rounds))\nprint('a warning', file=sys.stderr)\nplt.plot([1, 2])\nplt.show()",
        "rounds[['output_throughput']]",
        nbformat.v4.new_code_cell("", outputs=[sentence("From an earlier run.")]),
        kernelspec={"name": "another", "display_name": "Another", "language": "python"},
    )
    mine.write_bytes(codecs.BOM_UTF8 + mine.read_bytes().replace(b"\n", b"\r\n"))
    save(project.folder / "broken.ipynb", "rounds")  # a fresh kernel does not know it
    project.measure()
    project.store(notebooks=["my plots.ipynb", "broken.ipynb"])
    said = []
    with pytest.raises(DayzeroError, match=r"broken\.ipynb .*NameError"):
        report.build_report(project.results, project.output, said.append)
    assert "broken.ipynb" in project.page().select_one(".notice.bad").get_text()
    assert any("a warning" in line for line in said)
    page = project.page("my-plots.html")
    assert page.header.select_one("[aria-current] small")
    assert (page.pre.get_text(), page.td.get_text()) == ("rounds: 1", "42.5")
    assert project.files()[page.img["src"]].startswith(b"\x89PNG")
    chapter = project.article().partition("## My plots")[2]
    assert all(part in chapter for part in ("### Speed", "rounds: 1", "| 42.5 |", page.img["src"]))
    assert not re.search(b"a warning|earlier run", project.files()["my-plots.html"])

    project.store(notebooks=["my plots.ipynb"])
    earlier = shutil.copytree(project.output, tmp_path / "earlier")
    report.build_report(project.results, project.output, print, executed_by_author=earlier)
    assert ran.read_text() == "ran"
    authors = {
        name: content for name, content in project.files().items() if name.startswith(("my-plots", "author/"))
    }
    assert set(authors) == {"my-plots.ipynb", "my-plots.html", page.img["src"]}
    assert all((earlier / name).read_bytes() == content for name, content in authors.items())

    project.store()
    report.write_site(project.results, project.output, print)
    assert not authors.keys() & project.files().keys()


@pytest.mark.parametrize("existing", [None, STUDY.strip(), STUDY.replace("\n", "\r\n")])
def test_the_starting_outline_is_a_valid_text(project, existing):
    file = project.folder / "new" / "study.yaml"
    if existing:
        file.parent.mkdir()
        file.write_bytes(existing.encode())
    init(file, article=True)
    study = read_study(file)
    assert store_author_files(study, project.results).text == "article.md"
    (file.parent / "article.md").write_text("Mine.")
    with pytest.raises(DayzeroError, match="exists"):
        init(file, article=True)
    assert (file.parent / "article.md").read_text() == "Mine."


def dead_links(folder):
    """The links and pictures of a folder's pages that lead to nothing inside that folder."""
    pages = {file.name: BeautifulSoup(file.read_text(), "html.parser") for file in folder.glob("*.html")}
    dead = []
    for name, page in pages.items():
        for element in page.select("a[href], img"):
            address = urlsplit(element.get("href") or element["src"])
            if address.scheme:
                continue
            file, anchor = unquote(address.path) or name, unquote(address.fragment)
            is_there = ".." not in file and (folder / file).is_file()
            if not is_there or (anchor and not pages[file].find(id=anchor)):
                dead.append((name, address.geturl()))
    return dead


def test_a_report_sent_without_its_results_has_no_dead_link(built, tmp_path):
    sent = shutil.copytree(built.folder, tmp_path / "sent")
    assert dead_links(sent) == []
    linked = BeautifulSoup((sent / "index.html").read_text(), "html.parser").find("a", string="summary.csv")
    assert (sent / linked["href"]).read_bytes() == (built.results.folder / "summary.csv").read_bytes()


def test_the_single_file_has_every_page_and_needs_no_other_file(built, tmp_path):
    whole = BeautifulSoup(
        shutil.copy(built.folder / SINGLE_FILE, tmp_path / "sent.html").read_text(), "html.parser"
    )
    pages = [BeautifulSoup((built.folder / page_file(name)).read_text(), "html.parser") for name in NOTEBOOKS]
    assert [main.get_text() for main in whole.find_all("main")] == [page.main.get_text() for page in pages]
    charts = [(built.folder / image["src"]).read_bytes() for page in pages for image in page.find_all("img")]
    assert [base64.b64decode(image["src"].partition(",")[2]) for image in whole.find_all("img")] == charts
    assert dead_links(tmp_path) == []
    anchors = [element["id"] for element in whole.select("[id]")]
    assert len(set(anchors)) == len(anchors)
    assert not whole.script


def test_a_standalone_article_has_only_the_authors_words(project):
    project.measure()
    project.store(
        f"# 标题\n\n每秒 {SPEED}，见[附件](附件.pdf)。\n\n"
        '{{ table("All cases", caption="表_1", headings={"Case": "场景", "Absent": "无"}) }}\n'
        f'{{{{ figure("speed", "delay", caption="图 1：" ~ {SPEED[2:-2]}) }}}}\n',
        standalone=True,
    )
    project.export()
    words = ["标题", "每秒 42.5，见", "附件", "。", "表_1", "场景", "cell", "图 1：42.5"]
    article = BeautifulSoup(markdown_parser().render(project.article()), "html.parser")
    for view in project.page().main, article:
        assert list(view.stripped_strings) == words
        assert [image["alt"] for image in view.find_all("img")] == [words[-1]] * 2
    assert not project.page().header
    files = ["summary.html", "performance.html", "article.md", SINGLE_FILE]
    assert list(project.page().footer.stripped_strings) == files
    assert "A finding." in project.page("summary.html").get_text()
    assert [address for _, address in dead_links(project.output)] == [quote("附件.pdf")]
    assert not project.page(SINGLE_FILE).find("a", string="附件")


@pytest.mark.parametrize(
    ("is_complete", "link"), [(False, "summary.html"), (True, "summary.html#see-findings")]
)
def test_a_standalone_article_links_to_trouble_in_one_line(project, monkeypatch, is_complete, link):
    if is_complete:
        project.measure()
        serious = Kind("problem", "Serious.", "It is.", code="serious", find=lambda study: [{}])
        monkeypatch.setitem(KINDS, "serious", serious)
    project.store("# 标题\n\n正文。", standalone=True)
    project.export()
    title, line, body = project.article().strip().split("\n\n")
    assert (title, body) == ("# 标题", "正文。")
    assert line.endswith(f"]({link})")
    assert [found["href"] for found in project.page().main.find_all("a")] == [link]
    assert dead_links(project.output) == []


def test_a_standalone_text_with_a_mistake_leaves_the_generated_report(project):
    project.measure()
    project.store('{{ table("All cass") }}', standalone=True)
    with pytest.raises(DayzeroError, match=r"line 1: .*all-cases"):
        project.export()
    assert "A finding." in project.page().get_text()


def test_standalone_needs_a_text(project):
    with pytest.raises(DayzeroError, match=r"line 6: report"):
        project.study(standalone=True)


def test_the_text_places_figures_and_tables_of_the_authors_notebook(project):
    project.measure()
    save(project.folder / "mine.ipynb", "1")
    project.store(
        '{{ figure("mine-1", "吞吐") }}\n{{ figure("speed", notebook="mine") }}\n{{ table("我的表") }}',
        notebooks=["mine.ipynb"],
        standalone=True,
    )
    picture, frame = shown({"image/png": encoded_png()}), shown({"text/html": "<table><td>7</table>"})
    cells = executed(picture), executed(picture, tags=["name:吞吐"]), executed(chart("speed"))
    save(project.output / "mine.ipynb", *cells, executed(frame, tags=["name:我的表"]))
    project.export()
    figures = [f"author/figures/mine-{number}.png" for number in (1, 2, 3)]
    assert [image["src"] for image in project.page().find_all("img")] == figures
    assert re.findall(r"\]\((.*?)\)", project.article()) == figures
    assert project.page().td.get_text() == "7"


@pytest.mark.parametrize(("name", "page"), [("summary", "index.html"), ("performance", "performance.html")])
def test_a_notebook_of_the_authors_in_place_of_ours_cannot_hide_trouble(project, name, page):
    save(project.folder / f"{name}.ipynb", "1")
    project.store(notebooks=[f"{name}.ipynb"])
    write_generated(project.output)
    claims_to_be_ours = library(Block("text", "<p>Mine.</p><script>alert(1)</script>"))
    save(project.output / f"{name}.ipynb", executed(claims_to_be_ours))
    report.write_site(project.results, project.output, print)
    assert len(project.page(page).header.find_all("a")) == 2
    assert project.page(page).select_one(".notice.bad a")
    assert not project.page(page).script
    assert project.article().count("Mine.") == 1
    assert dead_links(project.output) == []


def test_imported_results_take_an_article_without_deployments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rounds.csv").write_text("deployment,case,round,output_throughput\nvllm,chat-c1,1,42.5\n")
    import_results([Path("rounds.csv")], ResultsDir.of("demo"))
    Path("post.md").write_text(f"每秒 {SPEED}。")
    Path("study.yaml").write_text("study: demo\ntitle: 标题\nreport: {text: post.md, standalone: true}\n")
    results = results_to_report(None, None)
    write_generated(results.report_dir)
    report.write_site(results, results.report_dir, print)
    assert (results.report_dir / "article.md").read_text() == "# 标题\n\n每秒 42.5。\n"
    Path("study.yaml").write_text("study: demo\nreport: {txt: post.md}\n")
    with pytest.raises(DayzeroError, match=r"line 2: .*text"):
        results_to_report(None, None)


def test_a_notebook_of_the_authors_runs_in_place_of_ours_and_no_charts_share_a_file(
    project, tmp_path, monkeypatch
):
    names = ["对话", "代码", "a_b", "a-b"]
    source = (
        "import matplotlib.pyplot as plt\nfrom dayzero.analysis import load\n"
        "from dayzero.analysis.page import Page\npage = Page(load(results))\n"
        f"for name in {names}: plt.subplots(num=name, figsize=(2, 2))\npage.figures()"
    )
    for name in NOTEBOOKS:
        save(tmp_path / f"ours/{name}.ipynb", source if name == "summary" else f"print('our {name}')")
    monkeypatch.setattr(report, "bundled", lambda _: tmp_path / "ours")
    save(project.folder / "performance.ipynb", "print('mine')")
    project.store(notebooks=["performance.ipynb"])
    report.build_report(project.results, project.output, print)
    assert project.page("performance.html").pre.get_text() == "mine"
    assert "our performance" not in project.article()
    files = [f"figures/{name}.svg" for name in ("对话", "代码", "a-b", "a-b-2")]
    assert [image["src"] for image in project.page().find_all("img")] == files
    assert dead_links(project.output) == []


def test_the_text_quotes_the_recommendation(tmp_path):
    made = Bench(tmp_path, study_text("ttft_ms: 500", top="starts: 3\nprice: {gpu_hour: 2.5}", a="", b_1=""))

    def quoted(*keys):
        functions = text_functions(made.load(), {})
        return [functions.recommendation(key) for key in keys]

    assert list(map(str, quoted("deployment", "gpus"))) == [NO_RESULT] * 2
    made.ladder("a", {1: 2, 8: 10}, cards=2)
    made.ladder("b_1", {1: 2, 8: 12}, cards=2)
    status, name, latency, rate, command, sentences = quoted(
        "status", "deployment", "p95_ttft_ms", "requests_per_second", "command", None
    )
    assert (status, markdown_parser().renderInline(name), str(latency)) == ("recommended", "b_1", "100.0")
    assert rate.value == made.load().recommendation.best.load.rate
    assert "vllm serve" in command[0].markdown
    assert "b_1" in sentences[0].markdown
    with pytest.raises(DayzeroError, match="replicas"):
        quoted("replica")


@pytest.mark.parametrize(("embedded", "passes"), [("Verdana", True), ("forged", False)])
def test_another_machine_audits_the_charts_of_the_single_file_as_their_files(tmp_path, embedded, passes):
    def drawn(font):
        return f'<svg xmlns="http://www.w3.org/2000/svg"><text font-family="{font}">1</text></svg>'.encode()

    for folder, font, shown_font, colour in (
        ("site", "Verdana", embedded, "red"),
        ("ours", "Arial", "Arial", "blue"),
    ):
        # The author's copy of our notebook draws the same PNG as ours did on the author's machine.
        pictures = data_address("a.svg", drawn(shown_font)), data_address("mine.png", png("red"))
        page = "".join(f'<img src="{picture}">' for picture in pictures)
        write_files(
            tmp_path / folder, {"figures/a.svg": drawn(font), "figures/a.png": png(colour), SINGLE_FILE: page}
        )
    audit = Audit()
    seal = sites.Seal(study="demo", dayzero_version="", painter="another")
    compare_reports(tmp_path / "site", tmp_path / "ours", seal, audit)
    assert any(SINGLE_FILE in problem for problem in audit.problems) != passes
