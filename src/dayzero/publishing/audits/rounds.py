"""Derives each attempt at a round again from its raw timings and the telemetry, and compares its record."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from dayzero.importers.details import ORIGIN, Origin
from dayzero.judging.attempts import derive_round, summarize
from dayzero.judging.slots import Slots
from dayzero.judging.usage import usage
from dayzero.metrics.usage import REACH_S
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.values import Difference, in_words, mismatch, same
from dayzero.records import definitions, timings
from dayzero.records.base import DamagedRecord
from dayzero.records.catalogue import is_metric
from dayzero.records.layout import ResultsDir
from dayzero.records.manifest import Manifest, PlannedCase, PlannedDeployment
from dayzero.records.notes import Note
from dayzero.records.rounds import RoundRecord
from dayzero.records.slots import Slot
from dayzero.records.telemetry import Sample, read_samples
from dayzero.records.timings import Header
from dayzero.rules.resources import CODES as TELEMETRY_CODES
from dayzero.study.cases import KINDS_THAT_COUNT_FAILURES, Validity

_VERDICT = {"valid", "definitions", "judged_from"}
_SENDING = {"started_at", "ended_at", "client", "prompts", "prompts_sha256"}
_MAX_LAG_S = 30
"""Each source writes its samples in order, but a slow one may lag behind the others in the file."""
_Place = tuple[str, str, str]
"""Where a number stands: a part of the round such as `steps`, a member of that, and the number's name."""


@dataclass
class _Attempt:
    slot: Slot[RoundRecord]
    case: PlannedCase
    folder: Path
    record: RoundRecord
    """As its file has it."""
    accepted: RoundRecord | None
    """As the present limits judge it, if it is the attempt that counts."""
    lacking: list[_Place] = field(default_factory=list)
    """The numbers that its raw records give, and its record does not have."""

    @property
    def is_current(self) -> bool:
        return self.slot.is_current(self.record)


class TelemetryReader:
    """Reads a start's telemetry once, for one round after another, holding only the samples near each."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rewind()

    def _rewind(self) -> None:
        self._unread = read_samples(self._path)
        self._kept: deque[Sample] = deque()
        self._kept_from = -math.inf

    def around(self, start: float, end: float) -> Iterator[Sample]:
        """Yield every sample that a round needs. Ask in time order, or the file is read again."""
        if start - REACH_S < self._kept_from:
            self._rewind()
        self._kept_from = end - REACH_S - _MAX_LAG_S
        earlier = list(self._kept)
        self._kept = deque(sample for sample in earlier if sample.time >= self._kept_from)
        yield from earlier
        last_time = end + REACH_S + _MAX_LAG_S
        if earlier and earlier[-1].time > last_time:
            return
        for sample in self._unread:
            if sample.time >= self._kept_from:
                self._kept.append(sample)
            yield sample
            if sample.time > last_time:
                return


def audit_rounds(results: ResultsDir, manifest: Manifest, audit: Audit, *, only_metrics: bool) -> None:
    """Audit every attempt at a round. Its metrics need none of this release's rules."""
    measured = []
    for planned in manifest.deployments:
        validity = None if only_metrics else _limits(results, planned)
        attempts = list(_attempts(results, planned, audit))
        if manifest.imported:
            for attempt in attempts:
                _audit_imported(attempt, audit)
            continue
        attempts.sort(key=lambda attempt: (attempt.record.start, attempt.record.started_at or 0))
        folders = {path.name for path in results.start_dir(planned.name, "").glob("*")}
        for start, served in groupby(attempts, lambda attempt: attempt.record.start):
            # An unknown name could be a path that leads out of the results.
            folder = results.start_dir(planned.name, start if start in folders else "")
            telemetry = TelemetryReader(folder / "telemetry.jsonl")
            for attempt in served:
                _audit_measured(attempt, validity, telemetry, audit)
        measured += attempts
    _fail_deleted_metrics(measured, audit)


def _limits(results: ResultsDir, planned: PlannedDeployment) -> Validity:
    try:
        return Validity.model_validate(planned.validity)
    except ValueError:
        raise DamagedRecord(f"{results.manifest_file} is damaged: the validity of {planned.name}") from None


def _attempts(results: ResultsDir, planned: PlannedDeployment, audit: Audit) -> Iterator[_Attempt]:
    """List the attempts. Other programs read round<N>.json, so its numbers must be those of its attempt."""
    for case in planned.cases:
        for slot in Slots(results, planned).all_of(case):
            accepted, copy = slot.accepted(), RoundRecord.read_if_whole(slot.path)
            if copy and slot.is_current(copy):
                wrong, _ = _compare_numbers(copy, accepted or slot.stored(copy.attempt), audit)
                audit.fail(slot.path, *in_words(wrong, "the attempt that it copies"))
            for number in slot.numbers():
                counting = accepted if accepted and accepted.attempt == number else None
                yield _Attempt(slot, case, slot.folder(number), slot.stored(number), counting)


