"""Audits a site in order: its hashes, then its records against the raw data, then its report against those.

A site is only read as data. The report is rebuilt from our own notebook templates. The author's notebooks
are taken from the site as they are, and are never run.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.publishing import site as sites
from dayzero.publishing.audits.outcome import RELEASE, Audit
from dayzero.publishing.audits.records import audit_records
from dayzero.publishing.audits.report import compare_reports
from dayzero.publishing.audits.rounds import audit_rounds
from dayzero.publishing.audits.tables import audit_tables
from dayzero.publishing.contents import contents, write_front_files
from dayzero.publishing.stored_study import checked_manifest
from dayzero.records import definitions
from dayzero.records.base import DamagedRecord
from dayzero.records.layout import RECOMMENDATION, TABLES, ResultsDir
from dayzero.records.manifest import Manifest, PlannedReport
from dayzero.report.build import build_report

_DERIVED = (*TABLES, RECOMMENDATION)


def audit_site(site: Path, say: Say, expect: str | None = None) -> Audit:
    """Audit a published site. Of another release's site, only the hashes and the metrics are checked."""
    seal, hashes = sites.read_seal(site), sites.hash_site(site)
    audit = Audit(sites.digest_of(hashes, seal), list(_seal_problems(site, hashes, seal, expect)))
    audit.checked["file"] = 0 if audit.problems else len(hashes)
    if beside := [name for name in sites.owners_files(site) if name not in (".git", "CNAME")]:
        audit.skip(f"what its owner has put beside the site: {', '.join(beside)}")
    results = sites.site_results(site, seal.study)
    is_ours = seal.dayzero_version == RELEASE
    try:
        # This runs even after a wrong hash, to name the value that was changed.
        if is_ours:
            audit_records(results, audit, published=True)
            audit.problems += _unexpected_files(site, results)
            _skip_authors_pages(results.manifest().report, audit)
        else:
            audit.skip(
                "all but the hashes and the metrics: the plan, the verdicts, the checks, the tables and the "
                f"pages can be audited only by dayzero {seal.dayzero_version}, which published this site"
            )
            audit_rounds(results, checked_manifest(results), audit, only_metrics=True)
        audit.fail(
            sites.SEAL, *_version_problems(seal, results.manifest(), max(audit.definitions, default=1))
        )
    except DamagedRecord as error:
        audit.problems.append(str(error))
    if is_ours and audit.problems:
        audit.skip("the tables, pages and figures, since the records that they rest on failed")
    elif is_ours:
        _audit_report(site, seal, audit, say)
    audit.problems = [text.replace(f"{site / 'results'}{os.sep}", "results/") for text in audit.problems]
    return audit


def audit_results(results: ResultsDir) -> Audit:
    """Check results that are not published: their records and their CSV files. They have no hashes."""
    audit = Audit()
    try:
        audit_records(results, audit, published=False)
    except DamagedRecord as error:
        audit.problems.append(str(error))
    if audit.problems:
        audit.skip("the CSV files, since the records that they rest on failed")
    elif audit.is_all_of_this_release(results.manifest()):
        audit_tables(results, audit, required=False)
    else:
        audit.skip("the CSV files and the recommendation, which another release may have written")
    audit.skip("the report's pages and figures, which are compared only in a published site")
    return audit


def _seal_problems(site: Path, hashes: dict[str, str], seal: sites.Seal, expect: str | None) -> Iterator[str]:
    listed, digest = sites.listed_hashes(site), sites.digest_of(hashes, seal)
    for name in sorted(hashes | listed):
        if name not in hashes:
            yield f"{name} is missing, by {sites.SUMS}"
        elif name not in listed:
            yield f"{name} was added, by {sites.SUMS}"
        elif hashes[name] != listed[name]:
            yield f"{name} was changed, by {sites.SUMS}"
    if hashes == listed and digest != seal.digest:
        yield f"files have changed since {sites.SEAL} sealed them, and {sites.SUMS} with them"
    if expect is not None and digest != expect.strip().lower().removeprefix("sha256:"):
        yield f"the site's digest is {digest}, not {expect}"


def _version_problems(seal: sites.Seal, manifest: Manifest, newest: int) -> Iterator[str]:
    """Check the versions that a site claims. `newest` is the latest definitions that its raw records have."""
    try:
        sealed = Version(seal.dayzero_version)
        measured = Version(manifest.dayzero_version or seal.dayzero_version)
    except InvalidVersion as error:
        yield f"it or the manifest names no version of dayzero ({error})"
        return
    if sealed > Version(RELEASE) or newest > definitions.CURRENT:
        yield f"a later dayzero than {RELEASE} wrote this site, which names {sealed}; upgrade to audit it"
    elif measured > sealed:
        yield f"it claims dayzero {sealed}, but the manifest is of {measured}"
    elif measured < Version(definitions.SINCE.get(newest, "0")):
        yield f"the site claims dayzero {measured}, but a later version wrote its raw records"


def _unexpected_files(site: Path, results: ResultsDir) -> Iterator[str]:
    allowed = {item.path for item in contents(results)} | {results.folder / name for name in _DERIVED}
    allowed |= {results.author_dir / name for name in results.manifest().report.files}
    for name in sites.site_files(site):
        if name.startswith("results/") and site / name not in allowed:
            yield f"{name} is no record of this study, or differs from the attempt it copies"


def _skip_authors_pages(planned: PlannedReport, audit: Audit) -> None:
    if planned.text:
        audit.skip(f"the author's prose and pictures in index.html and article.md, from {planned.text}")
    for name in planned.notebook_names:
        page = "index.html" if name == "summary" and not planned.standalone else f"{name}.html"
        audit.skip(f"the author's {page} and what the article has of it, as {name}.ipynb was not run")


def _audit_report(site: Path, seal: sites.Seal, audit: Audit, say: Say) -> None:
    """Derive the tables and build the report again, and compare the site's with them."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            audit_tables(sites.site_results(site, seal.study), audit, required=True)
            compare_reports(site, rebuild(site, seal.study, Path(scratch), say), seal, audit)
        except (DayzeroError, FileNotFoundError) as error:
            audit.problems.append(f"the report cannot be built again: {error}")
            audit.skip("the pages and figures")


def rebuild(site: Path, study: str, folder: Path, say: Say) -> Path:
    """Build in `folder` every file that the site should have besides its records, which are linked."""
    theirs, ours = sites.site_results(site.absolute(), study), sites.site_results(folder, study)
    ours.folder.mkdir(parents=True)
    for path in theirs.folder.iterdir():
        if path.name not in _DERIVED:
            (ours.folder / path.name).symlink_to(path)
    build_report(ours, folder, say, executed_by_author=site)
    write_front_files(ours, folder)
    return folder
