"""Makes blocks that run and fetch nothing from Markdown and HTML that dayzero did not write."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate, groupby
from typing import Any

import nh3
from bs4 import BeautifulSoup, Tag
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis

from dayzero.errors import DayzeroError
from dayzero.report.blocks import Block
from dayzero.report.markdown import cells_of, own_rows, span
from dayzero.wording import printable

MAX_DEPTH = 100
MAX_TABLE_CELLS = 1_000_000
_TAGS = (nh3.ALLOWED_TAGS | {"tfoot"}) - {"area", "map", "header", "footer", "nav"}
_CELL_ATTRIBUTES = {"colspan", "rowspan", "scope"}
_ATTRIBUTES = {
    "*": {"class", "style", "title"},
    "a": {"href"},
    "details": {"open"},
    "img": {"src", "alt", "width"},
    "ol": {"start"},
    "table": {"aria-label"},
    "td": _CELL_ATTRIBUTES,
    "th": _CELL_ATTRIBUTES,
}
_STYLES = {"background", "background-color", "color", "font-style", "font-weight", "text-align"}
_TAG_START = re.compile(r"<(?=/?([A-Za-z][\w:-]*))")
_ANY_TAG = re.compile(r"<(/?)([A-Za-z]+[1-6]?)(?=[\s>])(?![^<>]*/>)")
_NEVER_CLOSED = {"br", "col", "hr", "img", "input", "link", "meta", "wbr"}
_MAY_STAY_OPEN = _NEVER_CLOSED | {"dd", "dt", "li", "p", "td", "th", "tr"}
# pandas' Styler gives each cell an id, and styles it by a rule such as `#T_1_row0_col0 {color: red}`.
_STYLER_ID = re.compile(r"#(T_\w+)")

PictureFinder = Callable[[str], str | None]
"""Gives the report's file for an image's address, or None if there is no such picture."""


def markdown_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    # Chinese and Japanese have no spaces between words.
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.core.ruler.push("join_wide_lines", _join_lines)
    parser.add_render_rule("html_inline", _escape_unknown_tags)
    parser.add_render_rule("html_block", _escape_unknown_tags)
    # Addresses are checked after rendering, so that one rule covers Markdown and HTML.
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser


def _escape_unknown_tags(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    """In prose, <think> or <your-model> is a word to show, and not a tag to drop."""
    return _TAG_START.sub(lambda match: "<" if match[1].lower() in _TAGS else "&lt;", tokens[index].content)


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Let `**注意：**数据` be bold. CommonMark wants a space after a mark that follows punctuation."""
    start, first_new = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    if state.src[start] == "*" and (_is_wide(before) or _is_wide(after)):
        for delimiter in state.delimiters[first_new:]:
            delimiter.open, delimiter.close = bool(after.strip()), bool(before.strip())
    return True


def _join_lines(state: StateCore) -> None:
    """Drop a line break inside a sentence, which a browser would show as a space."""
    for tokens in (block.children for block in state.tokens if block.children):
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
            edges = before.content[-1:], after.content[:1]
            # Korean is wide too, but has spaces.
            is_unspaced = all(_is_wide(edge) and "HANGUL" not in unicodedata.name(edge, "") for edge in edges)
            if token.type == "softbreak" and is_unspaced:
                token.type = "text"


def _is_wide(character: str) -> bool:
    return bool(character) and unicodedata.east_asian_width(character) in "WF"


def html_blocks(source: str, find_picture: PictureFinder) -> list[Block]:
    """Sanitise the HTML, and split it at its headings. HTML that would take too long is an error."""
    soup = _sanitized(printable(source))
    for image in soup.find_all("img"):
        _localize_image(soup, image, find_picture)
    for table in soup.find_all("table"):
        if not table.find_parent(class_="scroll"):
            table.wrap(soup.new_tag("div", attrs={"class": "scroll table", "tabindex": "0"}))
    blocks = []
    for is_heading, elements in groupby(list(soup.children), _is_heading):
        if is_heading:
            blocks += [_heading(element) for element in elements if isinstance(element, Tag)]
            continue
        prose = soup.new_tag("div", attrs={"class": "written"})
        prose.extend(list(elements))
        if prose.get_text().strip() or prose.find(["img", "hr"]):
            blocks.append(Block("prose", str(prose)))
    return blocks


