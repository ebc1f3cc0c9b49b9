"""Puts a page's blocks into a whole HTML file, which runs no script and fetches only its own figures."""

import html
import re
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from urllib.parse import quote

from dayzero.analysis.outline import SUMMARY, Page
from dayzero.analysis.results import StudyResults
from dayzero.analysis.sections.opening import title
from dayzero.analysis.wording import printable


def page_html(
    study: StudyResults, page: Page, pages: Sequence[Page], body: Sequence[str], records: str
) -> str:
    """`records` is the path from the page to results/<study>."""
    assets = files("dayzero.analysis")
    sections = [match for part in body if (match := re.fullmatch(r'<h2 id="([^"]*)">(.*)</h2>', part, re.S))]
    jumps = "".join(f'<a href="#{match[1]}">{match[2]}</a>' for match in sections)
    contents = [f'<nav class="contents" aria-label="On this page">{jumps}</nav>'] * (page is not SUMMARY)
    first = body.index(sections[0][0]) if sections else len(body)
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(title(study, "" if page is SUMMARY else page.title))),
        style=(assets / "page.css").read_text("utf-8"),
        pages="".join(_link(each, current=each is page) for each in pages),
        body="\n".join([*body[:first], *(contents if len(sections) > 2 else []), *body[first:]]),
        notebook=page.notebook,
        records=quote(records),
    )


def _link(page: Page, *, current: bool) -> str:
    mark = ' aria-current="page"' if current else ""
    return f'<a href="{page.file}"{mark}>{page.title}</a>'
