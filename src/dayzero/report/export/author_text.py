"""The author's text: the functions that it can call, and its blocks."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup

from dayzero.errors import DayzeroError, suggest
from dayzero.records import catalogue
from dayzero.report import text
from dayzero.report.blocks import Block, Part
from dayzero.report.export.notebook_files import read_limited, section_names
from dayzero.report.export.outside_html import PictureFinder, html_blocks, markdown_parser
from dayzero.report.export.templating import Number, as_words, fill_in, require_known
from dayzero.report.text import Point, notice, slug, unused_name
from dayzero.study.goal import Goal
from dayzero.study.report import NOTEBOOKS
from dayzero.wording import printable

MAX_TEXT_BYTES = 256 * 2**10
MAX_PLACEMENTS = 300
STATS = ("median", "min", "max")
_COMMON_LATENCIES = [
    f"{statistic}_{latency}_ms"
    for latency in ("ttft", "tpot", "itl", "e2el")
    for statistic in ("mean", "median", "p95", "p99")
]
# The values of recommendation.json that a text can quote, besides the latencies.
_WORDS = ("status", "deployment", "tied", "currency")
_CODE = ("command", "flags", "request_fields")
_COUNTS = ("replicas", "gpus")
_AMOUNTS = ("requests_per_second", "cost_per_hour", "cost_per_million_output_tokens")
Cells = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""By deployment, case and metric, an object with the attributes in STATS. Every planned case is there."""


def read_author_text(path: Path) -> str:
    content = read_limited(path, MAX_TEXT_BYTES, "the report's text")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DayzeroError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None


@dataclass
class TextFunctions:
    """The functions that the author's text can call. Before a run, they can only check its names."""

    cells: Cells
    pages: Mapping[str, Sequence[Block]] = field(default_factory=dict)
    """The blocks of each notebook, by its name."""
    complete: bool = False
    """Tables and figures depend on the results, so only in a complete study is an absent one a mistake."""
    goal: Goal | None = None
    answer: list[Block] = field(default_factory=list)
    recommended: Mapping[str, Any] = field(default_factory=dict)
    """The values of recommendation.json."""
    placed_sections: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    _placements: int = 0

    def fill_in(self, source: str, file: str) -> list[Part]:
        names = ("value", "recommendation", "section", "table", "figure")
        return fill_in(source, file, {name: getattr(self, name) for name in names})

    def value(self, deployment: object, case: object, metric: object, stat: object = "median") -> Number:
        cases = self.cells[require_known("deployment", deployment, self.cells)]
        measured = cases[require_known(f"case of {deployment} named", case, cases)]
        name = str(metric)
        if name not in measured and not catalogue.is_metric(name):
            require_known("metric", name, [*measured, *catalogue.METRICS, *_COMMON_LATENCIES])
        attribute = require_known("statistic", stat, STATS)
        if name not in measured:
            self.warnings.append(f"{deployment}/{case} has no valid result for {name}")
            return Number()
        return Number(getattr(measured[name], attribute), _stored_decimals(catalogue.metric(name)))

    def recommendation(self, key: object = None) -> Number | str | list[Block]:
        """Place its sentences, or quote a value: a number, words as Markdown, or a block of code."""
        if not self.goal:
            raise DayzeroError("this study has no recommendation; give it a goal")
        if key is None:
            self._count_placement()
            return self.answer
        latencies = [self.goal.metric_of(latency) for latency in self.goal.limits]
        known = [*_WORDS, *_COUNTS, *_AMOUNTS, *latencies, *_CODE]
        value = self.recommended.get(require_known("value of the recommendation named", key, known))
        if value is None:
            return Number()
        if key in _CODE:
            return [text.code(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))]
        if key in _WORDS:
            words = ", ".join(value) if isinstance(value, list) else value
            return re.sub(r"[\\`*_\[\]<>~&|]", r"\\\g<0>", words)
        return Number(value, 0 if key in _COUNTS else 2 if key in _AMOUNTS else 1)

    def section(self, name: object) -> list[Block]:
        self._count_placement()
        section = require_known("section", name, section_names())
        if section in self.placed_sections:
            raise DayzeroError(f"the section {section} is already placed; keep one")
        self.placed_sections.add(section)
        return [block for page in NOTEBOOKS for block in self.pages.get(page, ()) if block.section == section]

    def table(
        self, name: object, *, caption: object = None, headings: object = None, notebook: object = None
    ) -> list[Block]:
        """Place a table, by its name or caption. Its cells cannot be changed, since they are audited."""
        if not isinstance(headings, dict | None):
            raise DayzeroError('write headings as {"our heading": "yours"}')
        block = self._blocks_from("table", name, notebook)[0]
        if block.kind != "table" or (not headings and caption is None):
            return [block]
        table = BeautifulSoup(block.html, "html.parser")
        known = _rename_columns(table, headings or {})
        # Columns come and go with the results, so an absent one must not cost the whole text.
        for absent in sorted(set(headings or ()) - set(known)):
            self.warnings.append(f"the table {name} has no heading {absent}; {suggest(absent, known)}")
        html = str(table) if caption is None else _with_caption(table, as_words(caption))
        return [replace(block, html=html)]

    def figure(
        self, name: object, *more: object, caption: object = None, notebook: object = None
    ) -> list[Block]:
        """One chart or several side by side. Without a caption, they keep that of their own page."""
        charts, own_captions, absent = [], [], []
        for wanted in (name, *more):
            first, *onwards = self._blocks_from("chart", wanted, notebook)
            if first.kind == "chart":
                charts.append(first)
            else:
                absent.append(first)
            following = next((block for block in onwards if block.kind != "chart"), None)
            if following and following.kind == "caption" and following not in own_captions:
                own_captions.append(following)
        if caption is None:
            return [*charts, *own_captions, *absent]
        words = as_words(caption)
        alt = f' alt="{text.escape_attribute(" ".join(words.split()))}"'
        described = [
            replace(chart, html=re.sub(' alt="[^"]*"', lambda _: alt, chart.html)) for chart in charts
        ]
        return [*described, text.caption(words), *absent]

    def _blocks_from(self, kind: str, name: object, notebook: object) -> Sequence[Block]:
        """The table or chart of this name and the blocks after it, or a notice if the run lacks it."""
        self._count_placement()
        pages = list(self.pages)
        if notebook is not None:
            pages = [require_known("notebook", str(notebook).removesuffix(".ipynb"), pages)]
        places: dict[str, tuple[str, int]] = {}
        for page in pages:
            for position, block in enumerate(self.pages[page]):
                if block.kind == kind:
                    places[unused_name(slug(block.name), places)] = page, position
        noun = "figure" if kind == "chart" else kind
        if slug(name) not in places and not self.complete:
            self.warnings.append(f"this incomplete run has no {noun} {name}")
            why = f"This run is incomplete, and has no {noun} “{name}”."
            return [notice(Point("No valid result.", why, "warn"))]
        page, position = places[require_known(noun, slug(name), places)]
        return self.pages[page][position:]

    def _count_placement(self) -> None:
        self._placements += 1
        if self._placements > MAX_PLACEMENTS:
            raise DayzeroError(f"more than the limit of {MAX_PLACEMENTS} sections, tables and figures")


