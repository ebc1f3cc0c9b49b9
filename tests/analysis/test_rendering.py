"""Every section appears where there is data for it, and outside text stays text."""

import io
import warnings
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from analysis.synthetic_records import HOSTILE, Recorder, case, deployment, full_study
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from dayzero.analysis import drawing, fonts
from dayzero.analysis.article import article_blocks
from dayzero.analysis.document import (
    Chart,
    Code,
    Column,
    Dot,
    Figure,
    Heading,
    Key,
    Notice,
    Paragraph,
    Point,
    Points,
    Series,
    Table,
)
from dayzero.analysis.markdown import to_markdown
from dayzero.analysis.markup import to_html
from dayzero.analysis.wording import printable
from dayzero.records.telemetry import Card, Sample

SIX = ("vllm", "sglang", "vllm-fp8-kv-cache", "国产推理引擎", "llama.cpp-Q8_0", "a-very-long-name-" * 3)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags += [(tag, [name for name, _ in attributes if name != "id"])] * (tag != "span")

    def handle_data(self, text):
        self.text += text


def blocks_with(text):
    point = Point(f"a{text}a", text, details=[Point("", text)])
    table = Table(f"a{text}a", [Column(text), Column("b")], [[text, Key(text, 0)], point], text)
    return [Heading(text), Paragraph(text), Points([point]), Notice(point), Code(text), table]


def from_markdown(block):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(block))


MARKUP = st.lists(
    st.sampled_from([*"<>&|*_`[]()!#$\\~-+=.1\n\r\t\"'a中 ", "```", "<b>", "1. ", "\x00"]), max_size=12
)


@pytest.mark.parametrize("render", [to_html, from_markdown])
@settings(derandomize=True, deadline=None, max_examples=100)
@given(MARKUP.map("".join).filter(str.strip))
@example(HOSTILE)
def test_outside_text_stays_text(render, text):
    for block, plain in zip(blocks_with(text), blocks_with("plain"), strict=True):
        parsed = Parsed(render(block))
        assert parsed.tags == Parsed(render(plain)).tags
        assert "".join(printable(text).split()) in "".join(parsed.text.split())


def charts_of(results):
    return [chart for block in article_blocks(results) if isinstance(block, Figure) for chart in block.charts]


@pytest.mark.parametrize("names", [SIX[:1], SIX])
def test_a_full_study_has_every_section_and_none_is_empty(tmp_path, names):
    results = full_study(tmp_path, names, cards=2, interval=10).results
    blocks = article_blocks(results)
    assert {block.text for block in blocks if isinstance(block, Heading)} >= {
        "Findings", "Caveats", "At a glance", "The full matrix", "short (128→128 tokens)",
        "Request shapes at concurrency 4", "Energy per token", "SLO capacity", "Soak", "Reasoning modes",
        "Long-context recall", "Accuracy", "Agreement", "Prompts and replies", "Hardware and software",
        "Configuration", "Probes", "GPU and NUMA topology", "Server starts", "Resources", "Method",
    }  # fmt: skip
    for block, following in pairwise(blocks):
        if isinstance(block, Heading) and isinstance(following, Heading):
            assert following.level > block.level
    assert blocks[-1].text == "dayzero run study.yaml"

    charts = charts_of(results)
    assert len({chart.name for chart in charts}) == len(charts)
    keys = {each.key for chart in charts for each in chart.series if each.key.noun == "deployment"}
    assert len(keys) == len({key.colour for key in keys}) == len(names)


def test_a_study_without_data_has_no_section_for_it(tmp_path):
    blocks = article_blocks(Recorder(tmp_path, deployment("a", [case()])).results)
    assert [block.text for block in blocks if isinstance(block, Heading)][1:] == ["Method"]


def test_a_long_trace_keeps_its_peak_its_gap_and_only_its_own_cards(tmp_path):
    study = Recorder(tmp_path, deployment("a", [case()]))
    began = study.start("a").launched_at
    study.round("a", "short-c1", 1)

    def cards(second):
        own = Card(index=0, power_w=700 if second == 1234 else 100)
        return [] if 900 < second < 1000 else [own, Card(index=1, power_w=999, own_processes=0)]

    study.samples("a", (Sample(time=began + second, cards=cards(second)) for second in range(3000)))
    [chart] = charts_of(study.results)
    [series] = chart.series
    assert len(series.dots) < 1000
    assert {str(dot.y) for dot in series.dots} == {"100.0", "700.0", "nan"}
    assert [(span.kind, span.label) for span in chart.spans] == [("start-up", ""), ("round", "short-c1")]


@pytest.fixture
def no_cjk_font(monkeypatch):
    monkeypatch.setattr(fonts, "families", lambda: ("DejaVu Sans",))
    fonts._has_glyph.cache_clear()
    yield
    fonts._has_glyph.cache_clear()


def chinese_chart():
    series = [Series(Key("国产引擎", 1), [Dot(1, 2), Dot(4, 3)])]
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of every glyph that it draws as a box
        return drawing.draw(Chart("name", "吞吐量 $x_$ 🦀", "lines", "x", "y", series, log_x=True))


def test_chinese_is_drawn_where_there_is_a_font():
    if len(fonts.families()) == 1:
        pytest.skip("no CJK font is installed")
    png, svg = chinese_chart()
    assert "国产引擎" in svg
    assert Image.open(io.BytesIO(png)).width > 700


def test_a_font_installed_after_matplotlib_listed_them_is_found(monkeypatch):
    if len(known := fonts.families()) == 1:
        pytest.skip("no CJK font is installed")
    manager = fonts.font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if "mpl-data" in font.fname])
    assert fonts.families.__wrapped__() == known


def test_chinese_gives_way_to_a_number_where_there_is_no_font(no_cjk_font):
    _, svg = chinese_chart()
    assert "deployment 2" in svg
    assert "吞" not in svg


def test_legends_and_titles_cover_nothing_and_fit(tmp_path):
    charts = charts_of(full_study(tmp_path, SIX, interval=10).results)
    for chart in {(chart.kind, chart.limit): chart for chart in charts}.values():
        with drawing.styled():
            figure = drawing.laid_out(chart)
            axes = figure.axes[0].get_tightbbox()
            for part in (*figure.legends, *figure.texts):
                box = part.get_window_extent()
                assert not box.overlaps(axes), chart.name
                assert box.x0 >= 0 and box.x1 <= figure.bbox.x1, chart.name


def test_many_families_keep_their_tables_when_they_lose_their_figures(tmp_path):
    cases = [case(f"family{number}", rounds=1) for number in range(20)]
    study = Recorder(tmp_path, deployment("a", cases))
    for each in cases:
        study.rounds("a", each.name, output_throughput=[5])
    blocks = article_blocks(study.results)
    assert Paragraph("Of these 20 families, 4 are shown in tables only.") in blocks
    assert sum(isinstance(block, Table) and "medians" in block.caption for block in blocks) == 20
    assert sum(chart.name.startswith("family") for chart in charts_of(study.results)) == 16
