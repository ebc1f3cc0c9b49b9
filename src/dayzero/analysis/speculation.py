"""What the rounds show of speculative decoding, and where its gain may not carry over to real traffic."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from dayzero.analysis.results import CaseResults, DeploymentResults
from dayzero.analysis.settings import calls_of
from dayzero.engines.registry import SPECULATION_FLAGS, usual_spelling
from dayzero.records.catalogue import POSITION_PREFIX

if TYPE_CHECKING:
    from dayzero.analysis.study import Study


def by_position(study: Study) -> pd.DataFrame:
    """A row for each position of a draft in each case: the median share of steps that accepted it."""
    rates = study.rounds.set_index(["deployment", "case"]).filter(like=POSITION_PREFIX).dropna(how="all")
    rates = rates.rename(columns=lambda key: int(key.removeprefix(POSITION_PREFIX)))
    rows = []
    for names, rounds in rates.groupby(level=["deployment", "case"], sort=False):
        # A round whose drafts were all shorter accepted nothing at the later positions.
        medians = rounds.dropna(axis="columns", how="all").fillna(0).median().sort_index()
        rows += [(*names, position, rate) for position, rate in medians.items()]
    return pd.DataFrame(rows, columns=["deployment", "case", "position", "accepted"])


def reports_drafts(deployment: DeploymentResults) -> bool:
    return any("spec_decode_accepted_tokens" in case.stats for case in deployment.cases)


def speculates(deployment: DeploymentResults) -> bool:
    """Whether its rounds show drafts, or its command asks for them."""
    return reports_drafts(deployment) or any(
        usual_spelling(flag.name).partition(".")[0] in SPECULATION_FLAGS
        and [word.text.lower() for word in flag.values] != ["none"]
        for call in calls_of(deployment)
        for flag in call.flags
    )


def on_random_words(study: Study, deployment: DeploymentResults) -> list[CaseResults]:
    """The cases in which it speculated on prompts that mean nothing."""
    if study.manifest.imported or not speculates(deployment):
        return []
    cases = (case for case in deployment.cases if case.plan.traits.random_words)
    return [case for case in cases if any(not record.has_own_text for record in case.accepted)]
