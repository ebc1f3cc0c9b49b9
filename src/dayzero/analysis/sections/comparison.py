"""The deployments side by side: the headline figures and the full matrix."""

from dayzero.analysis.document import Block, Chart, Figure, section
from dayzero.analysis.families import MATRIX_KINDS, families
from dayzero.analysis.plots import BARS_NOTE, family_bars, frontier, side_by_side
from dayzero.analysis.quantities import THROUGHPUT, headline, tail
from dayzero.analysis.results import StudyResults
from dayzero.analysis.sections.quality import recall_chart


def at_a_glance(study: StudyResults) -> list[Block]:
    """Each metric where it is under most strain: throughput on short requests, and so on."""
    charts: list[Chart] = []
    recall = recall_chart(study, "compared-long-context-ttft")
    if text := families(study, "fixed") or families(study, "rate"):
        short = min(text, key=lambda each: (each.cases[0].plan.input_tokens or 0, -len(each.loads)))
        long_input = max(text, key=lambda each: each.cases[0].plan.input_tokens or 0)
        long_output = max(text, key=lambda each: each.cases[0].plan.output_tokens or 0)
        charts += family_bars(study, short, THROUGHPUT, "compared")
        charts += family_bars(study, long_input, tail(long_input.cases, "ttft"), "compared")
        charts += family_bars(study, long_output, tail(long_output.cases, "tpot"), "compared")
        if not recall:
            charts += frontier(study, short, THROUGHPUT, tail(short.cases, "e2el"), "compared")
    elif others := families(study, *MATRIX_KINDS):
        for quantity in headline(others[0].cases)[:2]:
            charts += family_bars(study, others[0], quantity, "compared")
    notes = [BARS_NOTE] if charts else []
    if charts and any(case.plan.concurrency for case in study.cases):
        notes.append("C4 means four requests in flight.")
    notes += ["Long-context TTFT is the median over a tier's requests."] if recall else []
    return section("At a glance", Figure(" ".join(notes), charts + recall))


def matrix(study: StudyResults) -> list[Block]:
    text = [case for case in study.cases if case.plan.kind in ("fixed", "rate")]
    media = [case for case in study.cases if case.plan.kind == "media"]
    return section(
        "The full matrix",
        *side_by_side(
            study, "Every case by deployment", text, [THROUGHPUT, tail(text, "ttft").in_seconds(3)]
        ),
        *side_by_side(study, "Multimodal load", media, headline(media)[:2]),
    )
