"""The allow-list: which of a study's files are published, and how each is copied into a site.

No record is copied as it is. Each is parsed as its type, which drops unknown fields, and is then scrubbed by
its marks and written again. Logs are not on the list. The author's files are copied by author_files.py.
"""

import gzip
import json
import re
import textwrap
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic import BaseModel

from dayzero.checks.evidence import Evidence
from dayzero.files import write_atomic
from dayzero.importers.details import ORIGIN, Origin
from dayzero.judging.fidelity import StoredFidelity
from dayzero.judging.screening import screening_of
from dayzero.judging.slots import Slots
from dayzero.provenance.lock import Lock
from dayzero.publishing.author_files import SOURCE_FOLDER, report_key, source_files
from dayzero.publishing.evidence import scrubbed_checks, scrubbed_dialogue, scrubbed_evaluation
from dayzero.publishing.fidelity import copy_scores
from dayzero.publishing.inputs import study_inputs
from dayzero.publishing.marks import scrubbed
from dayzero.publishing.scrubbing import Scrubber
from dayzero.publishing.site import NO_JEKYLL, site_command
from dayzero.publishing.stored_study import checked_manifest, study_as_run
from dayzero.publishing.study_keys import scrubbed_keys
from dayzero.records import timings, tool_calls
from dayzero.records.base import Attempt, DamagedRecord
from dayzero.records.inputs import stored_inputs
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedReport
from dayzero.records.scores import SCORES, Scores
from dayzero.records.slots import OPENED, RECORD, LastRequest, Slot
from dayzero.records.starts import StartRecord
from dayzero.records.telemetry import part_file, part_files, read_samples
from dayzero.report.export.folder import FILE_LIST, write_files
from dayzero.rules.fidelity import Reference
from dayzero.study import fidelity
from dayzero.study.fields import DEFAULT_MARGIN
from dayzero.yaml_text import yaml_text

KEEP_OWN_REQUESTS = "tool_calls.file"
"""The value of --keep that publishes the user's own tool requests, and the replies to them."""
PART_BYTES = 32 * 2**20
"""The size of a part of the telemetry before compression. GitHub takes no file over 100 MiB."""
_TELEMETRY = "telemetry.jsonl"
_RESERVED_NAMES = ("results", "figures", "author", "source", "study.yaml", "site.json")
_TIMINGS = re.compile(rf"(requests|step\d+|warmup\d+){re.escape(timings.SUFFIX)}")
# The rest of a probe's evidence may list processes, libraries and their paths.
_PROBE_EVIDENCE = {"topology": {"cards", "links", "nodes"}}
_DEFAULT_PROBE_EVIDENCE = {"packages", "slowest_ms", "memory_gb_s"}


class Item(NamedTuple):
    path: Path
    copy: Callable[[Path, Scrubber], None]
    """Writes the scrubbed file to a path, or nothing if the file stays behind."""


def contents(results: ResultsDir) -> list[Item]:
    """List what may be published. A damaged record is left out, and the report then shows it as damaged."""
    return [*setup_items(results), *measured_items(results)]


def setup_items(results: ResultsDir) -> Iterator[Item]:
    """The files that hold the user's settings."""
    manifest = checked_manifest(results)
    if results.study_file.exists():
        yield Item(results.study_file, partial(_copy_study, study_as_run(results), manifest))
    yield _item(results.manifest_file, manifest, _scrubbed_manifest)
    if results.lock_file.exists():
        yield _item(results.lock_file, Lock.read(results.lock_file), partial(_scrubbed_lock, manifest))
    yield from (Item(file.path, file.copy) for file in study_inputs(results))
    for deployment in manifest.deployments:
        yield from (_item(path, start, _scrubbed_start) for path, start in _starts(results, deployment.name))


def measured_items(results: ResultsDir) -> Iterator[Item]:
    manifest = checked_manifest(results)
    scores = StoredFidelity(results, manifest.deployments)
    for deployment in manifest.deployments:
        slots = Slots(results, deployment)
        for path, _ in _starts(results, deployment.name):
            for part in part_files(path.parent / _TELEMETRY):
                yield Item(part, partial(_copy_telemetry, part))
        for group in deployment.checks:
            reference = scores.reference(deployment.name) if group == fidelity.GROUP else None
            yield from _slot_items(slots.checks(group), group, reference)
        for case in deployment.cases:
            for slot in slots.all_of(case):
                yield from _slot_items(slot)
    screening = screening_of(results, manifest.goal, manifest.deployments)
    if screening.decisions:
        yield _item(results.screening_file, screening.record())


