"""The one verdict on whether two things differ, in each cell. A cell is one metric of one case.

The rule is Welch's t on the logarithms, with Benjamini and Hochberg's correction for the number of cells,
and a margin below which a difference does not matter. docs/comparisons.md gives the reasons.
The findings, the bold cells, the recommendation, `compare` and `reproduce` read its columns, and add no rule.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dayzero.records.catalogue import metric
from dayzero.rules.luck import START_LUCK
from dayzero.rules.work import WORK_METRICS, does_less_work
from dayzero.study.fields import DEFAULT_MARGIN

Floats = NDArray[np.float64]

ERROR_RATE = 0.05
MOST_ROUNDS = 100
"""`more_rounds` is empty where this many rounds in all would not settle a cell."""
CSV_COLUMNS = ["baseline", "candidate", "case", "metric", "ratio", "low", "high", "verdict", "confirmed"]
COLUMNS = [*CSV_COLUMNS, "winner", "regression", "more_rounds", "obstacle", "label"]
DOUBT, BRACKET, NO_INTERVAL = "doubt", "bracket", "no interval"
"""The values of `obstacle`: what leaves a cell unresolved, where it is not noise."""
_CELL = ["deployment", "label", "case", "metric"]
_MIN_VARIANCE = 1e-14  # rounds that are exactly equal would divide by zero


def compare_deployments(
    values: pd.DataFrame, deployments: Sequence[str], margin: float = DEFAULT_MARGIN
) -> pd.DataFrame:
    """Judge every pair of deployments in every cell that both have. The earlier one is the baseline.

    `values` has a row for each round of each cell: deployment, label, case, metric, start and value.
    Cases with the same `label` are comparable. See `describe_cells` for two more columns.
    With the columns `WORK_METRICS`, a side that does less work than the other is doubted against it.
    """
    sides = describe_cells(values)
    work = values.reindex(columns=[*_CELL, *WORK_METRICS]).groupby(_CELL)[WORK_METRICS].mean()
    sides["work"] = pd.Series(sides.join(work, on=_CELL)[WORK_METRICS].to_dict("records"), dtype=object)
    sides["position"] = sides["deployment"].map({name: place for place, name in enumerate(deployments)})
    sides["cell"] = sides.groupby(["label", "case", "metric"], sort=False).ngroup()
    pairs = sides.merge(sides, on=["cell", "label", "case", "metric"], suffixes=("_a", "_b"))
    pairs = pairs[pairs["position_a"] < pairs["position_b"]].sort_values(["position_a", "position_b", "cell"])
    for own, other in "ab", "ba":
        less_work = map(does_less_work, pairs[f"work_{own}"], pairs[f"work_{other}"])
        pairs[f"doubted_{own}"] |= np.fromiter(map(bool, less_work), bool)
    return judge(pairs, margin)


def describe_cells(values: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of each deployment, with the mean and variance of its logarithms.

    They are given over its rounds, and over its starts. Rounds of one start are not independent, so
    they count as one value there. Two columns of `values` are optional. `doubted` marks a value that may
    look better than its deployment is. `upper` is the upper bound of a value that is only a lower bound.
    """
    values = values.dropna(subset="value")
    numbers = values["value"].astype(float)
    logs = values.assign(log=np.log(numbers.where(numbers > 0)), is_zero=numbers <= 0, value=numbers)
    logs["doubted"] = values.get("doubted", False)
    logs["bracket"] = np.log(values.get("upper", numbers).astype(float) / numbers.where(numbers > 0))
    by_round = logs.groupby(_CELL, sort=False).agg(
        median=("value", "median"),
        has_zero=("is_zero", "any"),
        doubted=("doubted", "any"),
        bracket=("bracket", "median"),
        round_count=("value", "size"),
        round_mean=("log", "mean"),
        round_variance=("log", "var"),
    )
    start_means = logs.groupby([*_CELL, "start"], sort=False)["log"].mean().reset_index()
    by_start = start_means.groupby(_CELL, sort=False).agg(
        start_count=("log", "size"), start_mean=("log", "mean"), start_variance=("log", "var")
    )
    return by_round.join(by_start).reset_index()


