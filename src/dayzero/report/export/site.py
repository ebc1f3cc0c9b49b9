"""Arranges the blocks of the executed notebooks, and the author's text, into pages and one article."""

import json
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from dayzero.analysis import load
from dayzero.analysis.study import Study
from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.records.layout import RECOMMENDATION, TABLES, ResultsDir
from dayzero.report.answer import answer
from dayzero.report.blocks import Block, demoted, split_title
from dayzero.report.export.author_text import TextFunctions, read_author_text, text_blocks
from dayzero.report.export.cells import CellReader
from dayzero.report.export.exporters import PageContent, export_article, export_page, joined_pages
from dayzero.report.export.folder import AUTHOR_FOLDER, page_file, write_files
from dayzero.report.export.notebook_files import METHOD, OPENING, read_notebook
from dayzero.report.export.pictures import read_picture, stored_stem
from dayzero.report.recommendation_file import recommendation_json
from dayzero.report.text import Point, escape_attribute, heading, notice
from dayzero.report.views.findings import origin
from dayzero.study.report import NOTEBOOKS, SINGLE_FILE
from dayzero.wording import count

# Our own notebooks hold every chart of a study, however large it is.
_MAX_GENERATED_NOTEBOOK_BYTES = 2**31
_FRONT_PAGE = "index.html"


def write_pages(results: ResultsDir, draft: Path, records: str, say: Say) -> list[str]:
    """Add the pages to the executed notebooks in `draft`, and return any mistakes that keep the text out.

    `records` is the link from a page to the results folder.
    """
    site = _Site(results, draft, say)
    downloads = site.downloads(records)
    summary, *chapters = map(site.page, site.planned.all_notebook_names)
    for file in site.planned.notebooks:
        if not (draft / file).exists():
            why = f"The author's notebook {file} failed."
            summary.opening.append(notice(Point("A page is missing.", why, "bad")))
    mistakes = []
    try:
        title, text, placed = site.author_text([summary, *chapters])
    except DayzeroError as error:
        title, text, placed, mistakes = None, [], set(), [str(error)]
        why = f"{site.planned.text} has a mistake."
        summary.opening.append(notice(Point("The author's text is left out.", why, "bad")))
    is_standalone = site.planned.standalone and not mistakes
    summary.file = "summary.html" if is_standalone else _FRONT_PAGE
    trouble = site.trouble(summary, downloads) if site.planned.files else []
    pages = [summary, *(page for page in chapters if page.body or page.by_author)]
    for page in pages:
        if page.by_author:
            page.opening[1:1] = trouble  # below its title
    if is_standalone:
        opening = [title, *trouble] if title else trouble
        pages.insert(0, PageContent(_FRONT_PAGE, "", "Article", opening, text, has_author_text=True))
        article = [*opening, *text]
    else:
        article = _put_text_first(title, text, placed, pages)
    exported = {page.file: export_page(page, pages, downloads) for page in pages}
    whole = {"article.md": export_article(article, pages), SINGLE_FILE: joined_pages(exported, draft)}
    write_files(draft, exported | whole)
    return mistakes


def _put_text_first(
    title: Block | None, text: list[Block], placed: set[str], pages: list[PageContent]
) -> list[Block]:
    """Open the summary with the author's text, and return the article.

    The article is the summary, each other page as a chapter, then the method. No placed section is repeated.
    """
    summary, *chapters = pages
    rest = [block for block in summary.body if block.section not in placed]
    summary.opening = [title if title and block.level == 1 else block for block in summary.opening]
    summary.body, summary.has_author_text = [*text, *rest], bool(text)
    article = [*summary.opening, *text, *(block for block in rest if block.section != METHOD)]
    for page in chapters:
        body = [block for block in page.body if block.section not in placed]
        if page.by_author:
            own_title, attribution = page.opening[0], page.opening[-1]
            article += demoted([own_title, attribution, *(body if page.notebook in NOTEBOOKS else page.body)])
        elif body:
            article += [heading(page.label, 2), *demoted(body)]
    return article + [block for block in rest if block.section == METHOD]