def _audit_measured(
    attempt: _Attempt, validity: Validity | None, telemetry: TelemetryReader, audit: Audit
) -> None:
    """Without `validity`, only the metrics are audited."""
    folder, record = attempt.folder, attempt.record
    files = timings.step_files(folder) or [folder / timings.MEASURED]
    if not record.valid and not record.metrics:
        if files[0].exists():
            audit.skip("{} said to have broken off after its requests began", "attempt")
        return
    try:
        header = timings.read_header(files[0])
        # The version comes from the raw file, so a record cannot avoid checks by claiming to be older.
        version = header.preparation.definitions if header.preparation else 1
        had_this_gate = (
            version >= definitions.SAME_GATE_SINCE and attempt.is_current and not record.server_died
        )
        if validity and had_this_gate:
            derived = derive_round(folder, attempt.case.settings, validity)
        else:  # what the raw files cannot give without the gate stays as stated
            raw = {
                "definitions": version,
                "started_at": header.started_at if record.valid or record.started_at else None,
                "ended_at": timings.read_header(files[-1]).ended_at or record.ended_at,
                "notes": [note for note in record.notes if note.code not in TELEMETRY_CODES],
            }
            derived = record.model_copy(update=raw | vars(summarize(folder)))
        derived = _with_telemetry(derived, record, telemetry, audit)
        wrong, attempt.lacking = _compare_numbers(record, derived, audit)
        audit.fail_metrics(folder, *in_words(wrong, "the raw records"))
        audit.note_definitions(folder, derived.definitions)
        audit.checked["round"] += attempt.accepted is not None
        if validity:
            _audit_verdict(attempt, derived, header, had_this_gate, audit)
            _audit_judged_again(attempt, derived.definitions, validity, audit)
    except DamagedRecord as error:
        if record.valid:
            audit.fail_metrics(folder, str(error).replace(f"{folder}/", ""))
        else:  # it is in no table, and the failure may have destroyed its raw data
            audit.skip("{} without whole raw timings", "failed attempt")
    except (ArithmeticError, LookupError, ValueError) as error:
        audit.fail_metrics(folder, f"its raw records make no sense ({error})")


def _with_telemetry(
    derived: RoundRecord, record: RoundRecord, telemetry: TelemetryReader, audit: Audit
) -> RoundRecord:
    used, notes = usage(telemetry.around(derived.started_at or 0, derived.ended_at or 0), derived)
    if record.has("telemetry_lost"):
        audit.skip("the use of resources in {} said to have lost telemetry", "attempt")
        used = {name: value for name, value in used.items() if name in record.metrics}
        notes = [note for note in record.notes if note.code in TELEMETRY_CODES]
    return derived.model_copy(update={"metrics": derived.metrics | used, "notes": derived.notes + notes})


def _numbers(record: RoundRecord) -> dict[_Place, object]:
    sizes = {f"the number of {part}": len(getattr(record, part)) for part in ("steps", "windows", "kinds")}
    groups = [("", "", record.metrics | sizes)]
    for part in "steps", "windows":
        for index, member in enumerate(getattr(record, part)):
            own = member.model_dump(include={"rate", "met", "unresolved", "start_s", "end_s"})
            groups.append((part, str(index), member.metrics | own))
    groups += [("kinds", kind, metrics) for kind, metrics in record.kinds.items()]
    return {(part, member, name): value for part, member, values in groups for name, value in values.items()}


def _compare_numbers(
    stated: RoundRecord, derived: RoundRecord, audit: Audit
) -> tuple[list[Difference], list[_Place]]:
    """Return the numbers that a record has wrong, and those that it lacks."""
    theirs, ours = _numbers(stated), _numbers(derived)
    wrong, lacking = [], []
    for place in theirs | ours:
        if same(theirs.get(place), ours.get(place), audit):
            continue
        was_redefined = definitions.changed_since(derived.definitions, place[-1])
        if place not in theirs:
            lacking += [] if was_redefined else [place]
        elif was_redefined:
            audit.skip("{} of metrics that an earlier release defined otherwise", "value")
        elif place not in ours and not is_metric(place[-1]):
            audit.skip("{} of metrics that this release does not have", "value")
        else:
            wrong.append((".".join(filter(None, place)), theirs[place], ours.get(place)))
    return wrong, lacking


def _fail_deleted_metrics(attempts: list[_Attempt], audit: Audit) -> None:
    """A round may lack only a metric that came after its release. One release makes all rounds of a run."""
    of_runs = {(one.record.run, part, name) for one in attempts for part, _, name in _numbers(one.record)}
    for attempt in attempts:
        for part, member, name in attempt.lacking:
            if (attempt.record.run, part, name) in of_runs:
                place = ".".join(filter(None, (part, member, name)))
                audit.fail_metrics(attempt.folder, f"it lacks {place}, which its raw records give")
                break