def judge(pairs: pd.DataFrame, margin: float) -> pd.DataFrame:
    """Give each row its ratio, interval and verdict.

    A row names a label, a case and a metric, and has the other columns of `describe_cells` twice: ending
    in _a for the baseline, and in _b for the candidate.

    A row is `confirmed` if both sides had several starts. Only then does it have an interval, `low` and
    `high`: one over the rounds of a single start would leave out that start's luck. `winner` names the side
    that is ahead in a confirmed and undoubted difference, and is otherwise empty. `regression` says whether
    the candidate is worse by over the margin: yes, no or unknown.
    """
    if pairs.empty:
        empty = pd.DataFrame(columns=COLUMNS)
        return empty.astype({"ratio": float, "low": float, "high": float, "confirmed": bool})
    pairs = pairs.reset_index(drop=True)
    confirmed = (pairs["start_count_a"] > 1) & (pairs["start_count_b"] > 1)
    has_zero = (pairs["has_zero_a"] | pairs["has_zero_b"]).to_numpy()

    def of_sides(statistic: str) -> list[Floats]:
        names = (f"{statistic}_a", f"{statistic}_b")
        return [np.where(confirmed, pairs[f"start_{name}"], pairs[f"round_{name}"]) for name in names]

    means, variances, counts = of_sides("mean"), of_sides("variance"), of_sides("count")
    difference = np.where(has_zero, np.nan, means[1] - means[0])
    error, degrees_of_freedom = _welch(variances, counts)
    half_width = _critical_t(degrees_of_freedom, ERROR_RATE) * error

    cells = pairs.rename(columns={"deployment_a": "baseline", "deployment_b": "candidate"}).assign(
        ratio=np.where(has_zero, pairs["median_b"] / pairs["median_a"], np.exp(difference)),
        low=np.exp(difference - half_width - pairs["bracket_a"]),
        high=np.exp(difference + half_width + pairs["bracket_b"]),
        confirmed=confirmed,
        p_value=_p_value(difference / error, degrees_of_freedom),
        higher_is_better=pairs["metric"].map(lambda key: bool(metric(key).higher_is_better)),
    )
    cells["candidate_is_ahead"] = (cells["ratio"] > 1) == cells["higher_is_better"]
    cells["obstacle"] = _obstacles(cells, difference, margin)
    cells["verdict"] = np.where(cells["obstacle"] == "", _verdicts(cells, margin), "unresolved")

    # Below this p-value a difference passes the correction even if it is the only one among all cells.
    strictest = ERROR_RATE / len(cells)
    needed = _units_to_settle(difference, variances, np.minimum(*counts), margin, strictest)
    is_noisy = (cells["verdict"] == "unresolved") & (cells["obstacle"] == "")
    cells["more_rounds"] = pd.Series(needed - np.minimum(*counts)).where(is_noisy).astype("Int64")
    wins = [confirmed & (cells["verdict"] == verdict) for verdict in ("better", "worse")]
    cells["winner"] = np.select(wins, [cells["candidate"], cells["baseline"]], "")
    cells["regression"] = _regressions(cells, margin)
    cells.loc[~confirmed, ["low", "high"]] = np.nan
    return cells[COLUMNS]


def _regressions(cells: pd.DataFrame, margin: float) -> NDArray[np.str_]:
    """Say whether the candidate is worse by over the margin.

    One start of each side shows that only if the difference is larger than a start's luck can be.
    A median of zero has no interval, and needs none: failures began, or no rate holds any longer.
    """
    higher_is_better = cells["higher_is_better"]
    is_beyond_luck = np.maximum(cells["ratio"], 1 / cells["ratio"]) > START_LUCK
    is_shown = (cells["verdict"] == "worse") & (cells["confirmed"] | is_beyond_luck)
    is_within = (cells["low"] >= 1 - margin).where(higher_is_better, cells["high"] <= 1 + margin)
    lower_if_worse = cells["median_b"].where(higher_is_better, cells["median_a"])
    higher_if_worse = cells["median_a"].where(higher_is_better, cells["median_b"])
    is_shown |= (lower_if_worse == 0) & (higher_if_worse > 0) & ~cells["doubted_a"]
    is_ruled_out = (is_within | (cells["verdict"] == "better") | (higher_if_worse == 0)) & ~cells["doubted_b"]
    return np.select([is_shown, is_ruled_out], ["yes", "no"], "unknown")


