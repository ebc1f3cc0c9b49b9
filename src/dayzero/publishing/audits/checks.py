"""Derives the results of checks again from their evidence. Nothing is sent, and no model's code is run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NoReturn

from dayzero.checks import accuracy, chat, evidence, run
from dayzero.checks.dialogue import Dialogue, user_parts
from dayzero.checks.evidence import Evidence
from dayzero.checks.tool_calls.blame import Judge
from dayzero.checks.tool_calls.results import results_of
from dayzero.checks.tool_calls.run import count_alone, generated_questions
from dayzero.checks.verdicts import CannotCheck
from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.metrics.accuracy import is_mean, sample_scores
from dayzero.publishing.audits.attempts import Starts
from dayzero.publishing.audits.fidelity import fidelity_problems
from dayzero.publishing.audits.outcome import Audit
from dayzero.publishing.audits.values import check_differences, has_placeholder, mismatch
from dayzero.records import definitions
from dayzero.records.base import DamagedRecord
from dayzero.records.checks import CheckResult, ChecksRecord
from dayzero.records.slots import OPENED, Slot
from dayzero.records.tool_calls import EVIDENCE, OWN, RULES, ToolCallEvidence, Trial, read_evidence
from dayzero.study.check_settings import Accuracy
from dayzero.study.checks import RETESTS
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study

Results = Sequence[CheckResult]
Obstacle = Literal["other questions", "code"]
"""Why a check's verdict does not follow from its evidence."""
_VERDICT = ("status", "fault", "facts")
_FROM_LOG = ("/requests", "/replies")


def audit_checks(
    study: Study, deployment: Deployment, job: str, slot: Slot[ChecksRecord], starts: Starts, audit: Audit
) -> None:
    """Audit each attempt at a group that has the present settings."""
    for number in slot.numbers():
        folder, record = slot.folder(number), slot.stored(number)
        start = starts.get(record.start)
        name = (start.served_name if start else None) or deployment.served_name or ""
        try:
            if slot.is_current(record):
                audit_group(study, deployment, job, folder, record, name, audit)
        except DamagedRecord as error:
            audit.problems.append(str(error))
        except (LookupError, TypeError, AttributeError) as error:
            audit.fail(folder, f"its evidence makes no sense ({error!r})")


def audit_group(
    study: Study,
    deployment: Deployment,
    job: str,
    folder: Path,
    record: ChecksRecord,
    model: str,
    audit: Audit,
) -> None:
    files, results = {f"evidence/{path.name}" for path in folder.glob("evidence/*.json")}, record.results
    if not record.valid and not results:
        if files:
            audit.skip("{} at checks said to have ended without results", "attempt")
        return
    if not record.server_died and (record.problems or record.caveats):
        audit.fail(folder, "it has problems or caveats, though its server did not die")
    for name in sorted(files - {result.evidence for result in results}):
        audit.fail(folder, f"no result refers to {name}")
    if job == "accuracy":
        audit.fail(folder, *_accuracy_problems(deployment.accuracy, folder, results, audit))
    elif job == "fidelity":
        audit.fail(folder, *fidelity_problems(deployment.fidelity, folder, results, audit))
    elif job == "tool_calls":
        audit.fail(folder, *_tool_call_problems(deployment, folder, results, audit))
    else:
        stored = {name: Evidence.read(folder / name) for name in sorted(files)}
        if _is_replayable(folder, list(stored.values()), audit):
            endpoint = Endpoint("", deployment.engine, model, context=_context(deployment, stored, results))
            group, replays = job.removesuffix(RETESTS), []
            for check in run.checks_of(study, deployment, job, endpoint.context):
                own = stored.get(evidence.file_name(check.name))
                # The study may be untrusted, so the files that it names are not opened.
                replays.append(Replay(endpoint, deployment, group, replace(check, media=tuple), stored=own))
            audit.fail(folder, *_replay_problems(replays, results, audit))


def _listing_problems(stated: Results, derived: Results) -> list[str]:
    theirs, ours = [result.check for result in stated], [result.check for result in derived]
    if missing := [name for name in ours if name not in theirs]:
        return [f"the result of the check {missing[0]} is missing"]
    if added := [name for name in theirs if name not in ours]:
        return [f"it has a result of {added[0]}, which neither the study nor the evidence gives"]
    return ["its results are repeated or out of order"] if theirs != ours else []


