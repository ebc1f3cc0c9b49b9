"""The author's text, pictures and notebook in a site. It is published once and audited once."""

import base64
import contextlib
import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from analysis.small_notebooks import executed, prose, save
from PIL import Image, PngImagePlugin
from publishing.private_study import PRIVATE, STUDY, write_study

from dayzero.cli.report import publish
from dayzero.errors import DayzeroError
from dayzero.publishing import audit
from dayzero.publishing import publish as publishing
from dayzero.publishing import site as sites
from dayzero.publishing.author_files import copy_author_files, require_public_outputs
from dayzero.publishing.private import PrivateValues, Refusal
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import PlannedReport
from dayzero.report.export.author_files import store_author_files
from dayzero.study.reader import read_study

ONLY_THE_AUTHORS = ["ask legal", "made by me"]
PROSE = "See [the post](https://aik8s.run/minimax-m3), with cuDNN 9.10.2.21."
TEXT = f"""\
We reached {{{{ value("boxed", "short-c1", "output_throughput") }}}} tok/s.<!-- ask legal about
dgx-east-08 -->
{PROSE}

![The rack](<../My Weights/dgx-east-08.png>) ![A photo](photo.jpg) <img src="plan.svg">
"""
CODE = """\
import os
from pathlib import Path
def ordered(sort_key=median_of_rounds): ...
Path(os.environ["MARK"]).write_text("ran")
print("ran in", "a kernel")
"""


def quiet(_):
    pass


def write_author_files(folder):
    for name in "words", "My Weights":
        (folder / name).mkdir()
    (folder / "words/post.md").write_text(TEXT)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", "made by me")
    Image.new("RGB", (8, 4), "red").save(folder / "My Weights/dgx-east-08.png", pnginfo=notes)
    exif = Image.Exif()
    exif.update({315: "made by me", 274: 6})  # the artist, and a quarter turn
    Image.new("RGB", (8, 4), "blue").save(folder / "words/photo.jpg", exif=exif)
    (folder / "words/plan.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg"><!-- ask legal --><text>Plan</text></svg>'
    )
    cells = [
        nbformat.v4.new_markdown_cell("# Mine\n\n![Again](words/photo.jpg) <!-- ask legal -->"),
        nbformat.v4.new_code_cell(f"median_of_rounds = None\n{CODE}"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "mine.ipynb")
    key = "title: Ours\nreport: {text: words/post.md, notebooks: [mine.ipynb]}\n"
    (folder / "mine.yaml").write_text(STUDY + key)


@pytest.fixture(scope="module")
def mark(tmp_path_factory):
    """The file that the author's notebook writes whenever it runs."""
    with pytest.MonkeyPatch.context() as patch:
        path = tmp_path_factory.mktemp("mark") / "ran"
        patch.setenv("MARK", str(path))
        yield path


@pytest.fixture(scope="module")
def published(tmp_path_factory, mark):
    """The author's files are added after the run."""
    folder = tmp_path_factory.mktemp("an article")
    with contextlib.chdir(folder):
        write_study(folder)
        write_author_files(folder)
        publish(file=Path("mine.yaml"))
    mark.unlink()
    return folder / "sites/demo"


@pytest.fixture(scope="module")
def audited(published, tmp_path_factory):
    """The audit, and the report that it built."""
    kept, rebuild = tmp_path_factory.mktemp("rebuilt"), audit.rebuild
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audit, "rebuild", lambda site, study, _, say: rebuild(site, study, kept, say))
        patch.setattr(audit, "audit_records", lambda *_, **__: None)  # these records are made up
        return audit.audit_site(published, quiet), kept


def test_nothing_private_gets_out(published):
    everything = {path: path.read_bytes() for path in published.rglob("*") if path.is_file()}
    for value in [*PRIVATE, *ONLY_THE_AUTHORS, str(published.parents[1])]:
        assert [path for path, content in everything.items() if value.encode() in content] == [], value


def test_the_text_the_pictures_and_the_notebook_arrive(published):
    summary = (published / "results/demo/summary.csv").read_text()
    median = float(re.search(r"boxed,short-c1,output_throughput,([\d.]+)", summary)[1])
    index, page = (published / "index.html").read_text(), (published / "mine.html").read_text()
    assert f"We reached {median:.1f} tok/s." in index
    assert 'href="https://aik8s.run/minimax-m3"' in index
    assert PROSE in (published / "source/post.md").read_text()
    assert "ran in a kernel" in page
    assert "sort_key=median_of_rounds" in (published / "mine.ipynb").read_text()
    pictures = [published / name for name in re.findall(r'src="(author/[^"]*)"', index + page)]
    assert [path.suffix for path in pictures] == [".png", ".jpg", ".svg", ".jpg"]
    assert [Image.open(path).size for path in pictures[:2]] == [(8, 4), (4, 8)]


