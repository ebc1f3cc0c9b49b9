"""Gives every reply its verdict. The run and the audit both call this."""

from collections.abc import Mapping, Sequence

from dayzero.checks.tool_calls import arguments
from dayzero.checks.tool_calls.blame import blame
from dayzero.checks.tool_calls.judging import Answered
from dayzero.records.tool_calls import MODES, OWN, Exchange, Mode, Question, Reply, Sending, Trial, Verdict
from dayzero.study.check_settings import Markers

RULES = 1
"""The version of the rules. Increase it with any change to the generated questions or to the verdicts."""


class Judge:
    def __init__(self, questions: Sequence[Question], sending: Sending, own_markers: Markers) -> None:
        self._body, self._markers = sending.body, own_markers
        self._arguments = {
            values
            for question in questions
            if question.kind not in (OWN, "no_arguments")
            for _, values in arguments.canonical(question.expected or [])
        }

    def trial(self, question: Question, replies: Mapping[Mode, Reply], alone: bool) -> Trial:
        streamed, unstreamed = (
            Answered(question, self._body(question, mode), replies[mode], self._markers, self._arguments)
            for mode in MODES
        )
        exchanges = {"streamed": _judged(streamed, unstreamed), "unstreamed": _judged(unstreamed, streamed)}
        return Trial(question=question, alone=alone, **exchanges)


def _judged(answered: Answered, twin: Answered) -> Exchange:
    who, basis = blame(answered, twin) if answered.cause else (None, None)
    verdict = Verdict(marks=answered.marks, cause=answered.cause, blame=who, basis=basis)
    return Exchange(reply=answered.reply, verdict=verdict)