def _result_problems(stated: Results, derived: Results, audit: Audit, *left_out: str) -> list[str]:
    if problems := _listing_problems(stated, derived):
        return problems
    audit.checked["check"] += len(stated)
    for result, ours in zip(stated, derived, strict=True):
        problems += check_differences(result, ours, audit, left_out)
    return problems


def _is_replayable(folder: Path, stored: list[Evidence], audit: Audit) -> bool:
    """Check the evidence of a group of dialogues, and say whether today's checks asked and judged alike."""
    if times := tuple(exchange.e2e_ms for file in stored for exchange in file.exchanges if exchange.e2e_ms):
        audit.require_unique(folder, times)
    version = max((file.definitions for file in stored), default=1)
    audit.note_definitions(folder, version)
    if not stored or version >= definitions.SAME_CHECKS_SINCE:
        return True
    if version <= 1 and (folder / OPENED).exists():
        audit.fail(folder, f"its evidence claims to be of 0.1, which wrote no {OPENED}")
    else:
        audit.skip("the results of {} of checks that an earlier release judged by other rules", "group")
    return False


def _context(deployment: Deployment, stored: Mapping[str, Evidence], results: Results) -> int | None:
    """The context that the checks ran with. If nothing was sent, only recall's default tier shows it."""
    if known := next((file.context for file in stored.values() if file.context), deployment.stated_context):
        return known
    tier = results[0].facts.get("tier") if results and not deployment.recall.tiers else None
    return tier if isinstance(tier, int) and 0 < tier <= 2**15 else None


@dataclass
class Replay(Dialogue):
    """A dialogue that takes its replies and token counts from the evidence, in their stored order."""

    stored: Evidence | None = None
    obstacle: Obstacle | None = None

    def post(self, body: dict[str, Any], hang_up: bool) -> chat.Reply:
        if not self.stored or len(self.replies) == len(self.stored.exchanges):
            self._stop("other questions")
        exchange = self.stored.exchanges[len(self.replies)]
        # A recall document is made of the tokenizer's words, which a site does not hold.
        if not self.token_counts and _question(body) != _question(exchange.request):
            self._stop("other questions")
        raw = exchange.reply.encode()
        reply = chat.Reply(exchange.request, exchange.status, bytearray(raw))
        if "get" in body:
            return reply
        chat.parse(reply, [raw], hang_up)
        # A stall or a broken connection leaves no trace in the bytes.
        breach = exchange.breach or reply.breach
        return replace(reply, breach=breach, ttft_ms=exchange.ttft_ms, e2e_ms=exchange.e2e_ms)

    def get(self, route: str) -> chat.Reply:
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


def _replay_problems(replays: list[Replay], stated: Results, audit: Audit) -> list[str]:
    derived = [(result, replay) for replay in replays for result in run.results_of(replay)]
    if problems := _listing_problems(stated, [result for result, _ in derived]):
        return problems
    for result, (ours, replay) in zip(stated, derived, strict=True):
        name, exchanges = f"{result.group}.{result.check}", replay.stored.exchanges if replay.stored else []
        if replay.obstacle and not replay.stored:
            if result.evidence or result.status in ("pass", "fail"):
                problems.append(f"{name}: its evidence is missing")
            else:  # nothing is sent to a hung server, or without a tokenizer or a file
                audit.skip("why {} sent nothing", "check")
        elif replay.obstacle == "other questions" or len(replay.replies) < len(exchanges):
            if has_placeholder(replay.stored):
                audit.skip("the verdicts of {} whose requests were withheld in part", "check")
            else:
                problems.append(f"{name}: its evidence holds other requests than this check sends")
        elif wrong := check_differences(result, ours, audit, _VERDICT if replay.obstacle else ()):
            if has_placeholder([ours.reply, ours.detail, ours.prompt, *(one.breach for one in exchanges)]):
                audit.skip("the verdicts of {} whose replies were withheld in part", "check")
            else:
                problems += wrong
        elif replay.obstacle == "code":
            audit.skip("the verdicts of {} of the group code, since an audit runs no model's code", "check")
        else:
            audit.checked["check"] += 1
    return problems


