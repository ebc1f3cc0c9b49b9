"""Derives an attempt at a round from its raw files. The run, a changed limit and the audit all do it here."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dayzero.judging import search
from dayzero.judging.usage import usage
from dayzero.metrics.diagnosis import diagnosis_metrics
from dayzero.metrics.round import Summary, metrics_of
from dayzero.metrics.soak import summarize_soak
from dayzero.records import definitions, timings
from dayzero.records.migrations.preparation import preparation_of
from dayzero.records.notes import STORED, Note, distinct, problems_in
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.records.telemetry import read_samples
from dayzero.redaction import MASK
from dayzero.rules import gate, resources
from dayzero.rules.endings import Endings
from dayzero.study.cases import Case, Validity
from dayzero.study.kinds import Kind, shapes_of

_ROOM_FOR_TEMPLATE = 128
_LEAST_REPLY = 6


def derive_round(
    folder: Path,
    case: Case,
    validity: Validity,
    send_step: Callable[[search.Step], None] | None = None,
    guess: timings.Guess | None = None,
) -> RoundRecord:
    """Build the record that the raw files in `folder` give: its metrics and the gate's notes.

    With `send_step`, a search sends each step before it is judged, beginning at any `guess`. A study adds
    to the record what the supervisor saw: the telemetry, and a server's death. Raises DamagedRecord for a
    bad file.
    """
    judge = partial(_gate, case, validity)
    # A search whose warm-up failed has no step, but a file of requests that were not sent.
    files, notes = [folder / timings.MEASURED], list[Note]()
    if case.slo and not files[0].exists():
        summary, notes = search.follow(case.slo, case.request_count, folder, judge, send_step, guess)
        files = timings.step_files(folder)[: len(summary.steps)] or [timings.step_file(folder, 1)]
        summary = _with_compilations(summary, files)
    else:
        summary = summarize(folder)
    headers = [timings.read_header(path) for path in files]
    preparation = preparation_of(headers[-1], folder, case)
    was_sent = not problems_in(preparation.notes)
    if was_sent and files[0].name == timings.MEASURED:
        notes = judge(files[0], summary.metrics)
    notes = distinct([*preparation.notes, *notes])
    digest = "".join(header.prompts_sha256 or "" for header in headers)
    return RoundRecord(
        definitions=preparation.definitions,
        valid=not problems_in(notes),
        notes=notes,
        started_at=headers[0].started_at if was_sent else None,
        ended_at=headers[-1].ended_at,
        client=case.client,
        prompts="+".join(sorted({kind.form for kind in preparation.kinds.values()})),
        prompts_sha256=hashlib.sha256(digest.encode()).hexdigest() if len(files) > 1 else digest or None,
        **vars(summary),
    )


def _gate(case: Case, validity: Validity, path: Path, metrics: Metrics) -> list[Note]:
    header, shapes = timings.read_header(path), shapes_of(case)
    sent = preparation_of(header, path.parent, case).kinds
    kinds = {name: Kind(name, shapes[name], kind.form, {}, kind.added_tokens) for name, kind in sent.items()}
    return list(gate.judge(Endings(header, timings.read_requests(path), kinds), metrics, case, validity))


def summarize(folder: Path) -> Summary:
    """Compute an attempt's metrics from its raw files alone, with no study and no gate."""
    if steps := timings.step_files(folder):
        return _with_compilations(search.summarize_search(steps), steps)
    path = folder / timings.MEASURED
    header = timings.read_header(path)
    summary = summarize_soak(path, header, header.soak_s) if header.soak_s else Summary(metrics_of(path))
    return _with_compilations(replace(summary, metrics=summary.metrics | diagnosis_metrics(path)), [path])


def _with_compilations(summary: Summary, files: list[Path]) -> Summary:
    total = sum(timings.read_header(path).compilations for path in files)
    return replace(summary, metrics=summary.metrics | {"compilations": total}) if total else summary