def _verdicts(cells: pd.DataFrame, margin: float) -> NDArray[np.str_]:
    """A difference must survive the correction among the cells of its pair, and among all cells.

    The first keeps a pair that really differs from lowering the bar for one that does not. The second
    keeps many equal deployments from yielding a winner by chance.
    """
    within_pair = cells.groupby(["baseline", "candidate"])["p_value"].transform(_highest_accepted)
    significant = cells["p_value"] <= within_pair.clip(upper=_highest_accepted(cells["p_value"]))
    differs = significant & ((cells["ratio"] - 1).abs() > margin) & ((cells["low"] > 1) | (cells["high"] < 1))
    same = (cells["low"] >= 1 - margin) & (cells["high"] <= 1 + margin)
    is_better = differs & cells["candidate_is_ahead"]
    return np.select([is_better, differs, same], ["better", "worse", "same"], "unresolved")


def _highest_accepted(p_values: "pd.Series[float]") -> float:
    """The highest p-value that Benjamini and Hochberg's procedure accepts, or -1 if it accepts none."""
    ranked = np.sort(p_values.dropna().to_numpy())
    accepted = ranked[ranked <= ERROR_RATE * np.arange(1, len(ranked) + 1) / max(len(ranked), 1)]
    return float(accepted.max(initial=-1))


def _obstacles(cells: pd.DataFrame, difference: Floats, margin: float) -> NDArray[np.str_]:
    """Name what more rounds would not resolve. A deployment in doubt can still be shown to be behind."""
    ahead_is_doubted = cells["doubted_b"].where(cells["candidate_is_ahead"], cells["doubted_a"])
    looks_equal = (cells["ratio"] - 1).abs() <= margin
    doubted = ahead_is_doubted | (looks_equal & (cells["doubted_a"] | cells["doubted_b"]))

    lowest, highest = np.exp(difference - cells["bracket_a"]), np.exp(difference + cells["bracket_b"])
    too_wide = (lowest < 1 - margin) | (highest > 1 + margin)
    overlap = (lowest <= 1) & (highest >= 1) & too_wide
    return np.select([doubted, cells["low"].isna(), overlap], [DOUBT, NO_INTERVAL, BRACKET], "")


def _units_to_settle(
    difference: Floats, variances: Sequence[Floats], present: Floats, margin: float, error_rate: float
) -> Floats:
    """How many rounds, or starts, would give a verdict if the ratio and the noise stayed as they are."""
    change = np.abs(np.expm1(difference))
    beyond_margin = change > margin
    room = np.where(beyond_margin, np.abs(difference), np.log1p(np.abs(margin - change)))
    rate = np.where(beyond_margin, error_rate, ERROR_RATE)

    def settles(units: Floats) -> NDArray[np.bool_]:
        error, degrees_of_freedom = _welch(variances, [units, units])
        return _critical_t(degrees_of_freedom, rate) * error < room

    # Bisect, for all cells at once, between a number that is too few and one that is enough.
    too_few, enough = present, np.full(len(present), float(MOST_ROUNDS))
    possible = settles(enough) & (present < MOST_ROUNDS)
    while (enough - too_few > 1).any():
        middle = np.ceil((too_few + enough) / 2)
        settled = settles(middle)
        too_few, enough = np.where(settled, too_few, middle), np.where(settled, middle, enough)
    return np.where(possible, enough, np.nan)


def _welch(variances: Sequence[Floats], counts: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The standard error of a difference of two means, and its degrees of freedom."""
    first, second = np.maximum(variances, _MIN_VARIANCE) / counts
    with np.errstate(divide="ignore", invalid="ignore"):  # one value has no variance, and gives NaN
        spread = first**2 / (counts[0] - 1) + second**2 / (counts[1] - 1)
        degrees_of_freedom = (first + second) ** 2 / spread
    return np.sqrt(first + second), degrees_of_freedom


def _critical_t(degrees_of_freedom: Floats, error_rate: float | Floats) -> Floats:
    from scipy.special import stdtrit  # a study of one deployment never waits for SciPy

    return np.asarray(stdtrit(degrees_of_freedom, 1 - error_rate / 2))


def _p_value(t: Floats, degrees_of_freedom: Floats) -> Floats:
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(degrees_of_freedom, -np.abs(t)))
