"""Renders lists of blocks as pages, which load no script or font, as one file, and as the article."""

import base64
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from bs4 import BeautifulSoup, Tag
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dayzero.report.blocks import Block
from dayzero.report.text import slug
from dayzero.study.report import SINGLE_FILE

MAX_EMBEDDED_BYTES = 50 * 2**20
"""Of all pictures in the single file. A later one is replaced by its description."""
_MEDIA_TYPES = {".svg": "svg+xml", ".jpg": "jpeg"}
_LINK = re.compile(r'<a data-see="([^"]*)">')
"""`text.point_html` writes it, with the names of the targets that would do, the best first."""
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, undefined=StrictUndefined
)


@dataclass
class PageContent:
    file: str
    notebook: str
    """Empty for a standalone article, whose page has no words of ours."""
    label: str
    """Its name in the header of every page."""
    opening: list[Block]
    body: list[Block]
    by_author: bool = False
    has_author_text: bool = False


def export_page(page: PageContent, pages: Sequence[PageContent], downloads: Mapping[str, str]) -> str:
    """One of `pages` as HTML. Its footer links to `downloads`, which are addresses by their label."""
    blocks = linked([*page.opening, *page.body], {one.file: [*one.opening, *one.body] for one in pages})
    values = {"page": page, "pages": pages, "downloads": downloads, "anchors": _anchors(blocks)}
    template = _TEMPLATES.get_template("page.html.j2")
    return template.render(values, blocks=blocks, single_file=SINGLE_FILE) + "\n"


def export_article(blocks: Sequence[Block], pages: Sequence[PageContent] = ()) -> str:
    """The blocks as Markdown. Charts in a row share a paragraph. A link may lead on to one of `pages`."""
    article, before = [], ""
    # No page links into the article, so the pages' own links need no anchors in it.
    targets = {page.file: [one for one in page.body if one.level or one.kind == "table"] for page in pages}
    for block in linked(blocks, targets):
        if markdown := block.markdown:
            article += ["\n" if block.kind == before == "chart" else "\n\n", markdown]
        before = block.kind
    return "".join(article[1:]) + "\n"


def _anchors(blocks: Sequence[Block]) -> list[str]:
    """For each block, the id by which a link reaches it, or "". Only headings below the title have one."""
    anchors = []
    seen: Counter[str] = Counter()
    for block in blocks:
        anchor = (slug(block.name) or "section") if block.level > 1 else ""
        seen[anchor] += 1
        # A name never has two hyphens in a row, so a numbered anchor cannot equal another.
        anchors.append(f"{anchor}--{seen[anchor]}" if anchor and seen[anchor] > 1 else anchor)
    return anchors


def linked(blocks: Sequence[Block], pages: Mapping[str, Sequence[Block]]) -> list[Block]:
    """Link each finding to its table or section, and give that an anchor. `pages` has the blocks by file."""
    here = _targets(blocks)
    files = {name: file for file, own in reversed(list(pages.items())) for name in _targets(own)}
    files |= dict.fromkeys(here, "")

    def best(names: str) -> str:
        return next((name for name in names.split() if name in files), "")

    def link(found: re.Match[str]) -> str:
        name = best(found[1])
        return f'<a href="{quote(files[name])}#see-{quote(name)}">' if name else "<a>"

    everywhere = (block for own in (blocks, *pages.values()) for block in own)
    wanted = {best(names) for block in everywhere for names in _LINK.findall(block.html)}
    result = []
    for position, block in enumerate(blocks):
        names = sorted(name for name in wanted if here.get(name) == position)
        result += [Block("text", f'<a id="see-{name}"></a>', section=block.section) for name in names]
        result.append(replace(block, html=_LINK.sub(link, block.html)))
    return result


def _targets(blocks: Sequence[Block]) -> dict[str, int]:
    """The position of each section's heading, and of the first table with each name."""
    positions: dict[str, int] = {}
    for position, block in enumerate(blocks):
        if block.level or block.kind == "table":
            positions.setdefault(block.section if block.level else block.name, position)
    positions.pop("", None)
    return positions


def joined_pages(pages: Mapping[str, str], folder: Path) -> str:
    """Join pages, by their names in `folder`, into a file that needs no other. The first gives the title.

    A page's name becomes its anchor, and the prefix of the anchors in it. The style shows one page at a time.
    """
    documents = {file: BeautifulSoup(page, "html.parser") for file, page in pages.items()}
    parts = {file: _as_part(document, file) for file, document in documents.items()}
    anchors = {*parts, *(str(element["id"]) for part in parts.values() for element in part.select("[id]"))}
    for file, part in parts.items():
        for link in part.select("a[href]"):
            _point_inside(link, file, anchors)
    _embed_pictures([image for part in parts.values() for image in part.select("img")], folder)
    first = next(iter(documents.values()))
    first.select("body")[0].extend(list(parts.values()))
    return str(first)


def data_address(name: str, content: bytes) -> str:
    suffix = PurePosixPath(name).suffix
    return f"data:image/{_MEDIA_TYPES.get(suffix, suffix[1:])};base64,{base64.b64encode(content).decode()}"


def _as_part(document: BeautifulSoup, file: str) -> Tag:
    """Move a page's content out of its body."""
    language = str(document.select("html")[0]["lang"])
    part = document.new_tag("div", attrs={"class": "joined-page", "id": file, "lang": language})
    part.extend(list(document.select("body")[0].children))
    for element in part.select("[id]"):
        element["id"] = f"{file}/{element['id']}"
    return part


def _point_inside(link: Tag, file: str, anchors: set[str]) -> None:
    """A link to a file that is no page is dropped from the footer, and elsewhere becomes plain text."""
    address = str(link["href"])
    if address.lower().startswith(("http:", "https:", "mailto:")):
        return
    path, _, fragment = address.partition("#")
    page = unquote(path).removeprefix("./") or file
    if target := next((one for one in (f"{page}/{unquote(fragment)}", page) if one in anchors), None):
        link["href"] = f"#{target}"
    elif link.find_parent("footer"):
        link.decompose()
    else:
        link.unwrap()


def _embed_pictures(images: list[Tag], folder: Path) -> None:
    room = MAX_EMBEDDED_BYTES
    for image in images:
        name = unquote(str(image["src"]))
        content = (folder / name).read_bytes() if (folder / name).is_file() else None
        if content is None or len(content) > room:
            image.replace_with(f"[{image.get('alt') or name}]")
            continue
        room -= len(content)
        image["src"] = data_address(name, content)
        del image["data-png"]
