"""Renders a block's HTML as GitHub-flavoured Markdown, in which its text stays text."""

import re
from typing import Any
from urllib.parse import quote

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter
from rich.cells import cell_len

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Markup; an entity; an underscore that could open or close emphasis; a "!" that a link could follow.
_MARKUP = re.compile(r"[\\`*\[\]|#$~<>]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|!$")
_LIST_MARK = re.compile(r"^(\d+(?=[.)])|(?=[-+=]))([-+=.)])(?=\s|$|[-=])", re.M)
# What would turn a bare address into a link, and the braces of a site generator's templates.
_ADDRESS_OR_TEMPLATE = re.compile(r":(?=//)|(?<=www)\.|[@{}]", re.I)
_LONGEST_REPEATED_TITLE = 200


def to_markdown(html: str, *, link_addresses: bool, padded: bool = False) -> str:
    """With `link_addresses`, a viewer may turn a bare address into a link, except in a table.

    `padded` lines up a table's columns for a terminal. In an article, one long cell would widen every row.
    """
    converter: Any = _Converter(heading_style="atx", bullets="-")
    converter.link_addresses, converter.padded = link_addresses, padded
    return str(converter.convert_soup(BeautifulSoup(html, "html.parser"))).strip()


def span(cell: Tag, attribute: str) -> int:
    """A table cell's `rowspan` or `colspan`."""
    value = str(cell.get(attribute, "1"))
    return int(value) if re.fullmatch(r"[1-9][0-9]{0,5}", value) else 1


def own_rows(table: Tag) -> list[Tag]:
    """A table's rows, without those of the tables inside it."""
    parts = [table, *_children(table, "thead", "tbody", "tfoot")]
    return [row for part in parts for row in _children(part, "tr")]


def cells_of(row: Tag) -> list[Tag]:
    return _children(row, "td", "th")


def _children(parent: Tag, *names: str) -> list[Tag]:
    return [child for child in parent.children if isinstance(child, Tag) and child.name in names]