def _starts(results: ResultsDir, deployment: str) -> Iterator[tuple[Path, StartRecord]]:
    for path in sorted(results.start_dir(deployment, "").glob("*/start.json")):
        if start := StartRecord.read_if_whole(path):
            yield path, start


def _slot_items(slot: Slot[Any], group: str = "", reference: Reference | None = None) -> Iterator[Item]:
    """The files of a round, or of the `group` of checks."""
    scrub = partial(scrubbed_checks, slot) if group else scrubbed
    if accepted := slot.accepted():
        yield _item(slot.path, accepted, scrub)
    if last := LastRequest.read_if_whole(slot.last_file):
        yield _item(slot.last_file, last)
    for number in slot.numbers():
        folder, attempt = slot.folder(number), slot.stored(number)
        yield _item(folder / RECORD, attempt, scrub)
        if opened := Attempt.read_if_whole(folder / OPENED):
            yield _item(folder / OPENED, opened)
        if not group:
            yield from _raw_items(folder, attempt.valid)
        elif slot.is_current(attempt):  # other evidence may be that of a check that the user has removed
            yield from _evidence_items(folder, group, reference)


def _raw_items(folder: Path, is_valid: bool) -> Iterator[Item]:
    if origin := Origin.read_if_whole(folder / ORIGIN):
        yield _item(folder / ORIGIN, origin)
    for path in sorted(folder.iterdir()):
        if _TIMINGS.fullmatch(path.name):
            with suppress(DamagedRecord):
                if not is_valid:  # a failure may have destroyed the file, which then stays behind
                    timings.read_header(path)
                    deque(timings.read_requests(path), maxlen=0)
                yield Item(path, partial(_copy_timings, path))


def _copy_timings(path: Path, target: Path, scrubber: Scrubber) -> None:
    writer = timings.Writer(target)
    for request in timings.read_requests(path):
        writer.add(scrubbed(request, scrubber))
    writer.close(scrubbed(timings.read_header(path), scrubber))


def _copy_telemetry(path: Path, target: Path, scrubber: Scrubber) -> None:
    """Copy a start's telemetry a line at a time, to bound memory. The first part stands for all of them."""
    if path.name != _TELEMETRY:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    samples = (scrubbed(sample, scrubber) for sample in read_samples(path))
    lines = (f"{sample.model_dump_json(exclude_none=True)}\n".encode() for sample in samples)
    for number, first in zip(count(1), lines):
        part = part_file(target, number)
        with part.open("wb") if number == 1 else gzip.GzipFile(part, "wb", compresslevel=3, mtime=0) as file:
            for line in chain([first], lines):
                file.write(line)
                if file.tell() >= PART_BYTES:
                    break


def _evidence_items(folder: Path, group: str, reference: Reference | None) -> Iterator[Item]:
    if reference and (scores := Scores.read_if_whole(folder / SCORES)):
        yield Item(folder / SCORES, partial(copy_scores, scores, reference))
    for path in sorted([*folder.glob("evidence/*.json"), *folder.glob(tool_calls.PRIVATE)]):
        if not path.is_symlink():
            yield Item(path, partial(_copy_evidence, path, group))


def _copy_evidence(path: Path, group: str, target: Path, scrubber: Scrubber) -> None:
    if path.match(tool_calls.PRIVATE) and not scrubber.prompts and KEEP_OWN_REQUESTS not in scrubber.keep:
        return
    with suppress(DamagedRecord, ValueError, RecursionError):
        if group == "accuracy":
            _write(target, scrubbed_evaluation(json.loads(path.read_bytes()), scrubber))
        elif group == tool_calls.GROUP:
            _write(target, scrubbed(tool_calls.ToolCallEvidence.read(path), scrubber))
        else:
            _write(target, scrubbed_dialogue(Evidence.read(path), scrubber))


def _item(path: Path, record: BaseModel, scrub: Callable[[Any, Scrubber], Any] = scrubbed) -> Item:
    return Item(path, lambda target, scrubber: _write(target, scrub(record, scrubber)))


def _write(path: Path, data: BaseModel | dict[str, Any]) -> None:
    """Write without fsync. A site has thousands of files, and is moved into place only when complete."""
    plain = data.model_dump(mode="json") if isinstance(data, BaseModel) else data
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(plain, indent=1, ensure_ascii=False) + "\n", "utf-8", "replace")


def _scrubbed_manifest(manifest: Manifest, scrubber: Scrubber) -> Manifest:
    """The site's study.yaml has any `--config` applied. The author's files are listed once copied."""
    changes = {"report": PlannedReport(), "command": manifest.command if manifest.imported else ""}
    clean = scrubbed(manifest.model_copy(update=changes), scrubber)
    return clean if manifest.imported else clean.model_copy(update={"command": site_command(clean)})


