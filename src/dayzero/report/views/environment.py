"""The tables of what each deployment served, and with which settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from dayzero.analysis.environment import by_deployment
from dayzero.analysis.model_facts import NOT_RECORDED
from dayzero.records.provenance import ModelFacts
from dayzero.report.command import whole_command
from dayzero.wording import grouped, listing

if TYPE_CHECKING:
    from dayzero.report.page import Page


def settings(page: Page, facts: pd.DataFrame) -> None:
    """Show what differs, and the whole commands. What is alike needs a table only if no command has it."""
    differs = facts.nunique(axis="columns", dropna=False) > 1
    page.facts(facts[differs], "Settings: what differs")
    commands = {name: whole_command(page.study.deployment(name)) or "" for name in facts.columns}
    if not all(commands.values()):
        page.facts(facts[~differs], "Settings")
    for command, names in grouped(commands, commands.__getitem__).items():
        page.code(command, f"The command of {listing(names)}", folded=len(commands) > 3)


def models(page: Page, rows: pd.DataFrame) -> None:
    if (rows["why_unknown"] == NOT_RECORDED.why_unknown).all():
        return
    for model, own in rows.astype(object).where(rows.notna(), None).groupby("model", sort=False):
        words = {row["deployment"]: _in_words(row["source"], ModelFacts(**row)) for _, row in own.iterrows()}
        title = "The model as served" if model == "model" else f"The model {model} as served"
        page.facts(by_deployment(words).fillna("unknown"), title)


def _in_words(source: str, facts: ModelFacts) -> dict[str, str]:
    """Only what is known. A dense model has no experts, and all its parameters are active."""
    experts = {
        "routed": facts.routed_experts,
        "per token": facts.experts_per_token,
        "shared": facts.shared_experts,
    }
    words = {
        "Source": source,
        "Architecture": facts.architecture,
        "Layers": facts.layers,
        "Total parameters": _format_parameters(facts.total_parameters),
        "Active parameters": facts.routed_experts and _format_parameters(facts.active_parameters),
        "Parameters for multi-token prediction": _format_parameters(facts.draft_parameters),
        "Experts": ", ".join(f"{number:,} {kind}" for kind, number in experts.items() if number),
        "Quantisation": facts.quantization,
        "Stored as": _format_types(facts.parameters_by_type),
        "Size of the weights": facts.weight_bytes and f"{facts.weight_bytes / 1e9:,.2f} GB",
        "Context (tokens)": facts.context_tokens and f"{facts.context_tokens:,}",
        "Why unknown": facts.why_unknown,
    }
    return {item: str(value) for item, value in words.items() if value}


def _format_parameters(number: int | None) -> str:
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (1, "")):
        if number and number >= size:
            return f"{number / size:.4g}{suffix}" if suffix else f"{number:,}"
    return ""


def _format_types(parameters_by_type: Mapping[str, int]) -> str:
    total = sum(parameters_by_type.values())
    if not total or len(parameters_by_type) == 1:
        return next(iter(parameters_by_type), "")
    return ", ".join(f"{name} {_format_share(number / total)}" for name, number in parameters_by_type.items())


def _format_share(share: float) -> str:
    """Format a share as a percentage that is never rounded to 0% or 100%."""
    if share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if share > 0.999 else f"{share:.1%}"
