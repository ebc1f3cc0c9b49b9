"""What a notebook's cells call: `load` reads the records, and `show` displays blocks."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from IPython.display import display

from dayzero.analysis.document import Block, Figure, Paragraph
from dayzero.analysis.markdown import to_markdown
from dayzero.analysis.markup import to_html
from dayzero.analysis.results import StudyResults, read_results
from dayzero.records.layout import Results


def load(results: str) -> StudyResults:
    return read_results(Results(Path(results)))


def show(blocks: Iterable[Block]) -> None:
    """Under `dayzero`, each output's metadata carries what the report's page takes from it."""
    for block in blocks:
        if isinstance(block, Figure):
            _show_charts(block)
        seen = Paragraph(block.caption) if isinstance(block, Figure) else block
        html = f'<div class="tex2jax_ignore mathjax_ignore">{to_html(seen)}</div>'
        _display({"text/html": html, "text/plain": to_markdown(seen)}, {"dayzero": {"html": to_html(block)}})


def _show_charts(figure: Figure) -> None:
    from dayzero.analysis.drawing import draw  # a report with no figure never waits for matplotlib

    for chart in figure.charts:
        png, svg = draw(chart)
        _display(
            {"image/png": base64.b64encode(png).decode(), "text/plain": chart.title},
            {"image/png": {"width": 520}, "dayzero": {"chart": chart.name, "svg": svg}},
        )


def _display(data: dict[str, str], metadata: dict[str, Any]) -> None:
    display(data, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
