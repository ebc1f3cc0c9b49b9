"""`Page`: what a notebook calls to show text, tables and figures in the report's look."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import display
from matplotlib.axes import Axes

from dayzero.analysis.families import Family
from dayzero.analysis.study import Study
from dayzero.errors import DayzeroError, suggest
from dayzero.records.catalogue import Metric
from dayzero.report import figures, fonts, recommendation, tables, text
from dayzero.report.blocks import Block
from dayzero.report.figures import Chart
from dayzero.report.text import Point, Tone
from dayzero.report.views import (
    checks,
    environment,
    families,
    fidelity,
    findings,
    method,
    opening,
    timelines,
    traces,
)
from dayzero.wording import grouped, listing

Output = Block | Chart
VIEWS: dict[str, Callable[[Any, Any], None]] = {
    "glance": families.glance,
    "medians": families.medians,
    "shapes": families.shapes,
    "verdicts": families.verdicts,
    "check-groups": checks.groups,
    "every-check": checks.every_check,
    "fidelity": fidelity.divergences,
    "tool-call-rates": checks.tool_call_rates,
    "tool-call-examples": checks.tool_call_examples,
    "models": environment.models,
    "settings": environment.settings,
    "timelines": timelines.timelines,
    "traces": traces.traces,
}
"""What `Page.show` knows, by name. Each takes a page and a frame or a family."""


class Page:
    """Each method shows its output at once, and shows nothing when it is given nothing.

    All text is escaped, so a server's reply or a user's name can be passed as it is.
    """

    def __init__(self, study: Study, show: Callable[[Output], object] = display) -> None:
        self.study = study
        self._show = show
        self._earlier_figures = set(plt.get_fignums())
        plt.rcParams["figure.max_open_warning"] = 0  # one caption may cover many charts
        self.colours = {
            name: figures.COLOURS[place % len(figures.COLOURS)] for place, name in enumerate(study.names)
        }
        """Each deployment's colour, the same in every table and figure."""

    def heading(self, title: str, level: int = 2) -> None:
        self._show(text.heading(title, level))

    def paragraph(self, sentences: str) -> None:
        if sentences:
            self._show(text.paragraph(sentences))

    def points(self, points: Iterable[Point]) -> None:
        if listed := list(points):
            self._show(text.points(listed))

    def notices(self, points: Iterable[Point]) -> None:
        for point in points:
            self._show(text.notice(point))

    def code(self, content: str, caption: str = "", *, folded: bool = False) -> None:
        if content:
            self._show(text.code(content, caption, folded=folded))

    def table(
        self, frame: pd.DataFrame, caption: str, note: str = "", *, folded: bool = False, **layout: Any
    ) -> None:
        """Show a frame. A `folded` table is closed until the reader opens it. See `tables.Layout` for more.

        A column named after a metric gets its label, unit and decimals from the catalogue. The column
        `deployment`, or a level of columns with that name, gets the deployments' colours.
        """
        if not frame.empty:
            options = tables.Layout(**layout)
            self._show(tables.table(frame, caption, self.colours, options, note, folded=folded))

    def facts(self, facts: pd.DataFrame, caption: str) -> None:
        """Show a frame that has a column for each deployment. Equal values share a row, so any number fit."""
        rows = []
        for item, own in facts.iterrows():
            tone: Tone = "warn" if own.nunique(dropna=False) > 1 else ""
            for value, names in grouped(own.dropna().index, own.__getitem__).items():
                on = "" if len(names) == len(self.study.names) else f" ({listing(names, len(names))})"
                rows.append((f"{item}{on}", tables.Marked(str(value), tone)))
        self.table(pd.DataFrame(rows, columns=["item", "value"]), caption, labels=["item"], prose=["value"])

    def opening(self, title: str = "") -> None:
        """Open a page. Without a title it is the first page, which also has the recommendation.

        Every page warns of an incomplete or imported study, since a reader may see only that one.
        """
        rows, status = self.study.findings, opening.status(self.study)
        self.heading(opening.title(self.study, title), level=1)
        if not title:
            recommendation.show_opening(self)
            self.paragraph(opening.scope(self.study))
            missing = rows.loc[rows["code"] == "missing_results"]
            for point in findings.points(self.study, missing, "opening"):
                status = replace(status, details=point.details or [Point("", point.text)], see=point.see)
            self.notices([status])
        elif not self.study.complete:
            self.notices([status])
        self.notices(findings.origin(self.study))

    def findings(self, rows: pd.DataFrame) -> None:
        """List the rows of `study.findings` that a reader acts on, with one point for each code."""
        self.points(findings.points(self.study, rows, "findings"))

    def caveats(self, rows: pd.DataFrame) -> None:
        """Like `findings`, for the rows that limit the reading of the figures."""
        self.points(findings.points(self.study, rows, "caveats"))

    def method(self) -> None:
        """Say how the figures were made, and give the command that makes them again."""
        self.points(method.terms(self.study))
        for paragraph in method.paragraphs(self.study):
            self.paragraph(paragraph)
        self.code(self.study.manifest.command, method.command_caption(self.study))

    def show(self, view: str, subject: pd.DataFrame | Family | Sequence[Family]) -> None:
        """Show one of the report's own tables or charts. docs/python.md says what each view takes."""
        if view not in VIEWS:
            raise DayzeroError(f"there is no view {view}; {suggest(view, VIEWS)}")
        VIEWS[view](self, subject)

    # These views take a page as their first argument, and so serve as its methods.
    side_by_side = families.side_by_side
    against_load = families.against_load

    def recommendation(self) -> None:
        """Show what the recommendation rests on: its cautions, the goal's chart, and every candidate."""
        recommendation.show_section(self)

    def effects(self, effects: pd.DataFrame) -> None:
        """Show rows of `study.effects`."""
        recommendation.show_effects(self, effects)

    def line(self, deployment: str, **more: Any) -> dict[str, Any]:
        """A deployment's label, colour and marker, as keywords for `plot` or `errorbar`."""
        place = self.study.names.index(deployment)
        return {
            "label": fonts.drawable(deployment, f"deployment {place + 1}"),
            "color": self.colours[deployment],
            "marker": figures.MARKERS[place % len(figures.MARKERS)],
            **more,
        }

    def lines(self, rows: pd.DataFrame, x: str, y: str, name: str, **labels: str) -> Axes:
        """Open a chart with a line for each deployment, and for each `round` if the rows have one."""
        _, axes = plt.subplots(num=name)
        for _, own in rows.groupby(list(rows.filter(["deployment", "round"])), sort=False):
            if own[y].notna().any():
                look = self.line(own["deployment"].iloc[0], elinewidth=1)
                axes.errorbar(own[x], own[y], figures.whiskers(own) if "min" in own else None, **look)
        axes.set(**labels)
        figures.from_zero(axes)
        return axes

    def bars(self, rows: pd.DataFrame, category: str, shown: Metric, name: str, title: str) -> None:
        """Open a chart with a bar for each deployment in each category, from median, min and max."""
        _, axes = plt.subplots(num=name)
        axes.set_title(title)
        categories = list(rows[category].unique())
        rows = rows.dropna(subset="median")
        names = [name for name in self.study.names if name in set(rows["deployment"])]
        thickness = 0.8 / len(names)
        whisker_style = {"ecolor": figures.INK, "elinewidth": 0.8, "capsize": 1.8, "capthick": 0.8}
        for position, deployment in enumerate(names):
            own = rows[rows["deployment"] == deployment]
            places = own[category].map(categories.index).to_numpy(float) - 0.4 + thickness * (position + 0.5)
            look = {"label": self.line(deployment)["label"], "color": self.colours[deployment]}
            ranges = figures.whiskers(own)
            axes.barh(places, own["median"], thickness * 0.9, xerr=ranges, error_kw=whisker_style, **look)
            for place, median, end in zip(places, own["median"], own["max"], strict=True):
                value = shown.number(median * shown.divisor)
                axes.annotate(value, (end, place), (4, -0.5), va="center", **figures.BESIDE_A_MARK)
        axes.set_xlabel(f"{shown.title}, {'higher' if shown.higher_is_better else 'lower'} is better")
        figures.from_zero(axes, "x", headroom=1.2)
        figures.name_rows(axes, categories, len(names))

    def figures(self, caption: str = "") -> None:
        """Like `plt.show()`, but the open figures stand together over one caption, each as PNG and SVG.

        A figure's files are named after the `num` that `plt.subplots` was given, or else after its title.
        """
        numbers = [number for number in plt.get_fignums() if number not in self._earlier_figures]
        for figure_number in numbers:
            figure = plt.figure(figure_number)
            plt.close(figure)
            titles = [figure.get_suptitle(), *(axes.get_title() for axes in figure.axes)]
            name = text.slug(figure.get_label() or " ".join(titles)) or "figure"
            self._show(figures.finished(figure, name))
        if numbers:
            self._show(text.caption(caption))
