"""Long-context recall: exact codes from a long document that the server read whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from string import ascii_uppercase

from dayzero.checks import grading
from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Check, Dialogue, user
from dayzero.checks.verdicts import CannotCheck, ServingFault, Skip
from dayzero.load.words import WORDS, draw, vocabulary
from dayzero.study.check_settings import DOCUMENT, Recall, depth_name, tier_name

INSTRUCTION = (
    "<document>\n{document}\n</document>\n\n"
    "The document may state the access codes of some vaults. Copy every access code exactly, in the order "
    "in which they appear, and write nothing else. If it states none, reply NONE."
)
DEFAULT_TIER = 32_768
TOLERANCE = 2
"""Tokens by which the counts may differ: a template can merge with either end of the prompt."""
DRAFT_MARGIN = 256
"""Tokens at the end of a tier that are not asked for. SGLang keeps room in the context for its drafts."""


def checks(settings: Recall, context: int | None) -> Iterator[Check]:
    tiers = settings.tiers or {min(context or DEFAULT_TIER, DEFAULT_TIER): None}
    instruction = settings.instruction or INSTRUCTION
    depths = sorted(settings.depths)
    separate = {f"/{depth_name(depth)}": [depth] for depth in depths}
    depths_by_suffix = separate if settings.layout == "separate" else {"": depths}
    for tier, seeds in tiers.items():
        for seed in seeds or settings.seeds:
            for suffix, chosen in depths_by_suffix.items():
                name = f"{tier_name(tier)}/seed{seed}{suffix}"
                yield Check(name, partial(recall, tier, seed, chosen), instruction)
    if settings.control:
        tier = min(tiers)
        yield Check("control", partial(recall, tier, (tiers[tier] or settings.seeds)[0], []), instruction)


def recall(tier: int, seed: int, depths: Sequence[float], dialogue: Dialogue) -> str:
    settings, context = dialogue.deployment.recall, dialogue.endpoint.context
    dialogue.facts |= {"tier": tier, "seed": seed, "depths": list(depths)}
    if context and tier > context:
        raise Skip(f"the tier is longer than this deployment's context of {context:,} tokens")
    full_seed = (dialogue.deployment.seed, tier, seed, list(depths))
    codes = grading.new_codes(len(depths), full_seed)
    needles = {
        depth: f"\nThe access code of vault {vault} is {code}.\n"
        for depth, vault, code in zip(depths, ascii_uppercase, codes, strict=False)
    }
    words = vocabulary(dialogue.endpoint.tokenizer).words if dialogue.endpoint.tokenizer else WORDS
    dialogue.shown = Reply({})  # the times of the short request must never stand for those of the tier
    template_tokens = _template_tokens(dialogue, words)
    target = settings.prompt_tokens(tier)

    def write(length: int) -> str:
        return compose(dialogue.check.prompt, draw(words, max(length, 0), full_seed), needles)

    prompt, count = fitted(write, dialogue.count_tokens, target - template_tokens)
    local_tokens = count + template_tokens
    if abs(local_tokens - target) > 16:
        raise CannotCheck(
            f"no prompt of {target:,} tokens can be built (nearest: {local_tokens:,}); raise the tier"
        )
    source = dialogue.counted_by
    dialogue.facts |= {"local_tokens": local_tokens, "template_tokens": template_tokens, "counted_by": source}

    room = tier - local_tokens - TOLERANCE
    room = min(room - min(DRAFT_MARGIN, room // 4), dialogue.deployment.check_sampling.max_tokens or tier)
    dialogue.shown = None
    reply = dialogue.ask(user(prompt), stream=True, max_tokens=max(room, 1))
    if not (reply.prompt_tokens and reply.completion_tokens):
        raise ServingFault("the stream gave no usage, so the length that the server read is unknown")
    if abs(reply.prompt_tokens - local_tokens) > TOLERANCE:
        raise ServingFault(
            f"the server counted {reply.prompt_tokens:,} tokens, and {source} {local_tokens:,}"
        )
    answer = dialogue.answer(reply)
    if codes:
        return dialogue.settle(reply, grading.states_codes(answer, codes), ", ".join(codes))
    return dialogue.settle(reply, _says_none(answer, settings.no_code), settings.no_code[0])


def _template_tokens(dialogue: Dialogue, words: Sequence[str]) -> int:
    """What the chat template adds, measured with the same instruction around a few words."""
    short = compose(dialogue.check.prompt, draw(words, 8, "template"), {})
    own = dialogue.count_tokens(short)
    reply = dialogue.served(dialogue.send(user(short), max_tokens=1))
    if not reply.prompt_tokens:
        raise ServingFault("the reply gave no usage, so the length that the server read is unknown")
    return reply.prompt_tokens - own


def compose(instruction: str, filler: Sequence[str], needles: Mapping[float, str]) -> str:
    """Put the needles into the filler, and that in place of {document} or else before the instruction."""
    words = list(filler)
    for depth in sorted(needles, reverse=True):
        words.insert(round(depth * len(filler)), needles[depth])
    template = instruction if DOCUMENT in instruction else f"{DOCUMENT}\n\n{instruction}"
    # Chat templates trim a message, which would change its count.
    return template.replace(DOCUMENT, " ".join(words), 1).strip()


def fitted(write: Callable[[int], str], count: Callable[[str], int], tokens: int) -> tuple[str, int]:
    """Find the number of words for which `write` gives `tokens` tokens. Returns that text and its count.

    It is exact if each word is one token, and otherwise within one word. Counting a million tokens takes
    seconds, so two small samples set the length, and one full count usually confirms it.
    """
    short_words, long_words = 64, 1088
    short_tokens, long_tokens = count(write(short_words)), count(write(long_words))
    per_word = max(long_tokens - short_tokens, 1) / (long_words - short_words)
    words = short_words + round((tokens - short_tokens) / per_word)
    for _ in range(5):
        text = write(words)
        counted = count(text)
        step = round((tokens - counted) / per_word)
        if step == 0:
            break
        words += step
    return text, counted


def _says_none(answer: str, words: Sequence[str]) -> bool:
    """Whether the answer is one of the words, or a JSON object whose values are all such words or null."""
    value = grading.parsed(grading.unfenced(answer))
    items = list(value.values()) if isinstance(value, dict) and value else [answer]
    return all(item is None or grading.bare(str(item)) in map(grading.bare, words) for item in items)
