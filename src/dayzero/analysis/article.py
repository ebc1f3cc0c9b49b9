"""The whole report as one Markdown article. It needs no kernel and draws nothing."""

from dataclasses import replace

from dayzero.analysis.document import Block, Heading
from dayzero.analysis.markdown import to_markdown
from dayzero.analysis.outline import SUMMARY, Outline, outline
from dayzero.analysis.results import StudyResults, as_study
from dayzero.analysis.sections.method import method
from dayzero.analysis.sections.opening import opening
from dayzero.records.layout import Results


def article_blocks(results: Results | StudyResults, contents: Outline | None = None) -> list[Block]:
    """The summary, then each other page as a chapter, then the method."""
    study = as_study(results)
    contents = contents or outline(study)
    blocks = opening(study)
    for page, sections in contents.items():
        own = [block for section, shown in sections.items() if section is not method for block in shown]
        blocks += own if page is SUMMARY else [Heading(page.title), *map(_demoted, own)]
    return blocks + contents[SUMMARY][method]


def article_markdown(results: Results | StudyResults, contents: Outline | None = None) -> str:
    return "\n\n".join(map(to_markdown, article_blocks(results, contents))) + "\n"


def _demoted(block: Block) -> Block:
    return replace(block, level=block.level + 1) if isinstance(block, Heading) else block
