"""Decides which deployment and which case each imported run is a round of.

Other tools' files rarely say which server they measured. Often two runs differ only in the file's name, or
in a field that we do not know. Such runs are refused, and not pooled as repeats.
"""

import math
import re
from collections import defaultdict
from operator import attrgetter

from pydantic import JsonValue

from dayzero.engines.registry import ENGINES
from dayzero.errors import DayzeroError, suggest
from dayzero.importers.names import folder_name
from dayzero.importers.options import Options
from dayzero.importers.runs import Run, plain_text
from dayzero.records.base import Record
from dayzero.records.manifest import MEAN_LENGTHS, PlannedCase, PlannedDeployment
from dayzero.rules.likeness import Load
from dayzero.study.fields import fingerprint

HINTS = "hints.json"
MAX_DEPLOYMENTS = 100
MAX_CASES = 1000
_LOAD_SUFFIX = re.compile(r"(?<=.)[-_](?:c\d+|r\d+(?:\.\d+)?)$", re.I)
_DEFAULTS = ("completions", "poisson")
_pace = attrgetter("concurrency", "rate")
_lengths = attrgetter("input_tokens", "output_tokens")
_MEASURED = re.compile(
    r"throughput|latenc|ttft|tpot|itl|e2e|goodput|_per_s|_ms$|^total_|^spec_decode|accept|rtfx|duration|elapsed"
    r"|^max_concurrent_requests$|date|time|seed|uuid|(^|_)id$|^(notes?|comments?|file|path|index)$"
)
"""The names of fields that differ between repeats anyway."""
_REPEAT_WORD = re.compile(
    r"(round|run|r|rep|repeat|trial|try|iter|attempt|seed|file|out|output|results?|bench|benchmarks?|copy"
    r"|first|second|third|again)\d*|[a-z]|\d+(t\d+z?)?|(?=.*\d)[0-9a-f]{8,}"
)
_SETTING_AND_NUMBER = re.compile(r"(?<![a-z])([tpde]p|c|conc|concurrency|bs|batch|gpus?|users|v)[-_=](?=\d)")
_MAX_DIGITS_OF_A_SETTING = 3


