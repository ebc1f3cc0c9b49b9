"""Greedy outputs, which the analysis compares once every deployment has given its own."""

from dayzero.checks.dialogue import Check, Dialogue
from dayzero.checks.verdicts import CannotCheck
from dayzero.redaction import mask_values
from dayzero.study.check_settings import Agreement

PROMPTS = {
    "prose": "Explain in two sentences why the sky is blue.",
    "code": "Write a Python function that reverses a string.",
    "numbers": "List the first twelve prime numbers.",
    "translation": "Translate into French: The library opens at nine and closes at five.",
}


def checks(settings: Agreement) -> list[Check]:
    return [Check(name, greedy, prompt) for name, prompt in (settings.prompts or PROMPTS).items()]


def greedy(dialogue: Dialogue) -> str:
    settings = dialogue.deployment.agreement
    # Engines take penalties from different defaults, and a penalty changes which token is the likeliest.
    neutral = {"temperature": 0, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
    if penalty := dialogue.endpoint.dialect.repetition_penalty_field:
        neutral[penalty] = 1
    reply = dialogue.served(dialogue.send(max_tokens=settings.max_tokens, extra_body=neutral))
    # Parsers differ in the white space that they keep around the reasoning.
    output = "\n".join(filter(None, (reply.reasoning.strip(), reply.content.strip())))
    if not output:
        raise CannotCheck("the reply is empty, so there is nothing to compare")
    dialogue.facts |= {
        "output": mask_values(output, dialogue.secrets),
        "max_tokens": settings.max_tokens,
        "min_characters": settings.min_characters,
    }
    return "output recorded for comparison"
