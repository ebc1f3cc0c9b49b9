"""Each reasoning mode: its answers and their time, where its reasoning goes, and whether markers leak."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median

from dayzero.checks import markers
from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Check, Dialogue, Judge, cut_short
from dayzero.checks.verdicts import CannotCheck, ServingFault, Verdict, WrongAnswer
from dayzero.study.check_settings import Expect, Mode, Reasoning

PROMPT = (
    "A tank holds 480 litres. A quarter of it is drained, and then 57 litres are added. "
    "How many litres does it hold now? Give the final number only."
)
EXPECT = Expect(number=417)


def checks(settings: Reasoning) -> Iterator[Check]:
    prompt, expect = settings.prompt or PROMPT, settings.expect or EXPECT
    for name, mode in settings.modes.items():
        aspects: dict[str, Judge] = {} if mode.wants == "optional" else {mode.wants: partial(separated, mode)}
        yield Check(name, partial(answers, name, mode), prompt, expect, aspects | {"no_markers": no_markers})


def answers(name: str, mode: Mode, dialogue: Dialogue) -> str:
    """Ask the question `repeats` times, streamed, and time every reply, including the wrong ones.

    One more request is not streamed, so that the aspects also test the server's parser for whole replies.
    """
    settings = dialogue.deployment.reasoning
    limit = {"max_tokens": settings.max_tokens} if settings.max_tokens else {}
    dialogue.facts |= {"mode": name, "repeats": settings.repeats, "correct": 0}
    timed, problems = [], []
    for _ in range(settings.repeats):
        reply = dialogue.send(stream=True, switches=mode, extra_body=limit)
        timed.append(dialogue.served(reply))
        try:
            dialogue.grade(dialogue.unmarked(reply))
        except Verdict as verdict:
            problems.append((verdict, reply))
        dialogue.facts["correct"] = len(timed) - len(problems)
    problems.sort(key=lambda problem: not isinstance(problem[0], ServingFault))  # serving faults first
    dialogue.shown = replace(
        problems[0][1] if problems else timed[0],
        ttft_ms=_median([reply.ttft_ms for reply in timed]),
        e2e_ms=_median([reply.e2e_ms for reply in timed]),
    )
    dialogue.served(dialogue.send(switches=mode, extra_body=limit))
    score = f"{dialogue.facts['correct']} of {settings.repeats} right"
    if problems:
        first_verdict, _ = problems[0]
        raise type(first_verdict)(f"{score}; {first_verdict}")
    return score


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def separated(mode: Mode, dialogue: Dialogue) -> str:
    """Check that the reasoning field is filled or empty, as the mode requires."""
    replies = _all_served(dialogue)
    wrong = [reply for reply in replies if bool(reply.reasoning.strip()) != (mode.wants == "present")]
    if wrong:
        dialogue.shown = wrong[0]
        if mode.wants == "present" and all(_never_closed(reply, replies) for reply in wrong):
            raise WrongAnswer("the model never closed its reasoning, so the unstreamed reply was not split")
        found = "empty although reasoning is on" if mode.wants == "present" else "filled although it is off"
        raise ServingFault(f"the reasoning field is {found}, in {len(wrong)} of {len(replies)} replies")
    return f"reasoning is {mode.wants} in all {len(replies)} replies"


def _never_closed(reply: Reply, replies: list[Reply]) -> bool:
    """Whether an unstreamed reply has no reasoning field because the model wrote no closing marker."""
    if reply.streamed:
        return False
    if markers.find(reply.content, markers.REASONING, ()):
        return markers.is_unclosed_reasoning(reply.content)
    # The chat template opened the reasoning. The streams then show that the model does not close it.
    return all(other.reasoning and not other.content.strip() for other in replies if other.streamed)


def no_markers(dialogue: Dialogue) -> str:
    for reply in dialogue.replies:
        dialogue.unmarked(reply)
    replies = _all_served(dialogue)
    for streamed in (True, False):
        alike = [reply for reply in replies if reply.streamed == streamed]
        if not any(reply.content.strip() for reply in alike):
            if alike[0].finish == "length":
                raise cut_short(alike[0])
            raise CannotCheck("no answer to search")
    return f"no marker in {len(replies)} answers, streamed and not"


def _all_served(dialogue: Dialogue) -> list[Reply]:
    replies = dialogue.replies
    if any(reply.status != 200 or reply.breach for reply in replies) or not replies:
        raise CannotCheck("a request of this mode was not served")
    return replies
