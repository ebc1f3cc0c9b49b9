"""Turns a study file into a Study, or into one error that names each mistake with its line and its fix."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dayzero.errors import DayzeroError
from dayzero.redaction import redact
from dayzero.study.deployments import Deployment
from dayzero.study.for_goal import goal_mistakes, prepare_for_goal
from dayzero.study.inheritance import lineage_of, resolve
from dayzero.study.messages import all_messages, explain_all, move_to_sweeps
from dayzero.study.pasting import Pasting
from dayzero.study.report import ImportedStudy
from dayzero.study.review import Adapted, adapt, case_mistakes, shell_mistakes
from dayzero.study.schema import Study
from dayzero.study.source import Keys, Mistakes, Place, mapping, read_source


@dataclass(frozen=True)
class Reading:
    study: Study
    reviews: dict[str, Adapted]
    """By deployment, what was changed in its commands, and what is worth knowing of them."""


def read_study(path: Path, overrides: Mapping[str, Any] | None = None, **options: bool) -> Study:
    """Read and validate a study file. The arguments are those of `read_with_changes`."""
    return read_with_changes(path, overrides, **options).study


def read_with_changes(
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    to_run: bool = True,
    here: bool = False,
    literal: bool = False,
) -> Reading:
    """Read a study file, with `overrides` in place of its top-level keys. All mistakes are told at once.

    Unless `to_run`, a study is read even if its commands would not work, so that its results open. With
    `here`, the files and variables that they need must exist. With `literal`, they stay as they are typed,
    which is how releases before 0.3 ran them.
    """
    source = read_source(path)
    data = {key: value for key, value in {**source.data, **(overrides or {})}.items() if value is not None}
    pasting, typed = Pasting(data), mapping(data.get("deployments"))
    resolved, found = resolve(data if literal else pasting.study(), literal=literal)
    deployments: dict[str, Keys] = resolved["deployments"] if typed else {}
    refused: dict[Place, str] = {}
    if to_run:
        refused.update(pasting.mistakes)
        for name, keys in typed.items():  # the shell's mistake explains the others, and so replaces them
            refused.update(_in_deployment(name, shell_mistakes(mapping(keys))))
    found += refused.items()
    reviews: dict[str, Adapted] = {}
    for name, keys in deployments.items():
        lineage = lineage_of(keys.get("recipe") or name, typed)
        if any(place[1] in lineage for place in refused):
            # The other keys stay, for their mistakes to be found. The command may be too large to parse.
            deployments[name] = keys | {"command": "serve", "processes": {}, "nodes": 1}
        elif not literal:
            review = reviews[name] = adapt(keys, path.absolute().parent, here=here)
            review.changes[:0] = [text for base in lineage for text in pasting.changes.get(base, [])]
            found += _in_deployment(name, list(shell_mistakes(keys)) or review.mistakes) if to_run else []
            deployments[name] = review.keys
    try:
        study = Study.model_validate(resolved | {"file": path.absolute()})
    except ValidationError as invalid:
        found += explain_all(invalid, found, is_partial=not deployments.keys() >= typed.keys())
        found += _case_mistakes(_valid_deployments(deployments)) if to_run else []
    else:
        prepare_for_goal(study, deployments)
        found += [*_case_mistakes(study.deployments.values()), *goal_mistakes(study)] if to_run else []
        if not found:
            return Reading(study, reviews)
    raise DayzeroError(redact(all_messages(replace(source, data=data), move_to_sweeps(found, deployments))))


def _case_mistakes(deployments: Iterable[Deployment]) -> Mistakes:
    return [found for one in deployments for found in _in_deployment(one.name, case_mistakes(one))]


def _in_deployment(name: str, mistakes: Iterable[tuple[Place, str]]) -> Mistakes:
    return [(("deployments", name, *place), message) for place, message in mistakes]


def _valid_deployments(deployments: dict[str, Keys]) -> Iterator[Deployment]:
    for keys in deployments.values():
        with suppress(ValidationError):
            yield Deployment.model_validate(keys)


def read_imported_study(path: Path) -> ImportedStudy | None:
    """Read a file that only adds a title or an article to imported results. None if it has other keys."""
    source = read_source(path)
    if not source.data.keys() <= {"study", "title", "report"}:
        return None
    try:
        return ImportedStudy.model_validate({**source.data, "file": path.absolute()})
    except ValidationError as invalid:
        raise DayzeroError(all_messages(source, explain_all(invalid, [], is_partial=False))) from None
