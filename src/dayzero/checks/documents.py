"""Builds the long prompts of recall: codes at given depths in filler, fitted to a token count."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dayzero.checks.grading import parsed
from dayzero.checks.verdicts import NoAnswer, Skip
from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.load.words import WORDS, draw, vocabulary
from dayzero.study.check_settings import DOCUMENT


@dataclass(frozen=True)
class Counter:
    source: str
    count: Callable[[str], int]
    words: Sequence[str] = WORDS


def counter(endpoint: Endpoint, timeout: float) -> Counter:
    """The model's tokenizer, or else the engine's."""
    if endpoint.tokenizer:
        known = vocabulary(endpoint.tokenizer)
        return Counter("the model's tokenizer", known.count, known.words)
    fix = "give the deployment a model with a tokenizer.json"
    if not (field := endpoint.dialect.tokenize_field):
        raise Skip(f"recall needs a tokenizer; {fix}")

    def count(text: str) -> int:
        try:
            response = endpoint.call("/tokenize", {"model": endpoint.model, field: text}, timeout=timeout)
        except Unreachable as error:
            raise NoAnswer(str(error)) from None
        body = parsed(response.content.decode(errors="replace"))
        if not (isinstance(body, dict) and isinstance(body.get("tokens"), list) and body["tokens"]):
            raise Skip(
                f"recall needs a tokenizer, and /tokenize gave none (HTTP {response.status_code}); {fix}"
            )
        return len(body["tokens"])

    return Counter("the engine's /tokenize", count)


def compose(instruction: str, filler: Sequence[str], needles: Mapping[float, str]) -> str:
    """The document stands in place of {document}, or else before the instruction."""
    words = list(filler)
    for depth in sorted(needles, reverse=True):
        words.insert(round(depth * len(filler)), needles[depth])
    template = instruction if DOCUMENT in instruction else f"{DOCUMENT}\n\n{instruction}"
    # Chat templates trim a message, which would change its count.
    return template.replace(DOCUMENT, " ".join(words), 1).strip()


def fitted(
    counter: Counter, instruction: str, needles: Mapping[float, str], tokens: int, seed: object
) -> tuple[str, int]:
    """A prompt and its count: exactly `tokens` where words are single tokens, and else within a word of it.

    Counting a million tokens takes seconds, so a sample sets the length and one count usually confirms it.
    """

    def build(words: int) -> tuple[str, int]:
        text = compose(instruction, draw(counter.words, max(words, 0), seed), needles)
        return text, counter.count(text)

    few, some = 64, 1088
    base, sample = build(few)[1], build(some)[1]
    per_word = max(sample - base, 1) / (some - few)
    words = few + round((tokens - base) / per_word)
    text, count = build(words)
    for _ in range(4):
        if not (step := round((tokens - count) / per_word)):
            break
        words += step
        text, count = build(words)
    return text, count