def _localize_image(soup: BeautifulSoup, image: Tag, find_picture: PictureFinder) -> None:
    """Point the image at a file of the report. A remote image becomes a link, a missing one a note."""
    address, description = str(image.get("src", "")), str(image.get("alt", ""))
    if re.match(r"(https?:)?//", address.strip(), re.I):
        link = soup.new_tag("span") if image.find_parent("a") else soup.new_tag("a", href=address)
        link.string = description or address
        image.replace_with(link)
    elif file := find_picture(address):
        image["src"], image["alt"] = file, description
    else:
        image.replace_with(f"[missing picture: {description or address[:80]}]")


def _is_heading(element: object) -> bool:
    return isinstance(element, Tag) and bool(re.fullmatch("h[1-6]", element.name))


def _heading(element: Tag) -> Block:
    text = " ".join(element.get_text().split())
    return Block("heading", element.decode_contents(), text, int(element.name[1]))


def _sanitized(html: str) -> BeautifulSoup:
    """Parse the HTML without its scripts, frames and style sheets. Images keep their addresses."""
    _require_shallow(html, _MAY_STAY_OPEN)
    clean = nh3.clean(
        _with_styler_rules_inline(html),
        tags=_TAGS,
        clean_content_tags={"script", "style", "svg", "title"},
        attributes=_ATTRIBUTES,
        attribute_filter=_filter_attribute,
        filter_style_properties=_STYLES,
        url_schemes={"http", "https", "mailto", "data", "attachment"},
    )
    _require_shallow(clean, _NEVER_CLOSED)
    soup = BeautifulSoup(clean, "html.parser")
    if sum(map(_table_size, soup.find_all("table"))) > MAX_TABLE_CELLS:
        raise DayzeroError(f"its tables have more than the limit of {MAX_TABLE_CELLS:,} cells")
    return soup


def _table_size(table: Tag) -> int:
    """Count the cells that the table has in Markdown, where all rows are equally wide and no cell spans."""
    rows = own_rows(table)
    changes_of_width = [0] * (len(rows) + 1)
    for top, row in enumerate(rows):
        for cell in cells_of(row):
            changes_of_width[top] += span(cell, "colspan")
            changes_of_width[min(top + span(cell, "rowspan"), len(rows))] -= span(cell, "colspan")
    return len(rows) * max(accumulate(changes_of_width))


def _require_shallow(html: str, uncounted: set[str]) -> None:
    """Refuse deeply nested HTML. Parsing time grows with the square of the depth, and conversion recurses."""
    depth = 0
    for closing, name in _ANY_TAG.findall(html):
        if name.lower() not in uncounted:
            depth = max(depth - 1, 0) if closing else depth + 1
        if depth > MAX_DEPTH:
            raise DayzeroError(f"its HTML is nested deeper than the limit of {MAX_DEPTH} tags")


def _filter_attribute(tag: str, attribute: str, value: str) -> str | None:
    if attribute == "href" and re.sub(r"[\x00-\x20]", "", value).lower().startswith(("data:", "attachment:")):
        return None
    if attribute == "style" and re.search(r"url|image|\\", value, re.I):
        return None
    return value


def _with_styler_rules_inline(html: str) -> str:
    if "#T_" not in html:
        return html
    soup = BeautifulSoup(html, "html.parser")
    styles: dict[str, list[str]] = defaultdict(list)
    for sheet in soup.find_all("style"):
        for rule in sheet.get_text().split("}"):
            selectors, _, declarations = rule.partition("{")
            for selector in selectors.split(","):
                if match := _STYLER_ID.fullmatch(selector.strip()):
                    styles[match[1]].append(" ".join(declarations.split()))
    for cell in soup.find_all(["td", "th"], id=styles.__contains__):
        cell["style"] = " ".join(styles[str(cell["id"])])
    return str(soup)