class _Site:
    """Reads the parts of a site, and writes the files that they show or link to."""

    def __init__(self, results: ResultsDir, draft: Path, say: Say) -> None:
        self.results, self.draft, self.say = results, draft, say
        self.planned = results.manifest().report

    @cached_property
    def study(self) -> Study:
        return load(self.results)

    def downloads(self, records: str) -> dict[str, str]:
        """The address of each file of the results that the pages link to, by its name.

        No link leaves the report's folder, so that it can be sent alone. Unless the results are inside it, as
        on a site, it gets copies of the tables, but none of the study file, which may hold secrets.
        """
        tables = [self.results.folder / name for name in (*TABLES, RECOMMENDATION)]
        if PurePosixPath(records).parts[:1] == ("..",):
            copies = {f"tables/{file.name}": file.read_bytes() for file in tables if file.exists()}
            write_files(self.draft, copies)
            return {PurePosixPath(address).name: address for address in copies}
        linked = filter(Path.exists, [*tables, self.results.study_file, self.results.lock_file])
        return {file.name: f"{records}/{file.relative_to(self.results.folder)}" for file in linked}

    def trouble(self, summary: PageContent, downloads: dict[str, str]) -> list[Block]:
        """One linked line if the run is incomplete or has a serious finding, and else nothing."""
        said = [] if self.study.complete else ["is incomplete"]
        if serious := len(self.study.findings.query("severity == 'problem' and code != 'missing_results'")):
            said.append(f"has {count(serious, 'serious finding')}")
        target = 'data-see="findings"' if self.study.complete else f'href="{summary.file}"'
        if "summary" in self.planned.notebook_names:  # the author's need not have the details
            target = f'href="{escape_attribute(downloads.get("findings.csv", summary.file))}"'
        link = f"<a {target}>This run {' and '.join(said)}.</a>"
        return [Block("text", f'<aside class="notice bad"><p>{link}</p></aside>')] if said else []

    def page(self, name: str) -> PageContent:
        """Read a notebook. An author's opening begins with the title, and ends with the attribution."""
        file, label = f"{name}.ipynb", name.capitalize() if name in NOTEBOOKS else name
        page = partial(PageContent, page_file(name), name, label)
        if file not in self.planned.notebooks:
            reader = CellReader(f"figures/{name}-plot-", trusted=True)
            blocks = reader.blocks(read_notebook(self.draft / file, _MAX_GENERATED_NOTEBOOK_BYTES))
            write_files(self.draft, reader.files)
            opening = [block for block in blocks if block.section == OPENING]
            return page(opening, [block for block in blocks if block.section != OPENING])
        if not (self.draft / file).exists():
            return page([heading(label, 1)], [])
        find = partial(self._copy_picture, file)
        reader = CellReader(f"{AUTHOR_FOLDER}/figures/{name}-", trusted=False, find_stored_picture=find)
        title, body = split_title(reader.blocks(read_notebook(self.draft / file)))
        write_files(self.draft, reader.files)
        # A copy of one of our notebooks has these notices in its own opening.
        notices = [] if any(block.section == OPENING for block in body) else list(origin(self.study))
        source = f"This comes from {file}; dayzero does not check its numbers."
        notices.append(Point("By the study's author.", source))
        return page([title or heading(label, 1), *map(notice, notices)], body, by_author=True)

    def author_text(self, pages: list[PageContent]) -> tuple[Block | None, list[Block], set[str]]:
        """Its title, its other blocks, and the sections that it places."""
        if not (file := self.planned.text):
            return None, [], set()
        functions = text_functions(self.study, {page.notebook: page.body for page in pages})
        parts = functions.fill_in(read_author_text(self.results.author_dir / file), file)
        for warning in dict.fromkeys(functions.warnings):
            self.say(f"report: {file}: {warning}")
        title, body = split_title(text_blocks(parts, partial(self._copy_picture, file)))
        if self.planned.standalone and not title and self.study.manifest.title:
            title = heading(self.study.manifest.title, 1)
        return title, body, functions.placed_sections

    def _copy_picture(self, document: str, address: str) -> str | None:
        stem = stored_stem(document, address)
        for stored in self.planned.pictures:
            if stored.rpartition(".")[0] == stem:
                content, suffix = read_picture(self.results.author_dir / stored)
                name = f"{AUTHOR_FOLDER}/{stem}{suffix}"
                write_files(self.draft, {name: content})
                return name
        return None


def text_functions(study: Study, pages: dict[str, list[Block]]) -> TextFunctions:
    cells = {own.name: {case.name: case.stats for case in own.cases} for own in study.deployments}
    if not (found := study.recommendation):
        return TextFunctions(cells, pages, study.complete)
    sentences, values = [notice(answer(study, found))], json.loads(recommendation_json(study, found))
    return TextFunctions(cells, pages, study.complete, found.goal, sentences, values | values["latencies"])