def judged_again(
    stored: RoundRecord, folder: Path, telemetry: Path, case: Case, validity: Validity, earlier: Validity
) -> RoundRecord | None:
    """Judge a stored attempt by other limits than `earlier`, its own. None if its files cannot tell."""
    if not stored.metrics or stored.server_died:
        return stored  # no limit refused it
    if not _has_same_requests(stored, folder, case):
        return None
    if stored.definitions < definitions.SAME_GATE_SINCE:
        return _judged_by_changes(stored, folder, case, validity, earlier)
    derived = derive_round(folder, case, validity)
    if derived.has("search_unfinished"):
        return None
    resource_notes = [note for note in stored.notes if note.code in resources.CODES]
    notes = _without_secrets(derived.notes, stored)
    if stored.steps:  # the search may now end after fewer steps, or show another one
        used, resource_notes = usage(read_samples(telemetry), derived)
        result = {name: getattr(derived, name) for name in ("steps", "ended_at", "prompts_sha256")}
        stored = stored.model_copy(update=result | {"metrics": derived.metrics | used})
    return stored.model_copy(update={"valid": derived.valid, "notes": notes + resource_notes})


def _has_same_requests(stored: RoundRecord, folder: Path, case: Case) -> bool:
    """Whether the case's `max_context` lets through the same requests as the attempt's own did."""
    limit = case.max_context
    for path in timings.step_files(folder) or [folder / timings.MEASURED]:
        header = timings.read_header(path)
        is_same_limit = header.max_context == limit if limit else stored.has("dropped_by_server_context")
        if is_same_limit or header.dropped is None:
            continue
        if header.dropped:
            return False
        is_lower = limit and not (header.max_context and header.max_context < limit)
        if is_lower and not all(_surely_fits(request, case) for request in timings.read_requests(path)):
            return False
    return True


def _surely_fits(request: timings.Request, case: Case) -> bool:
    """Whether a request that was sent would not be dropped for the case's `max_context`."""
    expected = request.expected or timings.Expected()
    tokens = expected.input_tokens or request.input_tokens
    if tokens is None:
        return False
    if expected.input_tokens is None:
        # Such a prompt is dropped by an upper bound of its length, which without a tokenizer is about double.
        tokens = 2 * tokens + _ROOM_FOR_TEMPLATE
    replies = request.turn if case.history == "real" else 1
    return tokens + max(replies * (expected.output_tokens or 0), _LEAST_REPLY) <= (case.max_context or 0)


def _judged_by_changes(
    stored: RoundRecord, folder: Path, case: Case, validity: Validity, earlier: Validity
) -> RoundRecord | None:
    """Judge an attempt that an older gate judged. Only the new limits may refuse it, and no newer rule."""
    if stored.steps and not (stored.valid and _has_objective(folder, case)):
        return None  # today's search would not have taken its steps
    before, now = list[Note](), list[Note]()
    for path in timings.step_files(folder) or [folder / timings.MEASURED]:
        metrics = metrics_of(path)
        before += _gate(case, earlier, path, metrics)
        now += _gate(case, validity, path, metrics)
    known = {note.code for note in before}
    changed = [note for note in now if note.code not in known]
    if not stored.valid:
        if len(stored.problems) > len(problems_in(before)):
            return stored  # it was refused for something that its files do not show
        changed = [*problems_in(now), *changed]
    notes = distinct([*stored.caveats, *_without_secrets(changed, stored)])
    return stored.model_copy(update={"valid": not problems_in(notes), "notes": notes})


def _without_secrets(notes: Iterable[Note], stored: RoundRecord) -> list[Note]:
    """Withhold outside text that the stored record does not have.

    The record was masked with the deployment's secrets, which are not known here. Before 0.3, its raw files
    were not.
    """
    masked = [note.outside_text for note in stored.notes]

    def safe(note: Note) -> Note:
        if not note.outside_text or any(note.outside_text in text for text in masked):
            return note
        return note.with_values(**{STORED if STORED in note.values else "said": MASK})

    return [safe(note) for note in notes]


def _has_objective(folder: Path, case: Case) -> bool:
    sent, slo = timings.read_header(timings.step_file(folder, 1)).objective, case.slo
    limits = "percentile", "ttft_ms", "tpot_ms"
    return all(getattr(sent, name, None) == getattr(slo, name, None) for name in limits)
