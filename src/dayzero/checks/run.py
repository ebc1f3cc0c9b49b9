"""Runs one group of checks against a server, and turns what happened into results and evidence."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from dayzero.checks import chat, evidence
from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Check, Dialogue, Judge, user, user_parts
from dayzero.checks.evidence import Evidence, Exchange
from dayzero.checks.groups import agreement, code, errors, reasoning, recall, text, tools, vision
from dayzero.checks.verdicts import CannotCheck, NoAnswer, Verdict, verdict_of
from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.judging.comparing_groups import COMPARING_GROUPS
from dayzero.media.parts import ContentPart, media_part
from dayzero.progress import Say
from dayzero.records import definitions
from dayzero.records.checks import CheckResult
from dayzero.study.check_settings import CustomCheck, media_type
from dayzero.study.checks import RETESTS
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study

SHOWN = 600
"""The maximum length of a prompt, a reply or a detail in a result."""
_JOBS = {"tool_calls": ".tool_calls.run", "accuracy": ".accuracy", "fidelity": ".fidelity.run"}
"""The modules, each with `prepare` and `run`, of the groups that are no dialogues. Some load slowly."""


def prepare_groups(study: Study, deployment: Deployment, say: Say) -> None:
    """Prepare the checks before the server starts, so that a mistake does not waste a model load."""
    for group in deployment.checks:
        for name, written in deployment.custom_in(group).items():
            _media(study, name, written)
    tiers, context = deployment.recall.tiers, deployment.stated_context
    if "recall" in deployment.checks and tiers and context and min(tiers) > context:
        raise DayzeroError(
            f"deployments.{deployment.name}: every recall tier is longer than its context of "
            f"{context:,} tokens; lower recall.tiers, or run recall on a variant with a longer context"
        )
    for group in deployment.checks:
        if group in _JOBS:
            import_module(_JOBS[group], __package__).prepare(study, deployment, say)


def run_group(
    endpoint: Endpoint, study: Study, deployment: Deployment, group: str, folder: Path, say: Say
) -> list[CheckResult]:
    """Run the checks of `group`, a key of `check_groups()`. A server's failure becomes a result."""
    if group in _JOBS:
        running = import_module(_JOBS[group], __package__).run(endpoint, study, deployment, folder, say)
    else:
        running = _run_checks(endpoint, study, deployment, group, folder)
    results = []
    for result in running:
        results.append(result)
        if group not in COMPARING_GROUPS:  # those have no verdicts to show yet
            printable = "".join(letter if letter.isprintable() else " " for letter in result.detail)
            say(f"{result.group}.{result.check}: {result.status}: {printable}")
    return results


def checks_of(study: Study, deployment: Deployment, group: str, context: int | None) -> list[Check]:
    if group.endswith(RETESTS):
        return list(_retests(study, deployment, group.removesuffix(RETESTS), context))
    built_in = {
        "text": text.CHECKS,
        "reasoning": reasoning.checks(deployment.reasoning),
        "tools": tools.CHECKS,
        "images": vision.IMAGES,
        "video": [vision.VIDEO],
        "code": code.CHECKS,
        "errors": errors.CHECKS,
        "recall": recall.checks(deployment.recall, context),
        "agreement": agreement.checks(deployment.agreement),
    }
    own = [_custom_check(study, name, written) for name, written in deployment.custom_in(group).items()]
    return [*built_in.get(group, ()), *own]


def _custom_check(study: Study, name: str, written: CustomCheck) -> Check:
    def judge(dialogue: Dialogue) -> str:
        earlier = [message.model_dump() for message in written.messages[:-1]]
        return dialogue.grade(dialogue.ask(*earlier, dialogue.question(), extra_body=written.extra_body))

    prompt = written.prompt or written.messages[-1].content
    return Check(name, judge, prompt, written.expect, media=partial(_media, study, name, written))


def _media(study: Study, name: str, written: CustomCheck) -> list[ContentPart]:
    try:
        return [media_part(study.locate(path).read_bytes(), media_type(path)) for path in written.media]
    except OSError as error:
        raise DayzeroError(
            f"custom_checks.{name}.media: cannot read {error.filename}: {error.strerror}; "
            "give a path relative to the study file"
        ) from None