class Grouping:
    """The deployments and the cases of each that were found so far. Both are keyed by case-folded names."""

    def __init__(self, stored: list[PlannedDeployment], options: Options) -> None:
        self._options = options
        self._deployments = {plan.name.casefold(): plan for plan in stored}
        self.cases = {plan.name: {case.name.casefold(): case for case in plan.cases} for plan in stored}

    def planned(self) -> list[PlannedDeployment]:
        plans = self._deployments.values()
        return [plan.model_copy(update={"cases": list(self.cases[plan.name].values())}) for plan in plans]

    def place(self, run: Run, case_name: str) -> tuple[PlannedDeployment, PlannedCase]:
        """Find the run's deployment and case, and add each that is new."""
        deployment = self._deployment(run)
        self._deployments[deployment.name.casefold()] = deployment
        cases = self.cases.setdefault(deployment.name, {})
        case = run.case if run.is_ours else self._case(run, case_name, cases)
        key = case.name.casefold()
        if key in cases and (differing := _differences(cases[key], run)):
            raise DayzeroError(
                f"{run.where}: {differing} from the other rounds of {deployment.name}/{case.name}; "
                "correct that, or give it another case name"
            )
        cases.setdefault(key, case)
        if len(self.cases) > MAX_DEPLOYMENTS or sum(map(len, self.cases.values())) > MAX_CASES:
            limits = f"{MAX_DEPLOYMENTS} deployments or {MAX_CASES:,} cases"
            raise DayzeroError(f"{run.where}: past the limit of {limits}; split the study")
        return deployment, cases[key]

    def _deployment(self, run: Run) -> PlannedDeployment:
        split_values = _split_values(run, self._options)
        name = self._deployment_name(run, split_values)
        engine = run.labels.get("engine", run.labels.get("backend", "")).lower()
        if not run.is_ours:
            engine = next(filter(engine.startswith, ENGINES), "")
        plan = self._deployments.get(name.casefold()) or PlannedDeployment(name=name, engine=engine)
        settings: dict[str, JsonValue] = {"model": run.origin.model} if run.origin.model else {}
        settings |= run.server_settings | split_values
        for key, value in settings.items():
            if (earlier := plan.settings.get(key, value)) != value:
                raise DayzeroError(
                    f"{run.where}: its {key} is {value}, but that of the deployment {name} is {earlier}; "
                    f"import it with a --deployment of its own, or pass --split-by {key}"
                )
        hardware = plain_text(self._options.hardware) or plan.hardware
        if plan.hardware not in ("", hardware):
            raise DayzeroError(
                f"--hardware is {hardware}, but the deployment {name} ran on {plan.hardware}; "
                "import these files with a --deployment of their own"
            )
        return plan.model_copy(update={"settings": plan.settings | settings, "hardware": hardware})

    def _deployment_name(self, run: Run, split_values: dict[str, JsonValue]) -> str:
        stated = self._options.deployment or run.deployment
        name = stated or run.labels.get("backend", "").lower()
        if not name:
            raise DayzeroError(
                f"{run.where}: names no deployment; pass --deployment, or fill an engine column"
            )
        if self._options.deployment or not run.is_ours:  # a name from our own rounds.csv stays as it is
            name = folder_name(run.where, name)
        for key, value in split_values.items():
            name = folder_name(run.where, f"{name}-{key}{value}")
        model, existing = run.origin.model, self._deployments.get(name.casefold())
        if existing and not stated and existing.settings.get("model") != model:
            # A backend names a protocol, which the servers of two models may share.
            name = folder_name(run.where, f"{name}-{(model or 'other').rpartition('/')[2]}"[:64])
        return name

    def _case(self, run: Run, name: str, own: dict[str, PlannedCase]) -> PlannedCase:
        """Describe the case of another tool's run. One without a name gets that of any equal case."""
        if name:
            return own.get(name.casefold()) or _named(run.case, name, _LOAD_SUFFIX.sub("", name))
        # Other deployments' cases count too: a report sets cases of one name side by side.
        known = [case for cases in (own, *self.cases.values()) for case in cases.values()]
        same_family = [case for case in known if _same_requests(case, run.case)]
        family = same_family[0].family if same_family else _family(run)
        for case in same_family:
            if _pace(case) == _pace(run.case) and case.requests == run.case.requests:
                if own.get(case.name.casefold()) == case:
                    return case
                if case.name.casefold() not in own:
                    return _named(run.case, case.name, family)
        taken, plain = {case.name.casefold() for case in known}, family + _load_suffix(run.case)
        free = (name for name in (plain, f"{plain}-n{run.case.requests}") if name.casefold() not in taken)
        name = next(free, f"{plain}-{fingerprint(run.case.requests, _request_settings(run.case))[:6]}")
        return _named(run.case, folder_name(run.where, name), family)


def _split_values(run: Run, options: Options) -> dict[str, JsonValue]:
    fields: dict[str, JsonValue] = {"model": run.origin.model, **run.server_settings, **run.unread_fields}
    known = {key.lower(): value for key, value in fields.items()}
    for key in options.split_by:
        if known.get(key.lower()) in (None, ""):
            raise DayzeroError(f"{run.where}: --split-by {key}: it has no such field; {suggest(key, known)}")
    return {key.lower(): known[key.lower()] for key in options.split_by}


def case_names(runs: list[Run]) -> list[str]:
    """List the case name that its file gives to each run. It is empty if there is none.

    A name that is used for several loads is a family, so the load is appended to it.
    """
    given = ["" if run.is_ours else run.labels.get("case") or run.labels.get("tag", "") for run in runs]
    loads, lengths = defaultdict(set), defaultdict(set)
    for text, run in zip(given, runs, strict=True):
        loads[text.casefold()].add(_pace(run.case))
        lengths[text.casefold()].add(_lengths(run.case))
    spellings: dict[str, str] = {}

    def name(text: str, run: Run) -> str:
        if "case" not in run.labels and len(lengths[text.casefold()]) > 1:
            text += f"-{_family(run)}{_load_suffix(run.case)}"
        elif len(loads[text.casefold()]) > 1 and not _LOAD_SUFFIX.search(text):
            text += _load_suffix(run.case)
        folder = folder_name(run.where, text)
        other = spellings.setdefault(folder.casefold(), text)
        if other.casefold() != text.casefold():
            raise DayzeroError(f"{run.where}: {text!r} and {other!r} would share a folder; rename one")
        return folder

    return [text and name(text, run) for text, run in zip(given, runs, strict=True)]


def _named(case: PlannedCase, name: str, family: str) -> PlannedCase:
    names = {"name": name, "family": family}
    settings = case.settings.model_copy(update=names)
    return case.model_copy(update={**names, "key": fingerprint("imported", name), "settings": settings})


