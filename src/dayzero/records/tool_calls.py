"""The evidence of the group `tool_calls`: each question, its two replies, and the verdict on each."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from dayzero.records.base import Part
from dayzero.records.checks import EvidenceFile
from dayzero.records.privacy import Answer, Mark, Public, Said, Setting

GROUP = "tool_calls"
RULES = 1
"""The version of the rules. Increase it with any change to the generated questions or to the verdicts."""
EVIDENCE = "evidence/tool_calls.json"
"""A file in the attempt's folder. For the user's own requests, it holds only the verdicts."""
PRIVATE = "private/tool_calls.json"
"""The user's own requests, with their replies."""
RAW_REPLIES = "private/tool_calls.replies.jsonl.gz"
"""The bytes of every reply. Never published."""
OWN = "own"
"""The kind of a question from the user's file."""

Mode = Literal["streamed", "unstreamed"]
MODES: tuple[Mode, ...] = ("streamed", "unstreamed")
Rate = Literal["triggered", "declared", "schema", "values", "no_markup"]
RATES: dict[Rate, str] = {
    "triggered": "triggered rightly",
    "declared": "named a declared tool",
    "schema": "met its schema",
    "values": "had the right values",
    "no_markup": "leaked no markup",
}
Blame = Literal["server", "parser", "model", "unknown"]
SERVING: tuple[Blame, ...] = ("server", "parser")
Basis = Literal["reply", "raw_text", "twin"]
BASES: dict[Basis, str] = {
    "reply": "the reply itself",
    "raw_text": "the model's raw text",
    "twin": "the reply to the same question in the other mode",
}
CAUSES = {
    "not_answered": "the request got no answer, or was not admitted",
    "http_error": "the request got an HTTP error",
    "protocol": "the reply breaks the protocol",
    "bad_id": "a call has no id, or shares it with another",
    "finish_reason": "the finish reason does not fit the calls",
    "cut_short": "max_tokens ran out",
    "leaked_markup": "tool markup is in the text",
    "leaked_reasoning": "reasoning markup is in the text",
    "call_in_reasoning": "the call is in the reasoning field",
    "empty_reply": "the reply has neither text nor a call",
    "no_call": "no tool was called",
    "unwanted_call": "a tool was called without need",
    "undeclared_tool": "the tool's name is not declared",
    "invalid_json": "the arguments are no JSON object",
    "foreign_arguments": "the arguments are those of another request",
    "schema": "the arguments break the schema",
    "wrong_tool": "another tool was called",
    "call_count": "there are too few or too many calls",
    "wrong_values": "the arguments have wrong values",
}


class Call(Part):
    name: Answer
    arguments: Answer
    id: Answer = ""

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Question(Part):
    name: Public
    kind: Public
    body: Public = ""
    """As JSON, the fields of the request that belong to this question. Empty where it is withheld."""
    should_call: bool | None = None
    expected: list[Call] | None = None
    """The right calls, in any order. None where they are unknown."""

    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.body))


class Reply(Part):
    """What the server delivered, with the chunks of a stream joined."""

    status: int | None = None
    problem: Said | None = None
    """The server's complaint, or how the reply broke the protocol."""
    stalled: bool = False
    content: Answer = ""
    reasoning: Answer = ""
    calls: list[Call] = []
    finish: Said | None = None
    completion_tokens: int | None = None
    raw_text: Answer | None = None
    """What the model wrote before any parser, if the server listed every token of it."""


class Verdict(Part):
    marks: dict[Rate, bool] = {}
    """For each rate that this reply counts in, whether it counts as right."""
    cause: Public | None = None
    """A key of CAUSES. None for a right reply."""
    blame: Blame | None = None
    basis: Basis | None = None
    """The evidence for the blame."""


class Exchange(Part):
    reply: Reply | None
    """None where it is withheld."""
    verdict: Verdict


class Trial(Part):
    question: Question
    alone: bool
    """Whether its requests were sent with no other in flight."""
    streamed: Exchange
    unstreamed: Exchange

    def exchanges(self) -> dict[Mode, Exchange]:
        return {"streamed": self.streamed, "unstreamed": self.unstreamed}

    def withheld(self) -> "Trial":
        """Return a copy without any text of the question or of its replies."""
        question = self.question.model_copy(update={"body": "", "expected": None})
        verdicts = {mode: Exchange(reply=None, verdict=getattr(self, mode).verdict) for mode in MODES}
        return Trial(question=question, alone=self.alone, **verdicts)


class Sending(Part):
    """What all requests share."""

    request: dict[Mode, Annotated[dict[str, Any], Mark.SETTING]]
    """The model, the sampling and the other fields of the body that no question states."""
    route: Setting
    api_key_env: Public | None = None
    """For a server that wants a key, the variable from which a pasted request reads it."""
    query: Setting = ""
    headers: Annotated[dict[str, Any], Mark.SETTING] = {}
    """These two are as the study has them, with the names of their variables."""

    def body(self, question: Question, mode: Mode) -> dict[str, Any]:
        shared, own = dict(self.request[mode]), question.fields()
        if "max_completion_tokens" in own:
            shared.pop("max_tokens", None)
        elif "max_tokens" in own and "max_tokens" not in shared and "max_completion_tokens" in shared:
            own["max_completion_tokens"] = own.pop("max_tokens")
        return shared | own


class ToolCallEvidence(EvidenceFile):
    rules: int
    sending: Sending
    trials: list[Trial]


def read_evidence(folder: Path) -> ToolCallEvidence:
    """An attempt's evidence, with the user's own requests and replies if they are there."""
    evidence = ToolCallEvidence.read(folder / EVIDENCE)
    private = ToolCallEvidence.read(folder / PRIVATE).trials if (folder / PRIVATE).exists() else []
    own = {trial.question.name: trial for trial in private}
    trials = [own.get(trial.question.name, trial) for trial in evidence.trials]
    return evidence.model_copy(update={"trials": trials})