def _audit_verdict(
    attempt: _Attempt, derived: RoundRecord, header: Header, had_this_gate: bool, audit: Audit
) -> None:
    folder, record = attempt.folder, attempt.record
    judged_from = record.judged_from if derived.definitions < definitions.UNCOPIED_SINCE else None
    original = None if judged_from is None else attempt.slot.folder(record.measured_in)
    audit.require_unique(folder, header.started_at, original)
    if record.imported_from:
        audit.fail(folder, "it says that it was imported, but the study was measured")
    derived = derived.model_copy(update={"judged_from": judged_from})
    if wrong := _wrong_verdict(record, derived, "the raw records", audit):
        audit.fail(folder, *wrong)
    elif had_this_gate:
        audit.checked["verdict"] += 1
    elif not attempt.accepted or attempt.accepted.key == record.key:
        audit.skip("the gate's verdict on {} with other limits or rules, or whose server died", "attempt")
    if derived.definitions != definitions.CURRENT:
        audit.skip("the reasons and caveats of {} that an earlier release measured", "attempt")
    if derived.started_at and (attempt.accepted or attempt.is_current):
        audit.fail(folder, *_wrong_load(attempt, header, audit))


def _audit_judged_again(attempt: _Attempt, version: int, validity: Validity, audit: Audit) -> None:
    """Audit round<N>.json, if its attempt was measured under other limits and so differs from it."""
    if not attempt.accepted or attempt.accepted.key == attempt.record.key:
        return
    copy = RoundRecord.read(attempt.slot.path)
    audit.fail(attempt.slot.path, *_wrong_verdict(copy, attempt.accepted, "the present limits", audit))
    if version >= definitions.SAME_GATE_SINCE:
        # Only the manifest says that the earlier key is that of the same case, so all of the gate must agree.
        if problems := derive_round(attempt.folder, attempt.case.settings, validity).problems:
            audit.fail(attempt.folder, f"it counts, but the gate refuses it: {problems[0].text}")
        audit.checked["verdict"] += 1


def _wrong_verdict(stated: RoundRecord, derived: RoundRecord, source: str, audit: Audit) -> list[str]:
    def verdict(record: RoundRecord) -> dict[str, object]:
        data = record.model_dump(include=_VERDICT | _SENDING)
        data["doubts"] = sorted(note.code for note in record.doubts)
        if derived.definitions == definitions.CURRENT:
            data["notes"] = list(map(_code_and_numbers, record.notes))
            data["steps"] = [list(map(_code_and_numbers, step.notes)) for step in record.steps]
        return data

    # A reworded note may have gained a value.
    return mismatch(verdict(stated), verdict(derived), source, audit, loose=True)


def _code_and_numbers(note: Note) -> dict[str, object]:
    values = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in note.values.items()
        if not isinstance(value, str)
    }
    return {"code": note.code, "severity": note.severity, "values": values}


def _wrong_load(attempt: _Attempt, header: Header, audit: Audit) -> list[str]:
    """Compare how the round was sent with what its case asks for."""
    case = attempt.case.settings
    sent: dict[str, object] = {
        "concurrency": header.concurrency,
        "duration": header.soak_s,
        "client": header.client,
        "rate": None if header.objective or header.speed else header.rate,
        "speed": header.speed,
    }
    asked = {name: getattr(case, name) for name in sent}
    if attempt.is_current:  # otherwise it had other limits
        for name in "percentile", "ttft_ms", "tpot_ms":
            sent[name], asked[name] = getattr(header.objective, name, None), getattr(case.slo, name, None)
    return mismatch({"load": sent}, {"load": asked}, "the study", audit)


def _audit_imported(attempt: _Attempt, audit: Audit) -> None:
    folder, record = attempt.folder, attempt.record
    origin = Origin.read_if_whole(folder / ORIGIN)
    if not origin:
        if record.valid:
            audit.fail_metrics(folder, f"{ORIGIN} is missing or damaged")
        return
    audit.require_unique(folder, (folder.parents[1], origin.fingerprint))  # within one case
    timed, given = origin.details.statistics() if origin.details else {}, origin.metrics()
    timed_then = {name: timed.get(name) for name in origin.computed}
    given_then = {name: given.get(name) for name in (*record.metrics, *origin.stated, *origin.computed)}
    if wrong := mismatch(origin.computed, timed_then, "its timings", audit):
        audit.fail_metrics(folder, *wrong)
    elif record.metrics:
        audit.fail_metrics(folder, *mismatch(record.metrics, given_then, "the imported file", audit))
    has_failed = record.metrics.get("failed") and attempt.case.kind not in KINDS_THAT_COUNT_FAILURES
    if record.valid and (not record.metrics or has_failed):
        audit.fail_metrics(folder, "it is marked valid, though it has no metrics or failed requests")
    if not record.imported_from:
        audit.fail(folder, "it does not say that it was imported")
    if not attempt.accepted:
        audit.skip("why the import refused {}", "round")
    elif origin.details:
        audit.checked["imported round"] += 1
        audit.skip("the throughput and totals of {}", "imported round")
    else:
        audit.skip("{} without raw timings, taken as stated", "imported round")