def test_the_published_study_finds_the_same_files(published, tmp_path):
    stored, again = sites.site_results(published, "demo"), ResultsDir(tmp_path / "results/demo")
    study = read_study(published / "study.yaml")
    planned = store_author_files(study, again)
    assert (study.title, planned) == ("Ours", stored.manifest().report)
    assert len(planned.files) == 6
    for name in planned.files:
        assert (again.author_dir / name).read_bytes() == (stored.author_dir / name).read_bytes(), name


def test_the_audit_runs_no_code_of_the_authors_and_names_their_pages(audited, mark):
    found, _ = audited
    assert found.problems == []
    assert not mark.exists()
    by_author = [text for text in found.unchecked if text.startswith("the author's")]
    assert ["index.html" in text for text in by_author] == [True, False]
    assert "mine.html" in by_author[1]


@pytest.mark.parametrize(
    ("name", "old"),
    [("index.html", "We reached "), ("mine.html", "ran in"), ("source/post.md", "We reached ")],
)
def test_an_edit_after_publishing_fails(published, audited, tmp_path, monkeypatch, name, old):
    site = shutil.copytree(published, tmp_path / "site")
    (site / name).write_text((site / name).read_text().replace(old, f"{old}1"))
    sites.seal_site(site, "demo")
    monkeypatch.setattr(audit, "rebuild", lambda *_: audited[1])
    monkeypatch.setattr(audit, "audit_records", lambda *_, **__: None)
    assert [problem.partition(":")[0] for problem in audit.audit_site(site, quiet).problems] == [name]


@pytest.mark.parametrize(
    ("printed", "hide", "message"),
    [
        (
            "fine\non dgx-east-08",
            [],
            r"the output of “median_of_rounds = None” in mine\.ipynb, line 2 holds .* dgx-east-08",
        ),
        ("fine", ["cuDNN"], r"post\.md, line 3 holds .* cuDNN"),
        ("fine", ["def ordered"], r"mine\.ipynb, cell 2, line 4 "),
        ("fine", ["Plan"], r"\.svg, line 1 "),
    ],
)
def test_a_private_value_of_the_authors_stops_the_publishing(
    published, tmp_path, monkeypatch, printed, hide, message
):
    def build(_, output, __):
        notebook = json.loads((published / "mine.ipynb").read_text())
        notebook["cells"][-1]["outputs"][0]["text"] = printed
        (output / "mine.ipynb").write_text(json.dumps(notebook))

    monkeypatch.setattr(publishing, "build_report", build)
    with pytest.raises(DayzeroError, match=message):
        publishing.publish_site(
            ResultsDir(published.parents[1] / "results/demo"), tmp_path / "site", quiet, hide=hide
        )
    assert not (tmp_path / "site").exists()


def test_the_message_of_an_expected_error_is_checked_like_printed_text(tmp_path):
    error = nbformat.v4.new_output("error", ename="OSError", evalue="no route to falcon", traceback=[])
    save(tmp_path / "mine.ipynb", executed(error, tags=["raises-exception"]))
    private = PrivateValues(hide=["falcon"])
    private.begin_searching()
    with pytest.raises(Refusal, match=r"mine\.ipynb, line 1 holds .* falcon"):
        require_public_outputs(tmp_path / "mine.ipynb", private)


@pytest.mark.parametrize("encode", [bytes, base64.b64encode])
def test_the_words_of_a_drawing_that_is_attached_to_a_cell_are_checked(tmp_path, encode):
    cell = prose("![The rack](attachment:rack.svg)")
    cell.attachments = {"rack.svg": {"image/svg+xml": encode(b"<svg><text>falcon</text></svg>").decode()}}
    save(tmp_path / "mine.ipynb", cell)
    private = PrivateValues(hide=["falcon"])
    private.begin_searching()
    with pytest.raises(Refusal, match=r"rack\.svg in mine\.ipynb, line 1 holds .* falcon"):
        copy_author_files(PlannedReport(notebooks=["mine.ipynb"]), tmp_path, tmp_path / "copy", private)
