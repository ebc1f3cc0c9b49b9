"""One run of another tool, in our terms: its load, its metrics and its problems."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from dayzero.engines.registry import ENGINES
from dayzero.errors import DayzeroError
from dayzero.importers.columns import LABELS, LATENCY, THROUGHPUTS, WHOLE_NUMBERS, is_metric, meaning, visible
from dayzero.importers.details import Details, Origin
from dayzero.records.manifest import MEAN_LENGTHS, PlannedCase
from dayzero.records.notes import Note, note
from dayzero.records.rounds import Metrics, RoundRecord
from dayzero.redaction import redact
from dayzero.study.fields import fingerprint

Fields = Mapping[str, Any]
# SGLang embeds its whole configuration, with the key and the addresses. Only these are kept.
_SERVER_SETTINGS = (
    *("version", "dtype", "quantization", "kv_cache_dtype", "context_length"),
    *("tp_size", "pp_size", "dp_size", "ep_size", "mem_fraction_static", "max_running_requests"),
    *("chunked_prefill_size", "attention_backend", "disable_radix_cache", "speculative_algorithm"),
)
_LOAD_SETTINGS = (
    *("burstiness", "random_range_ratio", "sharegpt_output_len", "ramp_up_strategy"),
    *("api", "arrivals", "data"),  # from aiperf.py and guidellm.py
)
_STUDY_SETTINGS = {("api", "completions"), ("api", "chat"), ("arrivals", "poisson"), ("arrivals", "constant")}
"""The load settings that a study can state too. Other tools know more values for these keys."""
# Speculative decoding: a file's name -> our name, and the factor that gives our unit.
_SPECULATION = {
    "spec_decode_acceptance_length": ("spec_acceptance_length", 1),
    "accept_length": ("spec_acceptance_length", 1),
    "spec_decode_acceptance_rate": ("spec_acceptance_rate", 0.01),
    "spec_decode_num_drafts": ("spec_decode_num_drafts", 1),
    "spec_decode_draft_tokens": ("spec_decode_draft_tokens", 1),
    "spec_decode_accepted_tokens": ("spec_decode_accepted_tokens", 1),
}
_OF_OUTCOME = ("errors", "problems", "caveats", "valid")
_READ_SEPARATELY = {*_LOAD_SETTINGS, *_SPECULATION, *Details.model_fields, *_OF_OUTCOME, "server_info"}
_PASSED = {"pass", "passed", "ok", "success", "valid", "done", "completed", "true"}


@dataclass(frozen=True)
class Run:
    where: str
    file: Path
    labels: dict[str, str]
    """Whichever the file gives of deployment, engine, backend, label, case, tag, model, dataset and date."""
    number: int | None
    origin: Origin
    record: RoundRecord
    case: PlannedCase
    """Its load, with no rounds. Another tool's case gets its name when the runs are grouped."""
    is_ours: bool = False
    server_settings: dict[str, JsonValue] = field(default_factory=dict)
    unread_fields: dict[str, str] = field(default_factory=dict)
    """The fields that were not read, each with its value where that is a single one."""

    @property
    def deployment(self) -> str | None:
        """The name that its file gives to its server."""
        name = self.labels.get("deployment") or self.labels.get("engine") or self.labels.get("label")
        return name.lower() if name and name.lower() in ENGINES and not self.is_ours else name


def run_from_json(where: str, file: Path, data: Fields, fields: Mapping[str, str], client: str = "") -> Run:
    """Read one JSON object as a run. `fields` maps some of the file's names to ours."""
    raw = {key.strip().lower(): value for key, value in data.items()}
    renamed = {ours.lower(): raw.pop(theirs) for theirs, ours in fields.items() if theirs in raw}
    is_sglang = "total_output_tokens_retokenized" in raw
    if is_sglang or "max_concurrency" in raw:
        raw.pop("concurrency", None)  # SGLang's is a measured mean, not the limit that was set
    if str(raw.get("dataset_name")).startswith("random"):
        # SGLang writes these defaults for every dataset.
        raw = {
            key.removeprefix("random_") if key.endswith("_len") else key: value for key, value in raw.items()
        }
    else:
        raw.pop("random_range_ratio", None)
    row: dict[str, object] = {}
    unread = {}
    for name, value in [*raw.items(), *renamed.items()]:
        key, factor = meaning(name) or ("", 0)
        if value is None:
            continue
        is_scalar = not isinstance(value, list | dict)
        if is_scalar and key in LABELS:
            row[key] = value
        elif is_scalar and factor:
            row[key] = _json_number(where, name, key, value, factor)
        elif name not in _READ_SEPARATELY:
            unread[name] = value if is_scalar else ""
    if errors := _as_list(raw.get("errors")):
        row.setdefault("requests", float(len(errors)))  # one entry a request, empty if it succeeded
    client = client or ("sglang" if is_sglang else "vllm" if "tokenizer_id" in raw else "")
    return foreign_run(where, file, row, unread, raw, client)