def _retests(study: Study, deployment: Deployment, group: str, context: int | None) -> Iterator[Check]:
    """Copy checks with their retests' prompts. A retest that names no check repeats all built-in ones."""
    originals = checks_of(study, deployment, group, context)
    for name, retest in deployment.retests_in(group).items():
        for check in originals:
            if retest.check:
                applies = retest.check == check.name.partition("/")[0]
            else:
                applies = check.name not in deployment.custom_in(group)
            if applies:
                own_name = name if check.name == retest.check else f"{name}/{check.name}"
                expect = retest.expect or check.expect
                yield replace(check, name=own_name, prompt=retest.prompt, expect=expect, retest_of=check.name)


def _run_checks(
    endpoint: Endpoint, study: Study, deployment: Deployment, job: str, folder: Path
) -> Iterator[CheckResult]:
    secrets = frozenset(deployment.secrets() | {endpoint.api_key or ""})
    stalled_at, has_hung = "", False
    for check in checks_of(study, deployment, job, endpoint.context):
        has_hung = has_hung or (bool(stalled_at) and not _still_answers(endpoint, deployment))
        if has_hung:
            check = replace(check, judge=partial(_not_run, stalled_at))  # or each would wait for the timeout
        dialogue = Dialogue(endpoint, deployment, job.removesuffix(RETESTS), check, secrets)
        results = results_of(dialogue)
        if dialogue.replies:
            evidence.keep(folder, check.name, _evidence_of(dialogue).model_dump(), secrets)
            stalled_at = check.name if dialogue.replies[-1].stalled else ""
        yield from results


def _still_answers(endpoint: Endpoint, deployment: Deployment) -> bool:
    body = {"model": endpoint.model, "messages": [user("Hello")], "max_tokens": 1}
    return not chat.send(endpoint, endpoint.extra_body | body, min(deployment.timeouts.idle, 120)).stalled


def _not_run(stalled_at: str, _: Dialogue) -> str:
    raise NoAnswer(f"not run: the server has not answered since the check {stalled_at}")


def _evidence_of(dialogue: Dialogue) -> Evidence:
    exchanges = [Exchange.model_validate(vars(reply) | {"reply": reply.text}) for reply in dialogue.replies]
    return Evidence(
        group=dialogue.group,
        check=dialogue.check.name,
        definitions=definitions.CURRENT,
        context=dialogue.endpoint.context,
        token_counts=dialogue.token_counts,
        counted_by=dialogue.counted_by,
        exchanges=exchanges,
    )


def results_of(dialogue: Dialogue) -> list[CheckResult]:
    """Carry out one check. Returns its result, and then one for each of its aspects."""
    rows = [_judge_once(dialogue, dialogue.check.judge, "")]
    for aspect, aspect_judge in dialogue.check.aspects.items():
        rows.append(_judge_once(replace(dialogue, facts={}, shown=None), aspect_judge, f"/{aspect}"))
    return rows


def _judge_once(dialogue: Dialogue, judge: Judge, suffix: str) -> CheckResult:
    verdict: Verdict | None = None
    try:
        detail = judge(dialogue)
    except (Verdict, DayzeroError) as error:
        verdict, detail = verdict_of(error), str(error)
    except Exception as error:  # one unexpected reply must not lose the group's other results
        verdict, detail = CannotCheck(), f"the check broke on this reply: {error!r}"
    check = dialogue.check
    reply = dialogue.shown or (dialogue.replies[-1] if dialogue.replies else Reply({}))
    answer = "\n".join([reply.content, *map(str, reply.calls.values())])
    timed = reply.status == 200 and not reply.breach and bool(reply.finish) and not suffix
    return CheckResult(
        group=dialogue.group,
        check=check.name + suffix,
        status=verdict.status if verdict else "pass",
        fault=verdict.fault if verdict else None,
        detail=dialogue.shorten(detail, SHOWN),
        retest_of=check.retest_of + suffix if check.retest_of else None,
        prompt=dialogue.shorten("\n".join(_prompts(reply)), SHOWN) or None,
        reply=dialogue.shorten(answer if reply.status == 200 else reply.complaint, SHOWN) or None,
        evidence=evidence.file_name(check.name) if dialogue.replies else None,
        ttft_ms=reply.ttft_ms if timed else None,
        e2e_ms=reply.e2e_ms if timed else None,
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.completion_tokens,
        facts=dialogue.facts,
    )


def _prompts(reply: Reply) -> Iterator[str]:
    """The user's messages, with [image] or [video] in place of media."""
    for parts in user_parts(reply.request):
        yield " ".join(str(part.get("text", f"[{part['type'].removesuffix('_url')}]")) for part in parts)
