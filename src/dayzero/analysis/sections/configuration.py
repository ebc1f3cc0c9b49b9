"""The environment and the settings of the deployments, side by side, with their differences marked."""

from collections.abc import Mapping

from dayzero.analysis.document import Block, Cell, Code, Column, Marked, Table, section
from dayzero.analysis.environment import environment_facts
from dayzero.analysis.plots import key
from dayzero.analysis.results import StudyResults
from dayzero.analysis.settings import commands, differing, settings_by_deployment
from dayzero.analysis.wording import NONE, grouped, listing

_MAX_COLUMNS = 3


def environment(study: StudyResults) -> list[Block]:
    facts = environment_facts(study)
    if all(own.keys() <= {"Engine"} for own in facts.values()):
        return []
    return section("Hardware and software", *_compared(study, "Environment", facts))


def settings(study: StudyResults) -> list[Block]:
    pasted = [
        (f"{deployment.name} ({process})" if process else deployment.name, command)
        for deployment in study.deployments
        for process, command in commands(deployment.plan.settings).items()
    ]
    codes = [
        Code(command, f"The command of {listing(name for name, _ in same)}")
        for command, same in grouped(pasted, lambda pair: pair[1]).items()
    ]
    return section("Configuration", *_compared(study, "Settings", settings_by_deployment(study)), *codes)


def _compared(study: StudyResults, noun: str, by_deployment: Mapping[str, Mapping[str, str]]) -> list[Table]:
    """What differs comes first. What is alike is said once, since a digest is too long to repeat."""
    known = {name: own for name, own in by_deployment.items() if own}
    unlike = differing(list(known.values()))
    tables = []
    names = list(known)
    for first in range(0, len(names), _MAX_COLUMNS):
        shown = names[first : first + _MAX_COLUMNS]
        rows: list[list[Cell]] = [
            [row, *(Marked(known[name].get(row, NONE), "warn") for name in shown)] for row in unlike
        ]
        columns = [Column("Item", "label"), *(Column(key(study, name), "prose") for name in shown)]
        tables.append(Table(f"{noun}: what differs{', continued' * bool(first)}", columns, rows))
    alike = [
        [row, value] for own in list(known.values())[:1] for row, value in own.items() if row not in unlike
    ]
    caption = (
        f"{noun}: the same on {study.naming(known)}" if len(known) > 1 else f"{noun} of {listing(known)}"
    )
    return [*tables, Table(caption, [Column("Item", "label"), Column("Value", "prose")], alike)]
