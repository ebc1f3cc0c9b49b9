"""The document model. A page, and the article, is a list of blocks, and a block holds safe HTML.

The HTML is safe because `text` and `tables` escape what they are given, and `export.outside_html` sanitises
all other HTML. A page shows it as it is, and `markdown` derives the article from it.
"""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

VIEWER_WRAPPER = '<div class="tex2jax_ignore mathjax_ignore">'
"""Opens a block in a notebook, so that Jupyter typesets no formula in it."""


@dataclass(frozen=True)
class Block:
    kind: Literal["heading", "text", "prose", "table", "chart", "caption"]
    """`prose` is what a person wrote, and `text` is what dayzero made from the records."""
    html: str
    """A heading has no <h> tag here, so that its level can change."""
    name: str = ""
    """The text of a heading, or the name by which the author places a table or a chart."""
    level: int = 0
    section: str = ""

    @property
    def element(self) -> str:
        """The HTML, with a heading's tag."""
        return f"<h{self.level}>{self.html}</h{self.level}>" if self.level else self.html

    @property
    def markdown(self) -> str:
        from dayzero.report.markdown import to_markdown  # a notebook's kernel needs no HTML parser

        return to_markdown(self.element, link_addresses=self.kind == "prose")

    def _repr_mimebundle_(self, **_options: object) -> tuple[dict[str, str], dict[str, Any]]:
        words = html.unescape(re.sub("<[^>]*>", "", re.sub("</(t[dh]|p|summary)>", " ", self.html)))
        data = {"text/html": f"{VIEWER_WRAPPER}{self.element}</div>", "text/plain": words}
        return data, {"dayzero": {"kind": self.kind, "name": self.name, "level": self.level}}

    def __repr__(self) -> str:
        return self.markdown


Part = str | list[Block]
"""Markdown, or generated blocks that the author has placed."""


def demoted(blocks: Iterable[Block]) -> list[Block]:
    """The blocks with each heading one level lower."""
    return [replace(block, level=min(block.level + 1, 6)) if block.level else block for block in blocks]


def split_title(blocks: Sequence[Block]) -> tuple[Block | None, list[Block]]:
    """Take a leading first-level heading off, and move any other headings below that level."""
    title = blocks[0] if blocks and blocks[0].level == 1 else None
    rest = list(blocks[1:] if title else blocks)
    if any(block.level == 1 for block in rest):
        rest = demoted(rest)
    return title, rest
