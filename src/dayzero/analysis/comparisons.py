"""The values that verdicts rest on, and the verdicts on what a heavier load changes on one deployment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

import pandas as pd

from dayzero.analysis.headline import headline, judged, measured
from dayzero.records.rounds import RoundRecord
from dayzero.rules.comparison import describe_cells, judge
from dayzero.rules.work import WORK_METRICS
from dayzero.wording import grouped

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

_NAMES = ["deployment", "lighter", "heavier", "metric"]
_FIGURES = ["ratio", "low", "high", "verdict", "confirmed", "obstacle"]


def judged_values_frame(study: Study) -> pd.DataFrame:
    """A row for each round of each metric that cases are judged by."""
    parts = [
        values_frame(study, cases, [metric.key for metric in measured(cases, *judged(cases))])
        for _, cases in study.matrix.groupby(["kind", study.matrix["rate"].notna()], sort=False)
    ]
    if not parts:
        return values_frame(study, study.matrix, [])
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def values_frame(study: Study, cases: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each round and metric of these rows of `matrix`, as `compare_deployments` takes it."""
    described = cases[["deployment", "case", "label", "exact_output", "uniform"]]
    own = study.rounds.merge(described, how="left").dropna(subset="label")
    own["start"] = own["start_group"]
    # Where the client draws each reply's length, a shorter mean is the luck of the draw.
    is_drawn = own["exact_output"].astype(bool) & ~own["uniform"].astype(bool)
    work = own.reindex(columns=WORK_METRICS)[~is_drawn]
    names = ["deployment", "label", "case", "round", "start"]
    wide = own.reindex(columns=[*names, *metrics])
    values = wide.melt(id_vars=names, var_name="metric", value_name="value", ignore_index=False)
    values = values.dropna(subset="value").join(work)

    records = [record for case in study.cases for record in case.accepted]  # as in `study.rounds`
    doubted, upper = [], []
    for position, metric, value in values[["metric", "value"]].itertuples():
        record = records[position]
        doubted.append(any(doubt.covers(metric) for doubt in record.doubts))
        upper.append(_upper_end(record, value) if metric == "slo_max_rate" else value)
    return values.assign(doubted=doubted, upper=upper).astype({"doubted": bool, "upper": float})


def _upper_end(search: RoundRecord, confirmed: float) -> float:
    """A capacity is a range, which may be unbounded. Of version 0.1, it ends at the next missed rate."""
    missed = [step.rate for step in search.steps if step.outcome == "missed" and step.rate > confirmed]
    return search.metrics.get("slo_upper_rate") or min(missed, default=math.inf)


def load_changes_frame(study: Study) -> pd.DataFrame:
    """Compare each load of a family with the next, and its lightest with its heaviest.

    The verdict is on the heavier case, by the same rule as a difference between two deployments.
    """
    matrix, wanted = study.matrix, []
    loaded = matrix[matrix["valid_rounds"] > 0].dropna(subset="load").sort_values("load", kind="stable")
    rows = grouped(loaded[["family_title", "deployment", "case"]].itertuples(), attrgetter("family_title"))
    for title, family in matrix.groupby("family_title", sort=False):
        keys = [shown.key for shown in headline(family)[:3]]
        for deployment, own in grouped(rows.get(title, []), attrgetter("deployment")).items():
            cases = [str(row.case) for row in own]
            steps = [*pairwise(cases), (cases[0], cases[-1])] if len(cases) > 2 else pairwise(cases)
            wanted += [(deployment, *step, key) for step in steps for key in keys]
    pairs = pd.DataFrame(wanted, columns=_NAMES)
    if pairs.empty:
        return pairs.reindex(columns=[*_NAMES, *_FIGURES]).astype({"ratio": float})
    values = values_frame(study, matrix, list(pairs["metric"].unique()))
    cells = describe_cells(values).set_index(["deployment", "case", "metric"])
    as_lighter = cells.add_suffix("_a").reset_index().rename(columns={"case": "lighter"})
    as_heavier = cells.add_suffix("_b").reset_index().rename(columns={"case": "heavier"})
    pairs = pairs.merge(as_lighter).merge(as_heavier)
    # All changes on one deployment are corrected together, like the cells of one pair of deployments.
    sides = {"deployment_a": pairs["deployment"], "deployment_b": pairs["deployment"]}
    return pairs[_NAMES].join(judge(pairs.assign(**sides, case="", label=""), study.margin)[_FIGURES])
