"""Families: the cases that send the same requests under different loads, on any deployment."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from dayzero.analysis.headline import MATRIX_KINDS, headline
from dayzero.analysis.shapes import slo_limits
from dayzero.records.catalogue import Metric
from dayzero.records.manifest import PlannedCase

if TYPE_CHECKING:
    from dayzero.analysis.study import Study


class Family:
    def __init__(self, plan: PlannedCase, title: str, number: int, cases: pd.DataFrame) -> None:
        self.name, self.title, self.number = plan.family, title, number
        self.cases = cases
        """Its rows of `study.matrix`: by deployment, and then from the lowest load to the highest."""
        self.limits = slo_limits(plan)
        """The limits of its SLO search in milliseconds, by metric."""
        self.varied = next((name for name in ("rate", "speed") if cases[name].notna().any()), "concurrency")
        """The column that its `load` comes from."""
        self.uniform = bool(cases["uniform"].all())
        """Whether all its requests have the same lengths."""
        self.multi_turn = bool(cases["multi_turn"].any())
        self.loads: list[float] = sorted(set(cases["load"][cases["valid_rounds"] > 0].dropna()))
        """The loads that have a valid round, in rising order."""
        self.is_sweep = len(self.loads) > 1 and bool(cases["load"].notna().all())
        self.is_curve = self.is_sweep and cases["load"].nunique() > 2
        """Whether it has three loads or more. A table gives two as well as a chart does."""
        self.headline = headline(cases)
        """The metrics by which it is shown: a throughput, then three latencies."""

    @property
    def heaviest(self) -> pd.DataFrame:
        """Its cases at the highest load that has a valid round."""
        return self.cases[self.cases["load"].fillna(0) == max(self.loads, default=0)]

    def file_name(self, prefix: str, subject: str = "") -> str:
        """A name for one of its figures that no other family's has."""
        return f"{prefix} {self.number} {self.name} {subject}"

    def load_names(self) -> pd.Series[str]:
        """A short name for each case: its load, or its label where the loads do not tell the cases apart."""
        names = self.cases["load_name"]
        distinct = (names != "").all() and names.nunique() == self.cases["label"].nunique()
        return names if distinct else self.cases["label"]

    def __repr__(self) -> str:
        return f"Family {self.title}"


def families(study: Study, *kinds: str) -> list[Family]:
    """The families of these kinds that have a valid round; by default, all but searches and soaks."""
    matrix = study.matrix[study.matrix["kind"].isin(kinds or MATRIX_KINDS)]
    found: list[Family] = []
    for (title, _), cases in matrix.groupby(["family_title", "kind"], sort=False):
        if cases["valid_rounds"].any():
            order = cases.assign(position=cases["deployment"].map(study.names.index))
            rows = order.sort_values(["position", "load"]).index
            plan = study.case(*cases[["deployment", "case"]].iloc[0]).plan
            found.append(Family(plan, str(title), len(found) + 1, cases.loc[rows]))
    return found


def with_range(study: Study, cases: pd.DataFrame, shown: Metric) -> pd.DataFrame:
    """Add one metric's median, min and max over the rounds to these cases, in the unit that it is shown in.

    A case that lacks the metric gets NaN, which a line shows as a gap.
    """
    summary = study.summary[study.summary["metric"] == shown.key].set_index(["deployment", "case"])
    ranges = summary[["median", "min", "max"]] / shown.divisor
    return cases.join(ranges, on=["deployment", "case"])