def _rename_columns(table: BeautifulSoup, headings: Mapping[str, str]) -> list[str]:
    """Returns the headings that the table had."""
    titles = [(cell, cell.get_text().strip()) for cell in table.select("thead th")]
    for cell, title in titles:
        if title in headings:
            colour_keys = cell.select(".key")
            cell.clear()
            cell.extend([*colour_keys, printable(headings[title])])
    return [title for _, title in titles]


def _with_caption(table: BeautifulSoup, caption: str) -> str:
    """The table unfolded, without its own caption and note. An empty caption leaves it with none."""
    for words in table.select("p.caption, p.note, summary, caption"):
        words.extract()
    for wrapper in table.select("details, div.table:not(.scroll)"):
        wrapper.unwrap()
    for element in table.find_all("table"):
        element["aria-label"] = printable(caption)
    content = text.titled(str(table), caption, folded=False) if caption else str(table)
    return f'<div class="table">{content}</div>'


def _stored_decimals(metric: catalogue.Metric) -> int:
    """Choose the decimals for a metric's stored unit, which the text quotes even if tables show another."""
    if metric.divisor == 1:
        return metric.decimals
    return max(1, metric.decimals - round(math.log10(metric.divisor)))


def text_blocks(parts: Sequence[Part], find_picture: PictureFinder) -> list[Block]:
    """The blocks of the filled-in text. A link may be defined anywhere in it."""
    parser = markdown_parser()
    links: dict[str, Any] = {}
    parser.parse("\n\n".join(part for part in parts if isinstance(part, str)), links)
    blocks = []
    for part in parts:
        blocks += html_blocks(parser.render(part, links), find_picture) if isinstance(part, str) else part
    return blocks