def _scrubbed_lock(manifest: Manifest, lock: Lock, scrubber: Scrubber) -> dict[str, Any]:
    """Keep the entries that the study still uses. A lock keeps all that it ever had."""
    pins = {pin for deployment in manifest.deployments for pin in deployment.pins.values()}

    def used(entries: dict[str, Any], pattern: str) -> dict[str, Any]:
        """`pattern` finds the setting in a key."""
        found = ((re.fullmatch(pattern, key), entry) for key, entry in entries.items())
        return {
            key[1] + scrubber.setting(key[2]) + key[3]: entry
            for key, entry in found
            if key and (key[2] in scrubber.withheld or key[2].lower() in scrubber.declared | scrubber.public)
        }

    environments = [(key, entry) for key, entry in lock.environments.items() if entry.digest in pins]
    return Lock(
        # The lock of a single local file would name it.
        models=used(lock.models, r"(\w+ )(.*?)(?<!\.gguf)((?:@\S*)?(?: include=.*)?)"),
        images=used(lock.images, r"()(.*)( \S+)"),
        environments={f"{entry.digest} {key.rpartition(' ')[2]}": entry for key, entry in environments},
        datasets=used(lock.datasets, r"(\w+ )([^\s@]+)(.*)"),
    ).model_dump(mode="json", exclude_none=True)


def _scrubbed_start(start: StartRecord, scrubber: Scrubber) -> StartRecord:
    probes = []
    for probe in start.probes:
        allowed = _PROBE_EVIDENCE.get(probe.name, _DEFAULT_PROBE_EVIDENCE)
        evidence = {key: value for key, value in probe.evidence.items() if key in allowed}
        probes.append(probe.model_copy(update={"evidence": evidence}))
    return scrubbed(start.model_copy(update={"probes": probes}), scrubber)


def _copy_study(study: dict[str, Any], manifest: Manifest, target: Path, scrubber: Scrubber) -> None:
    """Copy the study as last run, with the title, margin, goal, prices and author's files last reported."""
    prices = {plan.name: plan.price.stated() if plan.price else None for plan in manifest.deployments}
    first = next(iter(prices.values()), None)
    is_shared = all(price == first for price in prices.values())
    deployments = {}
    for name, settings in study["deployments"].items():
        deployments[name] = {key: value for key, value in settings.items() if key != "price"}
        if not is_shared:
            deployments[name]["price"] = prices.get(str(name))
    reported = {
        "study": study.get("study"),
        "title": manifest.title,
        "margin": None if manifest.margin == DEFAULT_MARGIN else f"{manifest.margin * 100:.12g}%",
        "goal": manifest.goal.stated() if manifest.goal else None,
        "price": first if is_shared else None,
        "report": report_key(manifest.report),
    }
    copy = {key: value for key, value in reported.items() if value}
    copy |= {key: value for key, value in study.items() if key not in reported} | {"deployments": deployments}
    write_atomic(target, yaml_text(scrubbed_keys(copy, scrubber)))


def write_front_files(results: ResultsDir, site: Path) -> None:
    """Write the README beside the report, and the study with the files that its relative paths lead to."""
    stored = filter(Path.exists, [results.study_file, results.lock_file])
    files, readme = {file.name: file.read_bytes() for file in stored}, _README
    if results.study_file.name in files:
        readme += _REPRODUCE + textwrap.indent(results.manifest().command, "    ") + "\n\n"
        if sources := source_files(results):
            files |= sources
            readme += f"`{SOURCE_FOLDER}/` holds the author's text, pictures and notebooks.\n"
    for written, inside, file in stored_inputs(results):
        path = PurePosixPath(written.lstrip("/"), inside)
        if path.parts[0] not in _RESERVED_NAMES and not any(part.startswith(".") for part in path.parts):
            files[str(path)] = file.read_bytes()
    (site / FILE_LIST).unlink(missing_ok=True)  # a site lists its files in SHA256SUMS
    write_files(site, files | {NO_JEKYLL: b"", "README.md": readme.encode()})


_README = """\
# A benchmark report, with its records

Open [index.html](index.html), or read [article.md](article.md). The raw records are in `results/`.

To check the hashes and recompute the report from those records, install dayzero in the version that
`site.json` names, and run this here. It executes nothing from this folder.

    dayzero audit .
"""
_REPRODUCE = """
To measure again, on the weights and images that `study.lock` names, run this from another folder. It shows
the commands of `study.yaml` before it runs any, and asks for each value that starts with `redacted-`.

"""
