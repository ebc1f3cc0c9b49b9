"""Writes a static site: first the scrubbed records, and then a report that is built only from those."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.publishing import site as sites
from dayzero.publishing.author_files import copy_author_files, require_public_outputs
from dayzero.publishing.contents import Item, measured_items, setup_items, write_front_files
from dayzero.publishing.inputs import study_inputs
from dayzero.publishing.prose import require_public
from dayzero.publishing.refusals import require_clean, require_public_names, require_true_copy
from dayzero.publishing.scrubbing import Scrubber
from dayzero.publishing.stored_study import study_as_run
from dayzero.publishing.study_keys import declared_names
from dayzero.records.layout import ResultsDir
from dayzero.report.build import build_report
from dayzero.wording import count, printable

_MAX_SHOWN_LENGTH = 12


def publish_site(results: ResultsDir, output: Path, say: Say, **choices: Any) -> sites.Seal:
    """Write the site. `output` is not changed until the new site is complete and searched for leaks.

    `choices` are the user's `hide`, `keep` and `prompts`, here and below.
    """
    results.manifest()  # raises early if it is missing or damaged
    output = output.resolve()
    study = results.folder.name
    _require_replaceable(output, results)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch:
        site = Path(scratch, "new")
        copy = sites.site_results(site, study)
        scrubber = copy_scrubbed(results, copy, say, **choices)
        build_report(copy, site, say)
        # The author's code can print anything, such as the folder that it runs in.
        for name in copy.manifest().report.notebooks:
            require_public_outputs(site / name, scrubber)
        write_front_files(copy, site)
        require_clean(site, scrubber)
        seal = sites.seal_site(site, study)
        _require_replaceable(output, results)
        _replace_contents(site, output, Path(scratch, "old"))
    say("\n".join(map(printable, _disclosure(results, scrubber))))
    return seal


def copy_scrubbed(results: ResultsDir, copy: ResultsDir, say: Say = print, **choices: Any) -> Scrubber:
    """Copy the records, and refuse them if their metrics are wrong, or the copy concludes otherwise."""
    scrubber = scrub_records(results, copy, **choices)
    require_true_copy(results, copy, say)
    return scrubber


def scrub_records(results: ResultsDir, copy: ResultsDir, **choices: Any) -> Scrubber:
    """Copy the records. The settings come first, so that all else can be searched for the withheld ones."""
    scrubber, manifest = Scrubber(**choices), results.manifest()
    files = [file for file in study_inputs(results) if file.goes_out(scrubber)]
    # A file beside the study keeps its name. The name of a folder on the way to one may be private.
    names = [manifest.study, *(file.written for file in files if len(Path(file.written).parts) == 1)]
    names += declared_names({"deployments": {plan.name: plan.settings for plan in manifest.deployments}})
    names += declared_names(study_as_run(results) if results.study_file.exists() else {})
    if manifest.imported:  # its command repeats these
        names += [manifest.title or "", *(plan.hardware for plan in manifest.deployments)]
    scrubber.declared.update(name.lower() for name in names)

    def copy_all(items: Iterable[Item]) -> None:
        for item in items:
            item.copy(copy.folder / item.path.relative_to(results.folder), scrubber)

    copy_all(setup_items(results))
    scrubber.begin_searching([copy.folder.parent.parent])
    require_public_names(results, scrubber)
    require_public(manifest.title or "", "the title", scrubber)
    for file in files:
        file.require_public(scrubber)
    if manifest.report.files:
        report = copy_author_files(manifest.report, results.author_dir, copy.author_dir, scrubber)
        copy.manifest().model_copy(update={"report": report}).write(copy.manifest_file)
    copy_all(measured_items(results))
    return scrubber


def _disclosure(results: ResultsDir, scrubber: Scrubber) -> Iterator[str]:
    """Tell the user what was withheld, and which of the study's files were published."""
    yield f"Withheld {count(len(scrubber.of_setup), 'setting')}; --keep publishes one, by text or by name."
    for value, (kind, name) in scrubber.of_setup.items():
        yield f"  {scrubber.placeholders[value]:<20}{_shown(kind, value)}, in {name or 'a command or a file'}"
    if texts := scrubber.counts["text"]:
        yield f"Withheld {count(texts, 'text')} that a server, a model or a file may have written."
    files = study_inputs(results)
    if published := [file.name for file in files if file.goes_out(scrubber)]:
        yield f"Files of the study in the site; --hide PATH leaves one out: {', '.join(published)}"
    if absent := [file.name for file in files if not file.goes_out(scrubber)]:
        yield f"Files of the study left out: {', '.join(absent)}"
    if scrubber.prompts:
        yield "Your own prompts, pictures and evaluation sets are in the site, not scrubbed."
    else:
        yield "Any prompts, pictures and evaluation sets of your own stay behind; --prompts adds them."


def _shown(kind: str, value: str) -> str:
    """Hide a secret, since this text may go to a CI log. Shorten a long unknown value, which may be one."""
    if kind in ("secret", "prompt", "answer") or not set(value).isdisjoint("@?\n"):
        return "(not shown)"
    return f"{value[:6]}…" if kind == "value" and len(value) > _MAX_SHOWN_LENGTH else value


def _require_replaceable(output: Path, results: ResultsDir) -> None:
    records = results.folder.resolve()
    if records.is_relative_to(output) or output.is_relative_to(records):
        raise DayzeroError(f"{output} overlaps the records in {results.folder}; choose another --output")
    if output.exists() and not output.is_dir():
        raise DayzeroError(f"{output} is a file; choose a folder for --output")
    if output.exists() and (foreign := _foreign_files(output)):
        raise DayzeroError(
            f"{output} holds {foreign[0]}, which is no part of an earlier site; "
            "move that away, or choose an empty --output"
        )


def _foreign_files(output: Path) -> list[str]:
    """What an earlier `publish` did not write. Subfolders are searched only if the top level is clean."""
    published = {*sites.listed_hashes(output), sites.SUMS} if sites.is_site(output) else set()
    top_level = {name.partition("/")[0] for name in published} | set(sites.owners_files(output))
    foreign = sorted(path.name for path in output.iterdir() if path.name not in top_level)
    return foreign or [name for name in sites.site_files(output) if name not in published]


def _replace_contents(site: Path, output: Path, old: Path) -> None:
    """Move the site into `output`. That folder is kept, since it may be a checkout for GitHub Pages."""
    output.mkdir(exist_ok=True)
    old.mkdir()
    # These files are never removed and are replaced first, so an interrupted site can still be replaced.
    marker_files = (sites.SUMS, sites.SEAL)
    for path in list(output.iterdir()):
        if path.name not in marker_files and not sites.is_owners(path.name):
            shutil.move(path, old / path.name)
    for path in sorted(site.iterdir(), key=lambda path: path.name not in marker_files):
        shutil.move(path, output / path.name)
