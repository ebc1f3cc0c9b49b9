"""Reads the blocks of a page from the cells of an executed notebook."""

import base64
import html
import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

from nbformat import NotebookNode

from dayzero.errors import DayzeroError
from dayzero.report import text
from dayzero.report.blocks import VIEWER_WRAPPER, Block
from dayzero.report.export.notebook_files import sections, tag_value
from dayzero.report.export.outside_html import PictureFinder, html_blocks, markdown_parser
from dayzero.report.export.pictures import checked_picture

_IMAGE_TYPES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp")
_NAME_TAG = "name:"
"""Begins the tag by which a cell names its tables and figures, for the author's text to place."""
# What a plotting call returns when it is a cell's last line, such as <Axes: > or Text(0.5, 1.0, 'Title').
_PLOT_RETURN_VALUE = re.compile(r"(array\()?[\[(]*(<(Axes|Figure|BarContainer|matplotlib\.)|Text\()")


@dataclass
class CellReader:
    """Reads one notebook. Pictures that are inside the notebook are collected in `files`."""

    file_prefix: str
    """The nth such picture becomes the file `file_prefix` + n."""
    trusted: bool
    """Whether outputs that claim to come from dayzero's library are taken without sanitising."""
    find_stored_picture: PictureFinder = lambda address: None
    files: dict[str, bytes] = field(default_factory=dict)

    def blocks(self, notebook: NotebookNode) -> list[Block]:
        """Every block of the notebook's page, each with the name of its section."""
        blocks: list[Block] = []
        for section in sections(notebook):
            # An author's copy of our notebook keeps its empty sections. Their headings stay off the page.
            for cell in section.page_cells[1:] if section.shows_nothing else section.page_cells:
                blocks += [replace(block, section=section.name) for block in self._cell_blocks(cell)]
        return blocks

    def _cell_blocks(self, cell: NotebookNode) -> list[Block]:
        if cell.cell_type == "markdown":
            return self._from_html(markdown_parser().render(cell.source), cell.get("attachments"))
        blocks = [block for output in cell.get("outputs", ()) for block in self._output_blocks(output)]
        if name := tag_value(cell, _NAME_TAG):
            return [replace(one, name=name) if one.kind in ("table", "chart") else one for one in blocks]
        return blocks

    def _output_blocks(self, output: NotebookNode) -> list[Block]:
        if output.output_type == "stream":
            return [text.code(output.text)] if output.text.strip() else []
        if output.output_type == "error":
            return [text.code(f"{output.ename}: {output.evalue}")]
        metadata = output.metadata.get("dayzero")
        if not isinstance(metadata, dict) or "kind" not in metadata:
            return self._foreign_blocks(output)
        if self.trusted:
            return [_library_block(output.data, metadata)]
        if metadata["kind"] == "chart" and (file := self._extract(_data_address(output.data))):
            return [_chart(metadata, f'src="{html.escape(file)}"')]
        if metadata["kind"] == "caption":
            return [text.caption(output.data.get("text/plain", ""))]
        return self._foreign_blocks(output, str(metadata.get("name", "")))

    def _foreign_blocks(self, output: NotebookNode, table_name: str = "") -> list[Block]:
        """The richest form of the output that shows anything without a script."""
        data = output.data
        blocks = self._from_html(_unwrapped(data.get("text/html", "")))
        if blocks := blocks or self._from_html(markdown_parser().render(data.get("text/markdown", ""))):
            # As a table, the author's text can place it.
            as_table = partial(replace, kind="table", name=table_name or "table")
            return [as_table(one) if one.kind == "prose" and "<table" in one.html else one for one in blocks]
        if file := self._extract(_data_address(data)):
            return [_picture(output, file)]
        plain = data.get("text/plain", "")
        if not plain.strip() or plain.startswith("<IPython.") or _PLOT_RETURN_VALUE.match(plain):
            return []
        return [text.code(plain)]

    def _from_html(self, source: str, attachments: dict[str, Any] | None = None) -> list[Block]:
        try:
            return html_blocks(source, partial(self._find_picture, attachments or {}))
        except DayzeroError as error:
            return [text.notice(text.Point("A part is left out here,", f"because {error}.", "bad"))]

    def _find_picture(self, attachments: dict[str, Any], address: str) -> str | None:
        if address.startswith("attachment:"):
            name = address.removeprefix("attachment:")
            address = _data_address(attachments.get(name) or attachments.get(unquote(name)) or {})
        if address.startswith("data:"):
            return self._extract(address)
        return self.find_stored_picture(address)

    def _extract(self, address: str) -> str | None:
        """Make a file of the picture in a data: address."""
        header, _, payload = address.partition(",")
        try:
            raw = unquote_to_bytes(payload)
            content, suffix = checked_picture(base64.b64decode(raw) if header.endswith(";base64") else raw)
        except ValueError:
            return None
        name = f"{self.file_prefix}{len(self.files) + 1}{suffix}"
        self.files[name] = content
        return name


def _library_block(data: dict[str, str], metadata: dict[str, Any]) -> Block:
    kind, name = metadata["kind"], metadata["name"]
    if kind == "heading":
        return text.heading(name, metadata["level"])
    if kind == "chart":
        return _chart(metadata, f'src="figures/{name}.svg" data-png="figures/{name}.png"')
    return Block(kind, _unwrapped(data["text/html"]), name)


def _chart(metadata: dict[str, Any], sources: str) -> Block:
    title = text.escape_attribute(" ".join(str(metadata.get("title", "")).split()))
    return Block("chart", f'<img {sources} alt="{title}">', str(metadata.get("name", "")))


def _unwrapped(source: str) -> str:
    is_wrapped = source.startswith(VIEWER_WRAPPER)
    return source.removeprefix(VIEWER_WRAPPER).removesuffix("</div>") if is_wrapped else source


def _data_address(data: dict[str, str]) -> str:
    """The picture of an output or an attachment as a data: address, which is empty if it has none."""
    content = next(filter(None, map(data.get, _IMAGE_TYPES)), "")
    return f"data:,{quote(content)}" if content.lstrip().startswith("<") else f"data:;base64,{content}"


def _picture(output: NotebookNode, file: str) -> Block:
    """A figure that the library did not draw. It is named after its file."""
    settings = output.metadata.get(next(filter(output.data.get, _IMAGE_TYPES)))
    settings = settings if isinstance(settings, dict) else {}
    description = text.escape_attribute(str(settings.get("alt", "A figure from the notebook")))
    width = f' width="{settings["width"]}"' if isinstance(settings.get("width"), int) else ""
    image = f'<img class="own-size" src="{html.escape(file)}" alt="{description}"{width}>'
    return Block("chart", image, PurePosixPath(file).stem)
