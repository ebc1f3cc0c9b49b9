"""Tables as plain text for a terminal. `bench` and `status` import this, so it needs no pandas."""

from collections.abc import Mapping, Sequence

from dayzero.records.catalogue import metric
from dayzero.wording import printable

_LEAST_WIDTH = 7


class Columns:
    """Columns of figures. Their widths are fixed, so that rows can be printed one by one."""

    def __init__(self, titles: Mapping[str, str]) -> None:
        self.titles = titles
        """By metric."""
        self.header = self._joined(list(titles.values()))

    def row(self, figures: Mapping[str, float | None]) -> str:
        return self._joined([metric(key).number(figures.get(key)) for key in self.titles])

    def _joined(self, cells: Sequence[str]) -> str:
        widths = (max(len(title), _LEAST_WIDTH) for title in self.titles.values())
        return "  ".join(map(str.rjust, cells, widths))


HEADLINE = Columns(
    {
        "request_throughput": "req/s",
        "output_throughput": "tok/s",
        "p95_ttft_ms": "P95 TTFT ms",
        "p95_tpot_ms": "P95 TPOT ms",
    }
)
"""Few enough to stand beside the names of a study's deployments and cases."""


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out a table with its columns flush left. Nothing is wrapped or cut, so each row stays one line."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [printable("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]
