"""Turns a start's telemetry into lines over time, with the stages that the server went through."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from dayzero.analysis.starts import telemetry_to_draw
from dayzero.records.catalogue import Metric
from dayzero.report import figures

if TYPE_CHECKING:
    from dayzero.report.page import Page

_CARD_READINGS = (
    Metric("utilization_percent", "Card utilisation", "%"),
    Metric("memory_mib", "Card memory", "GiB", divisor=1024),
    Metric("power_w", "Card power", "W"),
    Metric("temperature_c", "Card temperature", "°C"),
    Metric("clock_mhz", "Card clock", "MHz"),
)
_PROCESS_READINGS = (
    Metric("cpu_percent", "Server CPU", "% of one core"),
    Metric("server_memory_mib", "Server memory", "GiB", divisor=1024),
)
_ENGINE_READINGS = (
    Metric("waiting", "Queue", "requests waiting"),
    Metric("cache_usage", "KV cache in use", "%", divisor=0.01),
)
_STAGE_COLOURS = {"round": "#dfe6ee", "checks": "#dcefdc", "failed attempt": "#f6c9c4"}

Lines = dict[str, "pd.Series[float]"]
"""By card or process, its values over time."""


def traces(page: Page, starts: pd.DataFrame) -> None:
    for start in starts.to_dict("records"):
        samples = telemetry_to_draw(page.study, start["deployment"], start["start"])
        if samples["time"].nunique() > 1 and (found := list(_readings(samples))):
            _draw(page, start, found, pd.Series([samples["time"].min(), start["launched_at"]]).min())
    page.figures("Samples over a whole start. Each round is shaded, and its warm-up lies just before it.")


def _draw(page: Page, start: dict[Any, Any], found: list[tuple[Metric, Lines]], origin: float) -> None:
    """Open a figure with a panel for each reading of one start."""
    deployment, attempts = start["deployment"], page.study.attempts
    attempts = attempts[(attempts["deployment"] == deployment) & (attempts["start"] == start["start"])]
    stages = np.select([~attempts["valid"], attempts["case"].isna()], ["failed attempt", "checks"], "round")
    began, ended = attempts["started_at"], attempts["ended_at"]
    spans = pd.concat([began - origin, ended - began], axis=1)
    name = f"resources {page.study.names.index(deployment) + 1} {deployment} start {start['number']}"
    size = (figures.WIDTH, 1.0 + 1.15 * len(found))
    figure, panels = plt.subplots(len(found), num=name, figsize=size, sharex=True, squeeze=False)
    figure.suptitle(f"Resources: {deployment}, start {start['number']}")
    for axes, (reading, lines) in zip(panels.flat, found, strict=True):
        axes.set_prop_cycle(color=figures.PART_COLOURS)
        for label, line in lines.items():
            look = page.line(deployment) if len(lines) == 1 else {"label": label}
            look |= {"linewidth": 1, "marker": "." if len(line) < 30 else ""}
            axes.plot((line.index - origin) / 60, line, **look)
        axes.set_ylabel(f"{reading.label}\n({reading.unit})", fontsize=8)
        figures.from_zero(axes)
        axes.locator_params(axis="y", nbins=3)
        for stage, own in spans.groupby(stages):
            look = {"facecolor": _STAGE_COLOURS[str(stage)], "transform": axes.get_xaxis_transform()}
            # The space keeps the label apart from a deployment's name.
            axes.broken_barh(own.dropna().to_numpy() / 60, (0, 1), label=f"{stage} ", **look)
    panels[-1, 0].set_xlabel("Minutes since the launch")
    figures.from_zero(panels[-1, 0], "x", headroom=1.01)


def _readings(samples: pd.DataFrame) -> Iterator[tuple[Metric, Lines]]:
    """Each reading of one start's telemetry, in the unit in which it is shown.

    A reading that is unsupported, or never leaves zero, has nothing to draw and is left out.
    """
    samples = samples.sort_values("time", kind="stable").set_index("time")
    without_card = samples[samples["card"].isna()]
    hosts = _by_process(without_card[without_card["source"] == "host"])
    has_gauges = without_card[[reading.key for reading in _ENGINE_READINGS]].notna().any(axis="columns")
    engines = _by_process(without_card[has_gauges | (without_card["source"] == "engine")])
    for kinds, parts in (
        (_CARD_READINGS, _by_card(samples, hosts)),
        (_PROCESS_READINGS, hosts),
        (_ENGINE_READINGS, engines),
    ):
        for reading in kinds:
            lines = {name: rows[reading.key] / reading.divisor for name, rows in parts.items()}
            if any(line.any() for line in lines.values()):
                yield reading, lines


def _by_process(samples: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(process): rows for process, rows in samples.groupby("process", sort=False)}


def _by_card(samples: pd.DataFrame, hosts: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Only the cards that the server used. A sample without the card leaves a gap in its line."""
    cards = {}
    for process, host_samples in hosts.items():
        for card, rows in samples[samples["process"] == process].groupby("card"):
            if (rows["own_processes"] != 0).any():
                name = f"{process} card {card}" if len(hosts) > 1 else f"card {card}"
                cards[name] = rows[~rows.index.duplicated()].reindex(host_samples.index)
    return cards
