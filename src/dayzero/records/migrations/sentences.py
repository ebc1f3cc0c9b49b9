"""Gives codes to the notes that 0.1 and 0.2 stored as sentences."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dayzero.records.note_codes import CODES, Severity
from dayzero.records.notes import STORED, Note

# The sentences that a rule or a finding must be able to tell apart.
_CODE_OF_SENTENCE = {
    r"^interrupted before it finished": "interrupted",
    r"^card \d+.* was throttled": "throttled",
    r"^card \d+.* foreign process": "foreign_process",
    r"^a gap in ": "telemetry_gap",
    r"^telemetry could not be ": "telemetry_lost",
    r"^the warm-up answer was wrong": "wrong_warmup_answer",
    r"^requests went through `kubectl port-forward`": "port_forward",
    r"^[\d.]+% of the prompt tokens could have hit the prefix cache": "hits_below_ideal",
    r"^the prompts share \d+%, but the server reports": "hits_below_ideal",
    r"^\d+ of the requests were dropped": "requests_dropped",
}
UNCODED = "uncoded"


def notes_of_sentences(
    problems: Iterable[str], caveats: Iterable[str], doubts: Iterable[Mapping[str, Any]] = ()
) -> list[Note]:
    """Give codes to the notes of 0.1 and 0.2. Each keeps its sentence."""
    return [
        *(_note_of_sentence(sentence, "problem") for sentence in problems),
        *(_note_of_sentence(sentence, "info") for sentence in caveats),
        *(Note(doubt["code"], "doubt", {STORED: doubt["text"]}) for doubt in doubts),
    ]


def _note_of_sentence(sentence: str, severity: Severity) -> Note:
    for pattern, code in _CODE_OF_SENTENCE.items():
        if re.search(pattern, sentence):
            return Note(code, severity if severity == "problem" else CODES[code][0], {STORED: sentence})
    return Note(UNCODED, severity, {STORED: sentence})
