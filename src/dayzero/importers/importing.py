"""Stores other tools' runs as the rounds of a study that is marked as imported."""

import shlex
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from dayzero.errors import DayzeroError
from dayzero.files import locked
from dayzero.importers.details import ORIGIN, Origin
from dayzero.importers.grouping import HINTS, Grouping, Hints, case_names, hints_of, require_alike
from dayzero.importers.options import Options
from dayzero.importers.runs import Run
from dayzero.importers.sources import read_runs
from dayzero.judging.slots import Slots
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import Slot
from dayzero.rules.likeness import LOAD_FIELDS
from dayzero.study.fields import MAX_ROUNDS
from dayzero.study.schema import MAX_STUDY_ROUNDS

_Round = tuple[Slot[RoundRecord], Run]
_load = attrgetter(*LOAD_FIELDS, "requests")


class Imported(NamedTuple):
    added: int
    known: int
    """Runs that the study had already."""
    notes: list[str]
    """Every run that is not a valid round, and how the files were read."""


def import_results(files: Sequence[Path], results: ResultsDir, **fields: Any) -> Imported:
    """Import the runs of these files into `results`. `fields` are those of `Options`.

    Everything is read and checked before anything is written.
    """
    options = Options(**fields)
    runs: list[Run] = []
    notes = []
    for file in files:
        file_runs, file_notes = read_runs(file, options)
        names = {(run.deployment or run.labels.get("backend", "")).casefold() for run in file_runs}
        if options.deployment and len(names) > 1:
            raise DayzeroError(
                f"{file} holds several deployments, which --deployment would mix; leave it out"
            )
        runs += _distinct(file_runs)
        notes += file_notes
    _plan(runs, results, options)  # raises before the folder is made
    results.folder.mkdir(parents=True, exist_ok=True)
    with locked(results.folder):
        # Planned again, since another import may have held the lock.
        manifest, rounds = _plan(runs, results, options)
        if not results.manifest_file.exists():
            manifest.model_copy(update={"deployments": []}).write(results.manifest_file)
        for slot, run in rounds:
            _store(slot, run)
        command = manifest.command
        if sources := dict.fromkeys(run.record.imported_from or "" for _, run in rounds):
            words = ["dayzero", "import", *sources, "--study", manifest.study, *options.arguments()]
            command = f"{command}\n{shlex.join(words)}".strip()
        # The manifest is written last, because it makes the new rounds part of the study.
        updates = {"command": command, "title": options.title or manifest.title}
        manifest.model_copy(update=updates).write(results.manifest_file)
    failures = [
        f"{run.where}: not a valid round: {note.text}" for _, run in rounds for note in run.record.problems
    ]
    return Imported(len(rounds), len(runs) - len(rounds), failures + notes)


def _distinct(runs: list[Run]) -> Iterator[Run]:
    """Give equal lines of a CSV different fingerprints, and refuse a round number with two sets of figures.

    Figures in a CSV are rounded, so two equal lines are two rounds.
    """
    numbered: dict[object, Run] = {}
    copies: Counter[object] = Counter()
    for run in runs:
        case = (*run.labels.items(), *_load(run.case))
        if run.number is None:
            copies[case, run.origin.fingerprint] += 1
            copy = copies[case, run.origin.fingerprint]
            if copy > 1 and run.record.client == "unknown":
                origin = run.origin.model_copy(update={"fingerprint": f"{run.origin.fingerprint}-{copy}"})
                run = replace(run, origin=origin)
        elif (first := numbered.setdefault((case, run.number), run)).origin != run.origin:
            raise DayzeroError(
                f"{run.where}: round {run.number} of this case has other figures at {first.where}; "
                "keep one, or give them different round numbers"
            )
        yield run


def _plan(runs: list[Run], results: ResultsDir, options: Options) -> tuple[Manifest, list[_Round]]:
    """Work out the new manifest, and the slot of each run that the study does not have yet."""
    manifest = _existing_or_new_manifest(results)
    grouping, names = Grouping(manifest.deployments, options), case_names(runs)
    known, first_hints = _stored_runs(results, manifest)
    new = []
    # Valid runs first, since only they are sure to show a case's lengths.
    for position, run in sorted(enumerate(runs), key=lambda entry: not entry[1].record.valid):
        deployment, case = grouping.place(run, names[position])
        cell = f"{deployment.name}/{case.name}"
        if (cell, run.origin.fingerprint) not in known:
            known.add((cell, run.origin.fingerprint))
            require_alike(run, cell, first_hints.setdefault(cell, hints_of(run)), options)
            new.append((run.number or 0, position, deployment, case.name))
    if len(known) > MAX_STUDY_ROUNDS:
        raise DayzeroError(f"more than the limit of {MAX_STUDY_ROUNDS:,} rounds; split the study")
    rounds = []
    for stated, position, deployment, name in sorted(new):
        run, cases = runs[position], grouping.cases[deployment.name]
        case = cases[name.casefold()]
        # Our rounds.csv has no line for a round that failed, which must still show as missing.
        number = max(case.rounds + 1, stated if run.is_ours else 0)
        if number > MAX_ROUNDS:
            raise DayzeroError(f"{run.where}: {name} would pass the limit of {MAX_ROUNDS} rounds a case")
        cases[name.casefold()] = case.model_copy(update={"rounds": number})
        rounds.append((Slots(results, deployment).round(case, number), run))
    return manifest.model_copy(update={"deployments": grouping.planned()}), rounds


def _existing_or_new_manifest(results: ResultsDir) -> Manifest:
    if results.manifest_file.exists() and (manifest := results.manifest()).imported:
        return manifest
    if any(results.folder.glob("[!.]*")):
        raise DayzeroError(f"{results.folder} holds a study that was not imported; choose another --study")
    return Manifest(study=results.folder.name, imported=True, dayzero_version=version("dayzero"))


def _stored_runs(results: ResultsDir, manifest: Manifest) -> tuple[set[tuple[str, str]], dict[str, Hints]]:
    """The fingerprint of each stored run with its deployment/case, and the hints of each first round."""
    fingerprints, first_hints = set(), {}
    for deployment in manifest.deployments:
        for case in deployment.cases:
            cell = f"{deployment.name}/{case.name}"
            for number, slot in Slots(results, deployment).rounds(case).items():
                if origin := Origin.read_if_whole(slot.folder(1) / ORIGIN):
                    fingerprints.add((cell, origin.fingerprint))
                if number == 1 and (hints := Hints.read_if_whole(slot.folder(1) / HINTS)):
                    first_hints[cell] = hints
    return fingerprints, first_hints


def _store(slot: Slot[RoundRecord], run: Run) -> None:
    # The manifest does not list this slot, so whatever is in it was left by an import that was cut short.
    slot.path.unlink(missing_ok=True)
    for number in slot.numbers():
        shutil.rmtree(slot.folder(number))
    opened = slot.begin(start=run.record.start)
    run.origin.write(slot.folder(opened.attempt) / ORIGIN)
    hints_of(run).write(slot.folder(opened.attempt) / HINTS)
    slot.end(opened, run.record)
