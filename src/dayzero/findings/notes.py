"""The doubts and caveats in the records of rounds, checks and starts. Each keeps its own code."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

from dayzero.analysis.results import DeploymentResults
from dayzero.analysis.starts import CARD_TROUBLES
from dayzero.analysis.study import Study
from dayzero.findings.registry import Values, caveat, finding
from dayzero.records.note_codes import CODES
from dayzero.records.notes import Note
from dayzero.wording import brief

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
_OTHER_CODES = {"doubt": "other_doubt", "warning": "other_note", "info": "other_note"}
_CANNOT_WIN = "The affected figures cannot win a comparison."


def _noted(deployment: DeploymentResults) -> Iterator[tuple[str | None, Note]]:
    """The notes of its accepted attempts and of the starts that served them, each with its case."""
    for case in deployment.cases:
        yield from ((case.name, note) for record in case.accepted for note in record.notes)
    for group in deployment.groups.values():
        yield from ((None, note) for note in (group.accepted.notes if group.accepted else ()))
    for start in deployment.serving_starts:
        yield from ((None, note) for note in (*start.caveats, *start.provenance.caveats))


@lru_cache(maxsize=1)
def _by_code(study: Study) -> dict[str, dict[object, Values]]:
    """The first note with a code in each case stands for those of its other rounds."""
    found: dict[str, dict[object, Values]] = {}
    for deployment in study.deployments:
        for case, note in _noted(deployment):
            code, alike = note.code, case
            if code not in CODES:  # the notes of other releases, which only their sentences tell apart
                code, alike = _OTHER_CODES.get(note.severity, ""), note.text
            values = {"deployment": deployment.name, "case": case, "note": note.values, "code": note.code}
            found.setdefault(code, {}).setdefault((deployment.name, alike), values)
    return found


def _sentence(values: Values) -> str:
    where = f"In {values['case']} on" if values["case"] else "On"
    text = Note(values["code"], "info", values["note"]).text
    return f"{where} {values['deployment']}: {brief(text, 400)}."


@finding("doubt", "Doubtful figures.", _sentence, advice=_CANNOT_WIN, listed=3, code="other_doubt")
@caveat("info", "Noted.", _sentence, listed=6, code="other_note")
def _with_code(study: Study, code: str) -> Iterable[Values]:
    return _by_code(study).get(code, {}).values()


for code, (severity, _) in CODES.items():
    if severity != "problem" and code not in _FOUND_FROM_METRICS:
        title = _TITLES.get(code, f"{code.replace('_', ' ').capitalize()}.")
        kind = partial(finding, advice=_CANNOT_WIN) if severity == "doubt" else caveat
        listed, see = 4 if code == "imported_caveat" else 1, "resources" if code in CARD_TROUBLES else ""
        # A partial is of no module here, and so these are listed after the other findings of their severity.
        kind(severity, title, _sentence, listed=listed, see=see, code=code)(partial(_with_code))
