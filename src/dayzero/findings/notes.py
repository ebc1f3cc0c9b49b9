"""The doubts and caveats in the records of rounds, checks and starts. Each keeps its own code."""

from collections.abc import Iterator
from functools import lru_cache, partial

from dayzero.analysis.starts import CARD_TROUBLES
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, caveat, finding
from dayzero.records.note_codes import CODES
from dayzero.records.notes import Note
from dayzero.wording import brief, grouped

_FOUND_FROM_METRICS = (
    "hits_below_ideal",
    "requests_dropped",
    "soak_failures",
    "no_rate_confirmed",
    "no_rate_missed",
)
"""These have functions of their own, since imported and older rounds have the metrics and not the notes."""
_TITLES = {
    "cached": "Unasked cache hits.",
    "buffered": "Buffered stream.",
    "throttled": "Throttling.",
    "clock_lost": "Throttling.",
    "port_forward": "Port forwarding.",
    "hits_unreported": "Cache hits unknown.",
    "no_tpot": "Replies without TPOT.",
    "no_itl_percentiles": "No ITL percentiles.",
    "imported_caveat": "Noted in the file.",
}
"""Where the code does not do as a title."""
_CANNOT_WIN = "The affected figures cannot win a comparison."


@lru_cache(maxsize=1)
def _notes(study: Study) -> list[tuple[str, str | None, Note]]:
    """The notes of the accepted attempts and of the starts that served them, with deployment and case."""
    found: list[tuple[str, str | None, Note]] = []
    for deployment in study.deployments:
        for case in deployment.cases:
            found += [(deployment.name, case.name, note) for record in case.accepted for note in record.notes]
        checked = (group.accepted for group in deployment.groups.values() if group.accepted)
        others = [note for record in checked for note in record.notes]
        for start in deployment.serving_starts:
            others += [*start.caveats, *start.provenance.caveats]
        found += [(deployment.name, None, note) for note in others]
    return found


def _values(deployment: str, case: str | None, note: Note) -> Values:
    return {"deployment": deployment, "case": case, "note": note.values, "code": note.code}


def _sentence(values: Values) -> str:
    where = f"In {values['case']} on" if values["case"] else "On"
    text = Note(values["code"], "info", values["note"]).text
    return f"{where} {values['deployment']}: {brief(text, 400)}."


def _with_code(code: str, study: Study) -> Iterator[Values]:
    """The first note with this code in each case stands for those of its other rounds."""
    own = (entry for entry in _notes(study) if entry[2].code == code)
    for same in grouped(own, lambda entry: entry[:2]).values():
        yield _values(*same[0])


def _without_known_code(study: Study, severities: tuple[str, ...]) -> Iterator[Values]:
    """The notes of other releases. Only their sentences tell them apart."""
    own = (entry for entry in _notes(study) if entry[2].code not in CODES and entry[2].severity in severities)
    for same in grouped(own, lambda entry: (entry[0], entry[2].text)).values():
        yield _values(*same[0])


@finding("doubt", "Doubtful figures.", _sentence, advice=_CANNOT_WIN, listed=3)
def other_doubt(study: Study) -> Iterator[Values]:
    return _without_known_code(study, ("doubt",))


@caveat("info", "Noted.", _sentence, listed=6)
def other_note(study: Study) -> Iterator[Values]:
    return _without_known_code(study, ("warning", "info"))


for code, (severity, _) in CODES.items():
    if severity != "problem" and code not in _FOUND_FROM_METRICS:
        title = _TITLES.get(code, f"{code.replace('_', ' ').capitalize()}.")
        kind = partial(finding, advice=_CANNOT_WIN) if severity == "doubt" else caveat
        listed, see = 4 if code == "imported_caveat" else 1, "resources" if code in CARD_TROUBLES else ""
        kind(severity, title, _sentence, listed=listed, see=see)(partial(_with_code, code), code)