def _differences(case: PlannedCase, run: Run) -> str:
    """Say how a run's load differs from its case's. It must not, since their rounds will share a median."""
    if run.is_ours:
        differing = Load.of(case, imported=False).differences(Load.of(run.case, imported=False))
        differing += [key for key in ("kind", "requests") if getattr(case, key) != getattr(run.case, key)]
        return f"it differs in {', '.join(differing)}" if differing else ""
    # A run in which every request failed may not show its lengths.
    is_alike = _pace(case) == _pace(run.case) and (_same_requests(case, run.case) or not run.record.valid)
    return "" if is_alike else "its lengths, concurrency or rate differ"


def _dataset(case: PlannedCase) -> str | None:
    """The name of a dataset that sets its own lengths."""
    dataset = str(case.foreign_settings.get("dataset", "random"))
    return None if dataset.startswith("random") else dataset


def _family(run: Run) -> str:
    lengths = {"in": run.case.input_tokens, "out": run.case.output_tokens}
    by_lengths = "-".join(f"{label}{tokens}" for label, tokens in lengths.items() if tokens)
    return folder_name(run.where, (_dataset(run.case) or by_lengths or "run")[:40])


def _load_suffix(case: PlannedCase) -> str:
    return (f"-c{case.concurrency}" if case.concurrency else "") + (f"-r{case.rate:g}" if case.rate else "")


def _request_settings(case: PlannedCase) -> dict[str, JsonValue]:
    """The settings of its requests, other than their lengths and the defaults."""
    stated = {"api": case.settings.api, "arrivals": case.settings.arrivals, **case.foreign_settings}
    return {key: value for key, value in stated.items() if key != MEAN_LENGTHS and value not in _DEFAULTS}


def _same_requests(case: PlannedCase, other: PlannedCase) -> bool:
    # The mean length of random prompts changes a little from round to round.
    tolerance = 0.05 if case.has_mean_lengths or other.has_mean_lengths else 0
    pairs = zip(_lengths(case), _lengths(other), strict=True)
    same_lengths = _dataset(other) or all(math.isclose(a or 0, b or 0, rel_tol=tolerance) for a, b in pairs)
    return bool(same_lengths) and _request_settings(case) == _request_settings(other)


class Hints(Record):
    """What may distinguish a run from others. It is stored in the attempt's folder, and is not published."""

    file: str
    words: list[str]
    """The words in the names of the file and its folder, except those that only count repeats."""
    fields: dict[str, str]
    """The fields that were not read, and could be settings."""


def hints_of(run: Run) -> Hints:
    names = _SETTING_AND_NUMBER.sub(r"\1", f"{run.file.absolute().parent.name} {run.file.stem}".lower())
    words = [word for word in re.findall(r"[^\W_]+(?:\.\d+)*", names) if not _REPEAT_WORD.fullmatch(word)]
    fields = {
        name: value
        for name, value in run.unread_fields.items()
        if value and not _MEASURED.search(name.lower()) and not _is_measurement(value)
    }
    return Hints(file=run.file.name, words=words, fields=fields)


def _is_measurement(value: str) -> bool:
    """Whether a number has too many digits for a setting: people set 0.9 or 2.5, and tools measure 7.6332."""
    is_fraction = re.fullmatch(r"\d*[.,]\d+", value) is not None
    digits = re.sub(r"\D", "", value).strip("0")
    return is_fraction and len(digits) > _MAX_DIGITS_OF_A_SETTING and not value.endswith((".0", ",0"))


def require_alike(run: Run, case: str, earlier: Hints, options: Options) -> None:
    """Refuse a run that does not look like a repeat of its case. A run with a round number is a repeat."""
    if options.pool or run.number is not None:
        return
    new, refusal = hints_of(run), f"{run.where}: it would be a round of {case} with {earlier.file}, but"
    pool = "If they are repeats of one run, pass --pool"
    for name in sorted(new.fields.keys() & earlier.fields.keys()):
        if new.fields[name] != earlier.fields[name]:
            raise DayzeroError(
                f"{refusal} its {name} is {new.fields[name]} and not {earlier.fields[name]}. "
                f"If {name} is a setting of the server, pass --split-by {name}. "
                f"If it is the load, name it, as in --field {name}=concurrency. {pool}"
            )
    is_named = options.deployment or run.deployment
    has_load = run.case.load or "case" in run.labels
    if (differing := sorted(set(new.words) ^ set(earlier.words))) and not (is_named and has_load):
        raise DayzeroError(
            f"{refusal} their names differ ({', '.join(differing)}). If they measured different servers, "
            f"import each with a --deployment of its own. {pool}"
        )
