"""Runs a group's checks again on their stored replies. Nothing is sent, and no model's code is run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from dayzero.checks import chat, evidence
from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Dialogue, user_parts
from dayzero.checks.evidence import Evidence
from dayzero.checks.run import checks_of, results_of
from dayzero.checks.verdicts import CannotCheck
from dayzero.engines.endpoint import Endpoint
from dayzero.records.checks import CheckResult
from dayzero.study.checks import RETESTS
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study

Obstacle = Literal["other questions", "code"]
"""Why a check's verdict does not follow from its evidence."""


@dataclass
class Replay(Dialogue):
    """A dialogue that takes its replies and token counts from the evidence, in their stored order."""

    stored: Evidence | None = None
    obstacle: Obstacle | None = None

    def post(self, body: dict[str, Any], hang_up: bool) -> Reply:
        if not self.stored or len(self.replies) == len(self.stored.exchanges):
            self._stop("other questions")
        exchange = self.stored.exchanges[len(self.replies)]
        # A recall document is made of the tokenizer's words, which a site does not hold.
        if not self.token_counts and _question(body) != _question(exchange.request):
            self._stop("other questions")
        raw = exchange.reply.encode()
        reply = Reply(exchange.request, exchange.status, bytearray(raw))
        if "get" in body:
            return reply
        chat.parse(reply, [raw], hang_up)
        # A stall or a broken connection leaves no trace in the bytes.
        breach = exchange.breach or reply.breach
        return replace(reply, breach=breach, ttft_ms=exchange.ttft_ms, e2e_ms=exchange.e2e_ms)

    def get(self, route: str) -> Reply:
        return self.post({"get": route}, hang_up=False)

    def count_tokens(self, text: str) -> int:
        if not self.stored or len(self.token_counts) == len(self.stored.token_counts):
            self._stop("other questions")
        self.counted_by = self.stored.counted_by or "a tokenizer"
        self.token_counts.append(self.stored.token_counts[len(self.token_counts)])
        return self.token_counts[-1]

    def run_code(self, source: str, name: str, inputs: list[Any]) -> NoReturn:
        self._stop("code")

    def _stop(self, obstacle: Obstacle) -> NoReturn:
        self.obstacle = obstacle
        raise CannotCheck(obstacle)


def _question(request: dict[str, Any]) -> tuple[bool, list[str]]:
    """Whether the request is streamed, and the user's texts. Media are left out: they may not be public."""
    texts = [part["text"] for parts in user_parts(request) for part in parts if "text" in part]
    return bool(request.get("stream")), texts


def replay_group(
    study: Study, deployment: Deployment, job: str, stored: Mapping[str, Evidence], endpoint: Endpoint
) -> Iterator[tuple[CheckResult, Replay]]:
    """Derive each result again. `stored` has the evidence by its file's name."""
    # The study may be untrusted, so the files that it names are not opened.
    written = {name: own.model_copy(update={"media": ()}) for name, own in deployment.custom_checks.items()}
    deployment = deployment.model_copy(update={"custom_checks": written})
    for check in checks_of(study, deployment, job, endpoint.context):
        own = stored.get(evidence.file_name(check.name))
        replay = Replay(endpoint, deployment, check, frozenset(), stored=own)
        results = results_of(replay, check.judge, job.removesuffix(RETESTS))
        if own and len(replay.replies) < len(own.exchanges):
            replay.obstacle = "other questions"
        yield from ((result, replay) for result in results)
