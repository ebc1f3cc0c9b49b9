"""A comparison as Markdown, and as CSV and JSON."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic_core import to_json

from dayzero.analysis.fidelity import verdict_row
from dayzero.compare.pairs import Pair
from dayzero.compare.verdicts import CANNOT_TELL, FAILED, PASSED, Comparison
from dayzero.records.catalogue import metric
from dayzero.report.blocks import Block
from dayzero.report.fidelity_views import FIGURE_TITLES, kl_text, with_interval
from dayzero.report.files import frame_csv
from dayzero.report.markdown import to_markdown
from dayzero.report.tables import Layout, table
from dayzero.report.text import Point, heading, paragraph, points
from dayzero.rules.comparison import BRACKET, DOUBT, NO_INTERVAL
from dayzero.wording import NONE, count, fixed

Row = dict[Any, Any]

_FIGURES = ["case", "metric", "baseline", "candidate", "ratio"]
_EVIDENCE = ["low", "high", "verdict", "confirmed", "more_rounds", "obstacle", "regression"]
_JSON_FIELDS = [*_FIGURES, *_EVIDENCE, "fails", "decided_by"]
_CSV_COLUMNS = ["deployment", *_FIGURES, "verdict", "low", "high", "evidence", "confirmed", "regression"]
_FIDELITY_COLUMNS = {
    "baseline": "floor",
    "candidate": "mean_kl",
    "low": "mean_kl_low",
    "high": "mean_kl_high",
}
_STATUSES = {PASSED: "PASS", FAILED: "FAIL", CANNOT_TELL: "CANNOT TELL"}
_REMEDIES = {
    DOUBT: "rounds without a doubt, and with equal work",
    BRACKET: "a finer search",
    NO_INTERVAL: "several rounds on each side",
}


def comparison_text(comparison: Comparison) -> str:
    blocks = [heading(f"{comparison.candidate.name} against {comparison.baseline.name}", 1)]
    for role, side in ("Baseline", comparison.baseline), ("Candidate", comparison.candidate):
        if side.remark:
            blocks.append(paragraph(f"{role}: {side.remark}"))
    for pair in comparison.pairs:
        blocks += _pair_section(pair, _cells(comparison, pair))
    texts = [to_markdown(block.element, link_addresses=False, padded=True) for block in blocks]
    return "\n\n".join([*texts, _conclusion(comparison)]) + "\n"


def comparison_csv(comparison: Comparison) -> str:
    rows = []
    for pair in comparison.pairs:
        name = {"deployment": pair.name}
        for cell in _cells(comparison, pair):
            rows.append(cell | {"evidence": cell["verdict"], "verdict": _place(cell, comparison.tolerance)})
        for row in map(verdict_row, pair.fidelity):
            figures = {column: row.get(key) for column, key in _FIDELITY_COLUMNS.items()}
            names = {"case": f"fidelity.{row['check']}", "metric": "mean_kl" if "mean_kl" in row else ""}
            rows.append(name | names | figures | {"verdict": row["status"]})
        rows += [name | {"verdict": f"missing: {gap.text}"} for gap in pair.gaps]
    return frame_csv(pd.DataFrame(rows, columns=_CSV_COLUMNS))


def comparison_json(comparison: Comparison) -> str:
    """Write the comparison as JSON. An infinite or unknown number becomes null."""
    pairs = [
        {
            "deployment": pair.name,
            "cells": [{name: cell[name] for name in _JSON_FIELDS} for cell in _cells(comparison, pair)],
            "fidelity": [verdict_row(verdict) for verdict in pair.fidelity],
            "gaps": [gap.text for gap in pair.gaps],
            "notes": pair.notes,
            "environment": {
                fact: {"baseline": old, "candidate": new} for fact, (old, new) in pair.environment.items()
            },
        }
        for pair in comparison.pairs
    ]
    document = {
        "baseline": comparison.baseline.name,
        "candidate": comparison.candidate.name,
        "tolerance": comparison.tolerance,
        "passed": comparison.status == PASSED,
        "exit_status": comparison.status,
        "pairs": pairs,
    }
    return to_json(document, indent=1, ensure_ascii=True, inf_nan_mode="null").decode() + "\n"


def _cells(comparison: Comparison, pair: Pair) -> list[Row]:
    cells = comparison.cells_of(pair)
    rows = cells.astype(object).where(cells.notna(), None).to_dict("records")
    return [row | {"fails": row["regression"] == "yes", "decided_by": _remedy(pair, row)} for row in rows]


def _place(cell: Row, tolerance: float) -> str:
    """Say where the ratio of the medians lies against the tolerance. This decides nothing."""
    if round(abs(cell["ratio"] - 1), 12) <= tolerance:
        return "within"
    return "better" if (cell["ratio"] > 1) == metric(cell["metric"]).higher_is_better else "worse"


def _remedy(pair: Pair, cell: Row) -> str | None:
    """Name what would decide a cell, or None if it is decided."""
    if cell["regression"] != "unknown":
        return None
    if cell["obstacle"]:
        return _REMEDIES[cell["obstacle"]]
    if sides := pair.frozen.get((cell["case"], cell["metric"])):
        return f"rounds without the freeze that sets it on {' and '.join(sides)}"
    if not cell["confirmed"] and (cell["verdict"] == "worse" or not cell["more_rounds"]):
        return "starts: 3 on each side"
    if cell["more_rounds"]:
        return f"about {count(cell['more_rounds'], 'more start' if cell['confirmed'] else 'more round')}"
    return "longer rounds, or a wider --tolerance"


def _pair_section(pair: Pair, cells: list[Row]) -> Iterator[Block]:
    yield heading(pair.name)
    both = {fact: values for fact, values in pair.environment.items() if all(values)}
    titles = "Environment that differed", "Baseline", "Candidate"
    for frame in (
        pd.DataFrame([_cell_row(cell) for cell in cells]),
        pd.DataFrame([_fidelity_row(verdict_row(verdict)) for verdict in pair.fidelity]),
        pd.DataFrame([(fact, *values) for fact, values in both.items()], columns=titles),
    ):
        if not frame.empty:
            yield table(frame, "", {}, Layout(), "", folded=False)
    notes = [f"FAIL {gap.text}" for gap in pair.gaps] + pair.notes
    for index, role in enumerate(("baseline", "candidate")):
        alone = [fact for fact, values in pair.environment.items() if fact not in both and values[index]]
        if alone:
            notes.append(f"recorded for the {role} only: {', '.join(alone)}")
    if cells and not pair.environment:
        notes.append("no difference in the environment is on record")
    if notes:
        yield points([Point("", note) for note in notes])


def _cell_row(cell: Row) -> Row:
    is_once = cell["verdict"] != "unresolved" and not cell["confirmed"]
    return {
        "Case": cell["case"],
        "Metric": cell["metric"],
        "Baseline": fixed(cell["baseline"], 2),
        "Candidate": fixed(cell["candidate"], 2),
        "Ratio": fixed(cell["ratio"], 3),
        "95% interval": None if cell["low"] is None else f"{cell['low']:.3f} to {cell['high']:.3f}",
        "Verdict": cell["verdict"] + (", measured once" if is_once else ""),
        "Regression": {"yes": "YES", "no": "no", "unknown": "cannot tell"}[cell["regression"]],
        "What would decide it": cell["decided_by"],
    }


def _fidelity_row(row: Row) -> Row:
    figures = {title: with_interval(row, figure) for figure, title in FIGURE_TITLES.items()}
    floor = NONE if row.get("floor") is None else kl_text(row["floor"])
    return {"Fidelity": row["check"], **figures, "Noise floor": floor, "Verdict": row["outcome"]}


def _conclusion(comparison: Comparison) -> str:
    if comparison.is_empty:
        return "FAIL: the two have nothing in common to compare."
    regressions = list(comparison.cells["regression"])
    parts = []
    if regressions:
        shown = f"{regressions.count('yes') or 'none'} of {count(len(regressions), 'ratio')}"
        parts.append(f"{shown} shown to be over {comparison.tolerance * 100:g}% worse")
    if unknown := regressions.count("unknown"):
        parts.append(f"{unknown} undecided, and the table says what would decide each")
    if fidelity := [verdict.status for pair in comparison.pairs for verdict in pair.fidelity]:
        parts.append(f"{fidelity.count('pass')} of {count(len(fidelity), 'fidelity check')} passed")
    if gaps := sum(len(pair.gaps) for pair in comparison.pairs):
        parts.append(f"{count(gaps, 'gap')} in the candidate")
    option = " --allow-unresolved lets this pass." if comparison.status == CANNOT_TELL else ""
    return f"{_STATUSES[comparison.status]}: {'; '.join(parts)}.{option}"