def _json_number(where: str, name: str, key: str, value: object, factor: float) -> float | None:
    """Read a number, which may be text because `--metadata` makes every value text.

    Returns None for NaN, and for an infinite rate or concurrency, which means that there is no limit.
    """
    try:
        number = float(str(value).strip() or "nan")
    except ValueError:
        raise DayzeroError(f"{where}: {name} is {value!r:.60}; expected a number") from None
    is_absent = math.isnan(number) or (key in ("rate", "concurrency") and number == math.inf)
    return None if is_absent else number * factor


def foreign_run(where: str, file: Path, row: Fields, unread: Fields, raw: Fields, client: str = "") -> Run:
    """Make a run from the labels and numbers in `row`, under our keys. `raw` is any JSON that it is from."""
    labels = {key: text for key in sorted(LABELS) if (text := plain_text(row.get(key)))}
    given = {key: value for key, value in row.items() if key not in LABELS and value is not None}
    numbers = {key: checked_number(where, key, value) for key, value in given.items()}
    # Clients write a latency of 0 when they had nothing to measure.
    stated: Metrics = {
        key: value
        for key, value in numbers.items()
        if is_metric(key) and (value or key.startswith("std_") or not LATENCY.fullmatch(key))
    }
    if not stated:
        raise DayzeroError(
            f"{where}: holds no metric, such as output_throughput; expected one run of `vllm bench serve` "
            "or of SGLang's bench_serving, an export of AIPerf or GuideLLM, or one round of a CSV"
        )
    problems = _problems(numbers, labels, raw)
    details = None if problems else _details(where, raw, numbers.get("completed"))
    server = raw["server_info"] if isinstance(raw.get("server_info"), dict) else {}
    model = labels.get("model") or plain_text(server.get("model_path"))
    if model.startswith(("/", "~", ".")):  # of a local path, only the last part is kept
        model = model.rstrip("/").rpartition("/")[2]
    origin = Origin(
        fingerprint=fingerprint(stated, numbers.get("round")),
        model=model or None,
        stated=stated | _speculation(where, raw),
        details=details,
        computed=details.statistics() if details else {},
    )
    record = RoundRecord(
        valid=not problems,
        notes=[*problems, *_caveats(origin, numbers, raw)],
        client=client or "unknown",
        imported_from=plain_text(file.name),
        metrics=origin.metrics(),
    )
    return Run(
        where,
        file,
        labels,
        numbers.get("round"),
        origin,
        record,
        _case(numbers, labels, raw),
        server_settings=_settings(server, _SERVER_SETTINGS),
        unread_fields={plain_text(name): plain_text(value) for name, value in unread.items()},
    )


def _case(numbers: Fields, labels: dict[str, str], raw: Fields) -> PlannedCase:
    """Describe a run's load. A length is as the file states it, or else the mean of its requests."""
    settings = _settings(raw, _LOAD_SETTINGS)
    if settings.get("burstiness") == 1:  # the clients' default
        del settings["burstiness"]
    if "dataset" in labels:
        settings["dataset"] = labels["dataset"]
    completed, lengths = numbers.get("completed", 0), {}
    for key in "input_tokens", "output_tokens":
        if length := numbers.get(key) or (completed and numbers.get(f"total_{key}", 0) / completed):
            lengths[key] = round(length)
            if length % 1:
                settings[MEAN_LENGTHS] = True
    return PlannedCase(
        name="unnamed",
        family="unnamed",
        kind="rate" if numbers.get("rate") else "fixed",
        rounds=0,
        concurrency=numbers.get("concurrency") or None,
        rate=numbers.get("rate") or None,
        requests=numbers.get("requests") or completed + numbers.get("failed", 0) or None,
        settings=dict(settings.items() & _STUDY_SETTINGS),
        foreign_settings={
            key: value for key, value in settings.items() if (key, value) not in _STUDY_SETTINGS
        },
        **lengths,
    )


def checked_number(where: str, key: str, value: float | None) -> Any:
    """Refuse a number that `key` cannot have, and make a count an integer."""
    if value is None:
        return None
    is_whole, size = key in WHOLE_NUMBERS, abs(value) if key.endswith("_drift_ratio") else value
    if not 0 <= size < 1e15 or (is_whole and value % 1):
        kind = "whole" if is_whole else "finite"
        raise DayzeroError(f"{where}: {key} is {value:g}; expected a {kind} number of zero or more")
    return int(value) if is_whole else value


