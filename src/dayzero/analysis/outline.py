"""The report's pages and their sections, in the order in which the notebooks show them."""

from collections.abc import Callable
from dataclasses import dataclass

from dayzero.analysis.document import Block
from dayzero.analysis.results import StudyResults
from dayzero.analysis.sections import (
    attempts,
    capacity,
    caveats,
    comparison,
    configuration,
    correctness,
    findings,
    method,
    performance,
    quality,
    resources,
    starts,
)

Section = Callable[[StudyResults], list[Block]]


@dataclass(frozen=True)
class Page:
    title: str
    file: str
    notebook: str
    sections: tuple[Section, ...]


SUMMARY = Page(
    "Summary", "index.html", "summary.ipynb",
    (
        findings.findings, caveats.caveats, comparison.at_a_glance, comparison.matrix,
        correctness.passed_by_group, method.method,
    ),
)  # fmt: skip
PAGES = (
    SUMMARY,
    Page(
        "Performance", "performance.html", "performance.ipynb",
        (
            performance.by_family, performance.by_shape, performance.energy, capacity.slo, capacity.soak,
            attempts.failed_rounds,
        ),
    ),
    Page(
        "Correctness", "correctness.html", "correctness.ipynb",
        (
            correctness.faults, correctness.every_check, quality.reasoning, quality.recall, quality.accuracy,
            quality.agreement, correctness.replies, attempts.failed_checks,
        ),
    ),
    Page(
        "Environment", "environment.html", "environment.ipynb",
        (
            configuration.environment, configuration.settings, starts.probes, starts.topology, starts.starts,
            resources.resources,
        ),
    ),
)  # fmt: skip

Outline = dict[Page, dict[Section, list[Block]]]


def outline(study: StudyResults) -> Outline:
    """The pages that have something to show for this study."""
    contents = {page: {section: section(study) for section in page.sections} for page in PAGES}
    return {page: sections for page, sections in contents.items() if any(sections.values())}
