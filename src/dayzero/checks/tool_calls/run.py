"""Sends each question once streamed and once not, and keeps the evidence. Nothing is retried."""

import gzip
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dayzero.checks import chat, evidence
from dayzero.checks.dialogue import request_fields
from dayzero.checks.tool_calls import own_requests, questions
from dayzero.checks.tool_calls.blame import Judge
from dayzero.checks.tool_calls.results import results_of
from dayzero.engines.endpoint import Endpoint
from dayzero.files import write_atomic
from dayzero.progress import Say
from dayzero.records import tool_calls as records
from dayzero.records.checks import CheckResult
from dayzero.records.tool_calls import MODES, OWN, Mode, Question, Reply, Sending, ToolCallEvidence
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study

_SECONDS_BETWEEN_REPORTS = 30
_MAX_ALONE = 12
_NOT_SENT = "not sent, because the server had stopped answering"


def generated_questions(deployment: Deployment) -> list[Question]:
    return questions.generate(deployment.seed, deployment.tool_calls.requests // len(MODES))


def count_alone(asked: int) -> int:
    """How many of the first questions are sent with nothing else in flight."""
    return min(_MAX_ALONE, asked // 10)


def prepare(study: Study, deployment: Deployment, say: Say) -> list[Question]:
    """Read the user's own questions."""
    file = deployment.tool_calls.file
    return own_requests.read(study.locate(file)) if file else []


def run(
    endpoint: Endpoint, study: Study, deployment: Deployment, folder: Path, say: Say
) -> list[CheckResult]:
    asked = generated_questions(deployment) + prepare(study, deployment, say)
    secrets = deployment.secrets() | {endpoint.api_key or ""}
    sending = _shared_fields(endpoint, deployment)
    replies: dict[str, dict[Mode, Reply]] = defaultdict(dict)
    reported = time.monotonic()

    (folder / records.RAW_REPLIES).parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(folder / records.RAW_REPLIES, "wb") as raw_file:
        for done, (question, mode, reply) in enumerate(_send_all(endpoint, deployment, sending, asked), 1):
            replies[question.name][mode] = _as_record(reply)
            line = {"question": question.name, "mode": mode, "status": reply.status, "reply": reply.text}
            raw_file.write(evidence.masked_json(line, secrets, indent=None))
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported = time.monotonic()
                say(f"tool_calls: {done:,} of {len(asked) * len(MODES):,} requests")

    judge = Judge(asked, sending, deployment.markers)
    trials = [
        judge.trial(question, replies[question.name], alone=position < count_alone(len(asked)))
        for position, question in enumerate(asked)
    ]

    public = [trial.withheld() if trial.question.kind == OWN else trial for trial in trials]
    own = [trial for trial in trials if trial.question.kind == OWN]
    for name, kept in ((records.EVIDENCE, public), (records.PRIVATE, own)):
        if kept:
            content = ToolCallEvidence(rules=records.RULES, sending=sending, trials=kept)
            write_atomic(folder / name, evidence.masked_json(content.model_dump(mode="json"), secrets))
    return results_of(trials, deployment.tool_calls)


def _shared_fields(endpoint: Endpoint, deployment: Deployment) -> Sending:
    dialect = endpoint.dialect
    streamed = request_fields(endpoint, deployment, stream=True, defaults=dialect.streamed_raw_text_fields)
    whole = request_fields(endpoint, deployment, stream=False, defaults=dialect.raw_text_fields)
    return Sending(
        request={"streamed": endpoint.request_body(streamed), "unstreamed": endpoint.request_body(whole)},
        route=endpoint.path(chat.ROUTE),
        api_key_env=(deployment.api_key_env or "API_KEY") if endpoint.api_key else None,
        query=endpoint.url.partition("?")[2],
        headers=deployment.headers,
    )


def _send_all(
    endpoint: Endpoint, deployment: Deployment, sending: Sending, asked: Sequence[Question]
) -> Iterator[tuple[Question, Mode, chat.Reply]]:
    """Send a few questions alone, and the rest at once."""
    idle, last_answer, has_hung = deployment.timeouts.idle, 0.0, False

    def send(request: tuple[Question, Mode]) -> tuple[Question, Mode, chat.Reply]:
        nonlocal last_answer, has_hung
        body = sending.body(*request)
        if has_hung:  # otherwise every remaining request would wait for the whole timeout
            return *request, chat.Reply(body, breach=_NOT_SENT, stalled=True)
        began = time.monotonic()
        reply = chat.send(endpoint, body, idle)
        reply.move_inline_reasoning(deployment.markers.inline_reasoning)
        if not reply.stalled:
            last_answer = time.monotonic()
        elif time.monotonic() - max(began, last_answer) >= idle:
            has_hung = True
        return *request, reply

    # In a fixed order, a fault of every twentieth request would always meet the same mode.
    rng = random.Random(f"{deployment.seed} order")
    requests = [(question, mode) for question in asked for mode in rng.sample(MODES, len(MODES))]
    alone = count_alone(len(asked)) * len(MODES)
    yield from map(send, requests[:alone])
    with ThreadPoolExecutor(deployment.tool_calls.concurrency) as pool:
        yield from pool.map(send, requests[alone:])


def _as_record(reply: chat.Reply) -> Reply:
    problem = reply.breach
    if reply.status not in (200, None):
        problem = reply.complaint[:1000]
    elif not problem and chat.first_repeat(reply.content_chunks):
        problem = "a chunk repeats all the text before it"
    derived = {"problem": problem, "calls": list(reply.calls.values()), "raw_text": reply.raw_text}
    return Reply.model_validate(vars(reply) | derived)