def _speculation(where: str, raw: Fields) -> Metrics:
    given = ((name, key, factor) for name, (key, factor) in _SPECULATION.items() if raw.get(name) is not None)
    figures = {key: _json_number(where, name, key, raw[name], factor) for name, key, factor in given}
    return {key: value for key, value in figures.items() if value is not None}


def plain_text(value: object) -> str:
    """A value from a file as one short line without secrets."""
    return redact(visible(str("" if value is None else value)[:1000]))[:300]


def _settings(data: Fields, keys: tuple[str, ...]) -> dict[str, JsonValue]:
    """Read these keys. A number gives the same result whether or not it was written as text."""
    settings: dict[str, JsonValue] = {}
    for key in keys:
        value = data.get(key)
        text = plain_text(value) if isinstance(value, str | int | float) else ""
        if key != "version" and re.fullmatch(r"-?\d{1,15}(\.\d+)?", text):
            number = float(text)
            settings[key] = int(number) if number.is_integer() else number
        elif text:
            settings[key] = text
    return settings


def _problems(numbers: dict[str, float], labels: dict[str, str], raw: Fields) -> list[Note]:
    errors = [plain_text(error) for error in _as_list(raw.get("errors")) if error]
    completed, asked = numbers.get("completed"), numbers.get("requests", 0)
    failed = max(numbers.get("failed", 0), len(errors), asked - completed if completed is not None else 0)
    problems = [note("imported_problem", said=plain_text(said)) for said in _as_list(raw.get("problems"))]
    if errors:
        problems.append(note("imported_errors", failed=failed, said=errors[0]))
    elif failed:
        problems.append(note("imported_failures", failed=failed))
    elif silent := _requests_without_output(raw):
        problems.append(note("imported_silent_requests", failed=silent))
    elif numbers.get("median_ttft_ms") == 0 and numbers.get("mean_ttft_ms"):
        problems.append(note("imported_zero_ttft"))
    elif 0 in (completed, numbers.get("output_throughput"), numbers.get("duration")):
        problems.append(note("imported_no_output"))
    elif not any(key in THROUGHPUTS or key == "duration" or LATENCY.fullmatch(key) for key in numbers):
        problems.append(note("imported_no_figures"))
    if labels.get("status", "ok").lower() not in _PASSED:
        problems.append(note("imported_status", said=labels["status"]))
    if not problems and raw.get("valid") is False:
        problems.append(note("imported_invalid"))
    return problems


def _requests_without_output(raw: Fields) -> int:
    """Count the requests with a TTFT or a length of 0.

    Clients count a stream that ended in an error as completed, and give it these values.
    """
    requests = zip_longest(_as_list(raw.get("ttfts")), _as_list(raw.get("output_lens")))
    return sum(0 in request for request in requests)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _details(where: str, raw: Fields, completed: float | None) -> Details | None:
    if not raw.get("ttfts"):
        return None
    fix = "restore the file, or remove ttfts to import its summary alone"
    try:
        details = Details.model_validate({key: raw.get(key) or None for key in Details.model_fields})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"])) or "ttfts"
        raise DayzeroError(f"{where}: {place}: {error['msg'].removeprefix('Value error, ')}; {fix}") from None
    if completed not in (None, len(details.ttfts)):
        raise DayzeroError(f"{where}: {len(details.ttfts)} timings for {completed} completed requests; {fix}")
    return details


def _caveats(origin: Origin, numbers: dict[str, float], raw: Fields) -> list[Note]:
    caveats = [note("imported_caveat", said=plain_text(said)) for said in _as_list(raw.get("caveats"))]
    caveats += [note("timings_disagree", latency=name.upper()) for name in sorted(origin.contradicted())]
    if "failed" not in numbers and not {"completed", "requests"} <= set(numbers):
        caveats.append(note("failures_unstated"))
    total, completed = numbers.get("total_output_tokens"), numbers.get("completed")
    duration, throughput = numbers.get("duration"), numbers.get("output_throughput")
    if total and duration and throughput and not math.isclose(total / duration, throughput, rel_tol=0.02):
        caveats.append(note("throughput_disagrees"))
    length = numbers.get("output_tokens")
    if total and completed and length and not math.isclose(total / completed, length, rel_tol=0.02):
        caveats.append(note("lengths_not_fixed", share=total / completed / length))
    return caveats