def _accuracy_problems(settings: Accuracy, folder: Path, results: Results, audit: Audit) -> Iterator[str]:
    files = {evidence.file_name(task): task for task in settings.tasks}
    if added := [result.check for result in results if result.evidence not in files]:
        yield f"it has a result of {added[0]}, which is no task of the study"
    for file, task in files.items():
        stated = [result for result in results if result.evidence == file]
        try:
            output = json.loads((folder / file).read_bytes())
            derived = list(accuracy.results_of(output, task, settings)) if "results" in output else []
        except DayzeroError:
            derived = []
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            yield f"{file} is missing or damaged"
            continue
        if not derived:
            if [result.status for result in stated] != ["error"]:
                yield f"accuracy.{task}: lm-eval gave no score, so its one result must be an error"
            continue
        if has_placeholder(output["log"]):  # failed requests and unreadable replies are counted in it
            stated = [result for result in stated if not result.check.endswith(_FROM_LOG)]
            derived = [result for result in derived if not result.check.endswith(_FROM_LOG)]
        audit.skip("how lm-eval scored the replies of {}", "task")
        yield from sample_problems(output, audit)
        yield from _result_problems(stated, derived, audit, "evidence")


def sample_problems(output: Mapping[str, Any], audit: Audit) -> Iterator[str]:
    """Check lm-eval's scores against its samples, which the paired comparisons use."""
    for task, config in output.get("configs", {}).items():
        listed = config.get("metric_list", [])
        means = {entry["metric"] for entry in listed if entry.get("aggregation") == "mean"}
        for metric, score in output["results"].get(task, {}).items():
            if metric.partition(",")[0] not in means or not (samples := sample_scores(output, task, metric)):
                continue
            if len(samples) != output["n-samples"][task]["effective"]:
                yield f"accuracy.{task}: samples of {metric} are missing or repeated"
            elif not is_mean(score, samples):
                yield f"accuracy.{task}: the score {metric} is not the mean of its samples"
            audit.checked["accuracy score"] += 1


def _tool_call_problems(
    deployment: Deployment, folder: Path, results: Results, audit: Audit
) -> Iterator[str]:
    """Judge the stored replies again, and derive the results from those verdicts."""
    stored = read_evidence(folder)
    if not 1 <= stored.rules <= RULES:
        yield f"{EVIDENCE} follows rules that this version does not have; upgrade dayzero"
        return
    public = ToolCallEvidence.read(folder / EVIDENCE).trials
    if [trial.withheld() for trial in public] != [trial.withheld() for trial in stored.trials]:
        yield f"the verdicts on the user's own requests differ from those in {EVIDENCE}"
    yield from _question_problems(deployment, stored.trials, audit)
    judge = Judge([trial.question for trial in stored.trials], stored.sending, deployment.markers)
    for trial in stored.trials:
        yield from (f"{trial.question.name}: {text}" for text in _trial_problems(judge, trial, audit))
    yield from _result_problems(results, results_of(stored.trials, deployment.tool_calls), audit)


def _question_problems(deployment: Deployment, trials: list[Trial], audit: Audit) -> Iterator[str]:
    """Generate the questions again from the seed, to find any that were dropped or changed."""
    stated = [trial.question.model_dump() for trial in trials if trial.question.kind != OWN]
    derived = [question.model_dump() for question in generated_questions(deployment)]
    theirs, ours = ({"the number of questions": len(one), "questions": one} for one in (stated, derived))
    yield from mismatch(theirs, ours, "the study's seed", audit)
    if bool(deployment.tool_calls.file) != (len(stated) < len(trials)):
        yield "its evidence and the study differ on whether the user's own requests were sent"
    alone = count_alone(len(trials))
    if any(trial.alone != (position < alone) for position, trial in enumerate(trials)):
        yield f"exactly the first {alone} questions must have been sent alone"


def _trial_problems(judge: Judge, trial: Trial, audit: Audit) -> list[str]:
    replies = {mode: exchange.reply for mode, exchange in trial.exchanges().items() if exchange.reply}
    if len(replies) < 2:
        if trial.question.kind != OWN:
            return ["its replies are missing"]
        audit.skip("the verdicts on {} of the user's own, whose requests and replies are private", "question")
        return []
    try:
        derived = judge.trial(trial.question, replies, trial.alone).withheld().model_dump(mode="json")
    except ValueError:
        derived = {}
    if wrong := mismatch(trial.withheld().model_dump(mode="json"), derived, "its replies", audit):
        if not has_placeholder([trial.question, replies]):
            return wrong
        audit.skip("the verdicts on {} whose requests or replies were withheld in part", "question")
    else:
        audit.checked["tool request"] += len(replies)
    return []
