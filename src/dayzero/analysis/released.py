"""The names that version 0.1's manual and executed notebooks use, as thin wrappers of current code.

The modules `article`, `notebook`, `plots`, `quantities` and `sections` beside this one only re-export them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from types import ModuleType

import matplotlib.style
import pandas as pd
from IPython.display import display

from dayzero.analysis import figures, load, text
from dayzero.analysis import headline as headlines
from dayzero.analysis.cells import run_sections
from dayzero.analysis.findings import capacity, checks, failures, opening
from dayzero.analysis.page import Output, Page
from dayzero.analysis.results import CaseResults, StudyResults
from dayzero.analysis.wording import NONE, amount, number
from dayzero.records.catalogue import Metric, metric
from dayzero.records.layout import ResultsDir

_SECTIONS = {
    "attempts.failed_rounds": ("performance", "failed-rounds"),
    "attempts.failed_checks": ("correctness", "failed-checks"),
    "capacity.slo": ("performance", "slo"),
    "capacity.soak": ("performance", "soak"),
    "caveats.caveats": ("summary", "caveats"),
    "comparison.at_a_glance": ("summary", "at-a-glance"),
    "comparison.matrix": ("summary", "matrix"),
    "configuration.environment": ("environment", "environment"),
    "configuration.settings": ("environment", "settings"),
    "correctness.every_check": ("correctness", "every-check"),
    "correctness.faults": ("correctness", "faults"),
    "correctness.passed_by_group": ("summary", "checks"),
    "correctness.replies": ("correctness", "replies"),
    "findings.findings": ("summary", "findings"),
    "method.method": ("summary", "method"),
    "opening.opening": ("summary", "opening"),
    "performance.by_family": ("performance", "families"),
    "performance.by_shape": ("performance", "shapes"),
    "performance.energy": ("performance", "energy"),
    "quality.accuracy": ("correctness", "accuracy"),
    "quality.agreement": ("correctness", "agreement"),
    "quality.reasoning": ("correctness", "reasoning"),
    "quality.recall": ("correctness", "recall"),
    "resources.resources": ("environment", "resources"),
    "starts.probes": ("environment", "probes"),
    "starts.starts": ("environment", "starts"),
    "starts.topology": ("environment", "topology"),
}
"""For each function of `sections`: the notebook, and the section of it, that now does its work."""


class Quantity(Metric):
    """A metric, with its attributes under their earlier names too."""

    @property
    def metric(self) -> str:
        return self.key

    @property
    def name(self) -> str:
        return self.label

    def number(self, value: float | None) -> str:
        return number(self, value)

    def median(self, case: CaseResults | None) -> str:
        stat = case.stats.get(self.key) if case else None
        return self.number(stat.median if stat else None)

    def amount(self, value: float | None) -> str:
        return amount(self, value)

    def medians(self, cases: Sequence[CaseResults]) -> dict[str, float]:
        """The median of each case, by its deployment."""
        return {case.deployment: stat.median for case in cases if (stat := case.stats.get(self.key))}

    def span(self, case: CaseResults) -> str:
        stat = case.stats.get(self.key)
        return f"{self.number(stat.min)} to {self.number(stat.max)}" if stat else NONE

    def fitted(self, cases: Sequence[CaseResults]) -> "Quantity":
        return _as_quantity(headlines.fitted(_highest_rounds(cases), self))


def _as_quantity(shown: Metric) -> Quantity:
    return Quantity(*astuple(shown))


def _highest_rounds(cases: Sequence[CaseResults]) -> pd.DataFrame:
    """A row for each case, with its kind and the highest value of each metric."""
    highest = pd.DataFrame([{key: stat.max for key, stat in case.stats.items()} for case in cases])
    return highest.assign(kind=[case.plan.kind for case in cases])


def quantity(key: str) -> Quantity:
    return _as_quantity(metric(key))


def latency(statistic: str, name: str) -> Quantity:
    """Such as ("p95", "ttft")."""
    return quantity(f"{statistic}_{name}_ms")


def tail(cases: Sequence[CaseResults], name: str) -> Quantity:
    return _as_quantity(headlines.tail(_highest_rounds(cases), name))


def headline(cases: Sequence[CaseResults]) -> list[Quantity]:
    return list(map(_as_quantity, headlines.headline(_highest_rounds(cases))))


def article_markdown(results: ResultsDir | StudyResults) -> str:
    """The text and tables of the four built-in notebooks. It needs no kernel."""
    study = load(results)
    notebooks = ("summary", "performance", "correctness", "environment")
    outputs = (output for name in notebooks for output in run_sections(study, name))
    return "\n\n".join(output.markdown for output in outputs if isinstance(output, text.Text)) + "\n"


def show(blocks: Iterable[Output]) -> None:
    with matplotlib.style.context(figures.style()):
        for output in blocks:
            display(output)  # type: ignore[no-untyped-call]


def side_by_side(
    study: StudyResults, caption: str, cases: Sequence[CaseResults], quantities: Sequence[Metric]
) -> list[Output]:
    frames = load(study)
    names = [(case.deployment, case.name) for case in cases]
    rows = frames.matrix.set_index(["deployment", "case"]).loc[names].reset_index()
    outputs: list[Output] = []
    Page(frames, outputs.append).side_by_side(
        rows.pivot(index="label", columns="deployment"), caption, quantities
    )
    return outputs


def _page_opening(study: StudyResults, page: str) -> list[Output]:
    return [text.heading(opening.title(study, page), 1), *map(text.notice, opening.warnings(study))]


def _section(notebook: str, name: str) -> Callable[[StudyResults], list[Output]]:
    return lambda study: run_sections(load(study), notebook, [name])


def section_modules(package: str) -> dict[str, ModuleType]:
    """The modules of `sections`, by name, each with its functions."""
    functions: dict[str, object] = {name: _section(*place) for name, place in _SECTIONS.items()}
    functions |= {
        "attempts.crash_findings": failures.findings,
        "capacity.capacity_findings": capacity.findings,
        "correctness.check_findings": checks.check_findings,
        "correctness.fault_findings": checks.fault_findings,
        "opening.page_opening": _page_opening,
        "opening.title": opening.title,
        "quality.quality_findings": checks.quality_findings,
    }
    modules: dict[str, ModuleType] = {}
    for name, function in functions.items():
        module, _, attribute = name.partition(".")
        setattr(modules.setdefault(module, ModuleType(f"{package}.{module}")), attribute, function)
    return modules