class _Converter(MarkdownConverter):
    """markdownify, with stricter escaping, our notices and captions, and tables with several title rows."""

    link_addresses = False
    padded = False

    def process_tag(self, node: Tag, parent_tags: set[str] | None = None) -> str:
        if node.name == "table":
            return self._table(node)
        return str(super().process_tag(node, parent_tags))  # type: ignore[misc]

    def escape(self, text: str, parent_tags: set[str]) -> str:
        text = _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), text)
        if "table" in parent_tags or not self.link_addresses:
            text = _ADDRESS_OR_TEMPLATE.sub(r"\\\g<0>", re.sub(r"\s+", " ", text))  # it may be a server's
        return text if "table" in parent_tags else _LIST_MARK.sub(r"\1\\\2", text)

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if el.get("id"):  # only `exporters.linked` makes these; the sanitiser keeps no id
            return str(el)
        if "_noformat" in parent_tags or not el.get("href"):
            return text
        return f"[{text.strip()}]({_quoted_url(el['href'])})"

    def convert_strong(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "_noformat" not in parent_tags and _needs_tags(el, text):
            return f"<{el.name}>{text}</{el.name}>"
        base: Any = super()
        convert = base.convert_em if el.name in ("em", "i") else base.convert_strong
        return str(convert(el, text, parent_tags))

    convert_b = convert_em = convert_i = convert_strong

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        description = self.escape(" ".join(str(el.get("alt", "")).split()), parent_tags)
        # Our charts have a PNG beside the page's SVG, and more viewers show that.
        return f"![{description}]({_quoted_url(el.get('data-png') or el['src'])})"

    def convert_code(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "_noformat" in parent_tags:
            return text
        # A blank line, or a bar in a table, would end the span early.
        line = " ".join(text.split())
        if "table" in parent_tags:
            line = line.replace("|", "\\|")
        return str(super().convert_code(el, line, parent_tags))  # type: ignore[misc]

    convert_kbd = convert_samp = convert_code

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        code = el.get_text().rstrip()
        if "_inline" in parent_tags:
            return self.convert_code(el, code, parent_tags)
        classes = el.code.get_attribute_list("class") if el.code else []
        language = re.search(r"language-([\w+-]+)", " ".join(classes))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
        return f"\n\n{fence}{language[1] if language else ''}\n{code}\n{fence}\n\n"

    def convert_p(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if _has_class(el, "caption"):
            return self.convert_summary(el, text, parent_tags)
        return str(super().convert_p(el, text, parent_tags))  # type: ignore[misc]

    def convert_summary(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n**{text.strip()}**\n\n" if text.strip() else ""

    def convert_aside(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return str(self.convert_blockquote(el, text, parent_tags))  # type: ignore[attr-defined]

    def _table(self, table: Tag) -> str:
        caption = "".join(self.process_tag(part, set()) for part in _children(table, "caption")).strip()
        rows = own_rows(table)
        grid = self._grid(rows)
        if not any(grid):
            return caption
        head_rows = sum(row.parent is not None and row.parent.name == "thead" for row in rows)
        if not head_rows and not rows[0].td:
            head_rows = 1
        # Markdown has one row of titles, so several are joined. A deployment reads best before its metric.
        head = grid[:head_rows][::-1] if _has_class(rows[0], "groups") else grid[:head_rows]
        columns = range(len(grid[0]))
        titles = [" ".join(dict.fromkeys(row[column] for row in head)).strip() for column in columns]
        last_titles = cells_of(rows[head_rows - 1])
        numbers = {column for column, cell in enumerate(last_titles) if _has_class(cell, "number")}
        rule = ["--:" if column in numbers else "---" for column in columns]
        cells = [titles, rule, *grid[head_rows:]]
        lines = "\n".join(f"| {' | '.join(line)} |" for line in (_padded(cells) if self.padded else cells))
        return f"\n\n{caption}\n\n{lines}\n\n"

    def _grid(self, rows: list[Tag]) -> list[list[str]]:
        """The text at each place of the table. A title that spans several places is repeated in each."""
        places: dict[tuple[int, int], str] = {}
        for top, row in enumerate(rows):
            left = 0
            for cell in cells_of(row):
                while (top, left) in places:
                    left += 1
                text = self._cell_text(cell)
                repeated = text if cell.name == "th" and len(text) <= _LONGEST_REPEATED_TITLE else ""
                for down in range(min(span(cell, "rowspan"), len(rows) - top)):
                    for across in range(span(cell, "colspan")):
                        places[top + down, left + across] = repeated
                places[top, left] = text
        width = max((left + 1 for _, left in places), default=0)
        return [[places.get((top, left), "") for left in range(width)] for top in range(len(rows))]

    def _cell_text(self, cell: Tag) -> str:
        if any(part.name == "table" for part in cell.descendants if isinstance(part, Tag)):
            return self.escape(cell.get_text(" "), {"table"}).strip()
        parts = (self.process_element(child, {"table", "_inline"}) for child in cell.children)  # type: ignore[attr-defined]
        return " ".join("".join(parts).split())


def _needs_tags(emphasis: Tag, text: str) -> bool:
    """Whether a viewer would show asterisks, as between punctuation and a word: `**注意：**数据`."""
    before = emphasis.previous_sibling.get_text()[-1:] if emphasis.previous_sibling else ""
    after = emphasis.next_sibling.get_text()[:1] if emphasis.next_sibling else ""
    edges = (before, text[:1]), (after, text[-1:])
    return any(outside.isalnum() and inside.strip() and not inside.isalnum() for outside, inside in edges)


def _padded(rows: list[list[str]]) -> list[list[str]]:
    """Give each column one width. The second row is the rule, which marks the columns of numbers."""
    columns = []
    for title, rule, *cells in zip(*rows, strict=True):
        width = max(map(cell_len, [title, rule, *cells]))
        pad = str.rjust if rule.endswith(":") else str.ljust
        texts = [title, rule.rjust(width, "-"), *cells]
        # A Chinese character takes two cells of a terminal.
        columns.append([pad(text, width + len(text) - cell_len(text)) for text in texts])
    return [list(row) for row in zip(*columns, strict=True)]


def _has_class(element: Tag, name: str) -> bool:
    return name in element.get_attribute_list("class")


def _quoted_url(url: object) -> str:
    return quote(str(url), safe="%/:?#=&@+,;~!$'*")
