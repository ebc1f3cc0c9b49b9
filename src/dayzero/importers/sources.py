"""Opens another tool's result file and finds the runs in it."""

import json
import re
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.importers import aiperf, guidellm
from dayzero.importers.columns import meaning, visible
from dayzero.importers.options import Options
from dayzero.importers.own_rounds import SUMMARY_HEADER, bench_run, own_run, summary_runs
from dayzero.importers.runs import Fields, Run, foreign_run, run_from_json
from dayzero.importers.spreadsheet import read_rows
from dayzero.study.schema import MAX_STUDY_ROUNDS
from dayzero.text_files import open_text

MAX_MIB = 256
MAX_CSV_MIB = 8
_NESTED_FORMATS = (aiperf, guidellm)
"""Each turns a tool's export into runs with the flat keys of `vllm bench serve`."""
_SPACE_OR_COMMENTS = re.compile(r"(?:[\s\ufeff\x1a]+|(?:#|//|```).*)*+")


def read_runs(path: Path, options: Options) -> tuple[list[Run], list[str]]:
    """The runs in a file, and what the user should know of how it was read."""
    text = read_text(path, options.encoding)
    if options.summary and text.startswith(SUMMARY_HEADER):
        return summary_runs(path, text), []
    if re.match(_SPACE_OR_COMMENTS.pattern + r"(\{|\[\s*[{\]])", text):
        objects = _json_objects(str(path), text)
        runs = [run for where, data in objects for run in _json_runs(where, path, data, options)]
        notes = _unread_field_notes(path, runs)
    else:
        if len(text) > MAX_CSV_MIB * 2**20:
            raise DayzeroError(f"{path}: larger than the limit of {MAX_CSV_MIB} MiB for a CSV of rounds")
        lines_with_digits = sum(1 for line in text.splitlines() if re.search(r"\d", line))
        _require_round_limit(str(path), lines_with_digits - 1)  # one may be the header
        rows, notes = read_rows(str(path), text, options)
        runs = [
            own_run(where, path, row) if "workload" in row else foreign_run(where, path, row, unread, {})
            for where, row, unread in rows
        ]
    if not runs:
        raise DayzeroError(f"{path}: holds no runs")
    return runs, notes


def _json_runs(where: str, path: Path, data: Fields, options: Options) -> list[Run]:
    tool = next((module for module in _NESTED_FORMATS if module.version(data) is not None), None)
    if "format_version" in data and isinstance(data.get("case"), dict):
        return [bench_run(where, path, data)]
    if not tool:
        return [run_from_json(where, path, data, options.fields)]
    export = f"this export of {tool.NAME} {visible(tool.version(data)):.40}"
    try:
        flat_runs = tool.runs(data)
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DayzeroError(
            f"{where}: cannot read {export} ({visible(cause):.80}). dayzero reads whole exports of "
            f"{tool.NAME} {tool.VERSIONS}; export it again with one of those, or import its figures as a CSV"
        ) from None
    if not flat_runs:
        raise DayzeroError(f"{where}: {export} holds no runs")
    runs = []
    for number, flat in enumerate(flat_runs, 1):
        place = f"{where}, run {number}" if len(flat_runs) > 1 else where
        runs.append(run_from_json(place, path, flat, options.fields, tool.NAME.lower()))
    return runs


def _unread_field_notes(path: Path, runs: list[Run]) -> list[str]:
    names = list(dict.fromkeys(name for run in runs for name in run.unread_fields))
    unitless = [name for name in names if (known := meaning(name)) and not known.factor]
    others = [name for name in names if name not in unitless]
    notes = [f"{path}: passed over the fields {', '.join(others)}"] if others else []
    if unitless:
        notes.append(
            f"{path}: passed over {', '.join(unitless)}, because no unit is given; "
            f"state it, as in --field {unitless[0]}={unitless[0]}_s or _ms"
        )
    return notes


def read_text(path: Path, encoding: str | None = None) -> str:
    limit = MAX_MIB * 2**20
    too_large = DayzeroError(f"{path}: larger than the limit of {MAX_MIB} MiB for a result file")
    if path.is_file() and path.stat().st_size > limit:
        raise too_large
    with open_text(path, encoding, "pass --encoding") as file:
        # A pipe has no size, so the read is bounded too.
        text = file.read(limit + 1)
        if len(text) > limit:
            raise too_large
        if "\0" in text:
            raise UnicodeError  # `open_text` reports it as a wrong encoding
    return text.strip("\ufeff\x1a")


def _json_objects(name: str, text: str) -> list[tuple[str, dict[str, object]]]:
    """Read one object, a list of objects, or several in a row (JSONL, `--append-result`)."""
    found: list[tuple[str, dict[str, object]]] = []
    decoder = json.JSONDecoder(object_pairs_hook=_without_conflicting_keys)
    end, line = 0, 1
    while (space := _SPACE_OR_COMMENTS.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DayzeroError(
                f"{name}, line {error.lineno}: not valid JSON ({error.msg}); "
                "if its run was cut short, remove that run"
            ) from None
        except (ValueError, RecursionError) as error:
            raise DayzeroError(f"{name}, line {line}: not a usable result ({error!s:.80})") from None
        for index, item in enumerate(value if isinstance(value, list) else [value], 1):
            where = f"{name}, line {line}" + (f", item {index}" if isinstance(value, list) else "")
            if not isinstance(item, dict):
                raise DayzeroError(f"{where}: expected a JSON object with one run's results")
            found.append((where, item))
            _require_round_limit(name, len(found))
        line += text.count("\n", start, end)
    return found


def _without_conflicting_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    data = dict(pairs)
    for key, value in pairs:
        if data[key] is not value and data[key] != value:
            raise ValueError(f"{key!r:.40} is given twice; keep one")
    return data


def _require_round_limit(name: str, runs: int) -> None:
    if runs > MAX_STUDY_ROUNDS:
        raise DayzeroError(f"{name}: more than the limit of {MAX_STUDY_ROUNDS:,} rounds; split it")
